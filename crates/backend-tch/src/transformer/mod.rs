//! One transformer for every family that a [`Blueprint`] describes.

mod attention;
mod head;
mod layers;

use batchfit_backend::shared::{IDS, MASK, check_tokens};
use batchfit_backend::{BackendError, Outcome, Trial};
use batchfit_model::{Blueprint, Positions};
use tch::nn::Path;
use tch::{Kind, Result, Tensor};

use self::attention::{Attention, Pass};
use self::head::Output;
use self::layers::{Mlp, Normalisation, matrix, unsupported};
use crate::Inputs;
use crate::model::Model;

pub(crate) struct Transformer {
    blueprint: Blueprint,
    /// Whether attention gets a mask even where the inputs have none.
    padded: bool,
    embeddings: Embeddings,
    blocks: Vec<Block>,
    final_norm: Option<Normalisation>,
    output: Output,
}

impl Transformer {
    pub(crate) fn new(blueprint: &Blueprint, path: &Path<'_>, padded: bool) -> Result<Self> {
        let embeddings = Embeddings::new(blueprint, &path.sub("embeddings"))?;
        let blocks = (0..blueprint.layers).map(|index| Block::new(blueprint, &path.sub("layers").sub(index)));
        Ok(Self {
            blueprint: blueprint.clone(),
            padded,
            blocks: blocks.collect::<Result<_>>()?,
            final_norm: blueprint.final_norm.then(|| Normalisation::new(blueprint, &path.sub("norm"))).transpose()?,
            output: Output::new(blueprint, &embeddings.tokens, &path.sub("head"))?,
            embeddings,
        })
    }

    fn residual(
        &self,
        states: Tensor,
        norm: &Normalisation,
        pass: &Pass,
        sublayer: impl Fn(&Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let change = |input: &Tensor| sublayer(input)?.f_dropout(self.blueprint.residual_dropout, pass.training);
        if self.blueprint.pre_norm {
            change(&norm.forward(&states)?)?.f_add(&states)
        } else {
            norm.forward(&change(&states)?.f_add(&states)?)
        }
    }
}

impl Model for Transformer {
    /// The loss in training, and the head's whole output in inference.
    fn forward(&mut self, inputs: &Inputs) -> Result<Vec<Tensor>> {
        let ids = inputs.get(IDS).unwrap_or_else(|_| &inputs[0]).f_to_kind(Kind::Int64)?;
        let training = inputs.is_training();
        let mut states = self.embeddings.forward(&ids)?.f_dropout(self.blueprint.embedding_dropout, training)?;
        let all_visible = self.padded.then(|| ids.f_ones_like()).transpose()?;
        let pass = Pass::new(&self.blueprint, &states, inputs.get(MASK).ok().or(all_visible.as_ref()), training)?;
        for block in &self.blocks {
            states = self.residual(states, &block.attention_norm, &pass, |x| block.attention.forward(x, &pass))?;
            states = self.residual(states, &block.mlp_norm, &pass, |x| block.mlp.forward(x))?;
        }
        if let Some(norm) = &self.final_norm {
            states = norm.forward(&states)?;
        }
        let output = self.output.forward(states)?;
        Ok(vec![if training { self.output.loss(&output, &ids)? } else { output }])
    }

    fn check(&self, trial: &Trial) -> std::result::Result<Option<Outcome>, BackendError> {
        check_tokens(trial, self.blueprint.max_positions)
    }
}

struct Embeddings {
    tokens: Tensor,
    positions: Option<Tensor>,
    token_types: Option<Tensor>,
    norm: Option<Normalisation>,
}

impl Embeddings {
    fn new(blueprint: &Blueprint, path: &Path<'_>) -> Result<Self> {
        let table = |rows: usize, name: &str| matrix(rows, blueprint.hidden, &path.sub(name));
        Ok(Self {
            tokens: table(blueprint.vocabulary, "tokens")?,
            positions: match blueprint.positions {
                Positions::Learned { rows } => Some(table(rows, "positions")?),
                Positions::Rotary { .. } => None,
                other => return unsupported(other),
            },
            token_types: (blueprint.token_types > 0)
                .then(|| table(blueprint.token_types, "token_types"))
                .transpose()?,
            norm: blueprint.embedding_norm.then(|| Normalisation::new(blueprint, &path.sub("norm"))).transpose()?,
        })
    }

    fn forward(&self, ids: &Tensor) -> Result<Tensor> {
        let (_, length) = ids.size2()?;
        let mut states = Tensor::f_embedding(&self.tokens, ids, -1, false, false)?;
        if let Some(positions) = &self.positions {
            states = states.f_add(&positions.f_narrow(0, 0, length)?)?;
        }
        if let Some(token_types) = &self.token_types {
            states = states.f_add(&token_types.f_narrow(0, 0, 1)?)?;
        }
        match &self.norm {
            Some(norm) => norm.forward(&states),
            None => Ok(states),
        }
    }
}

struct Block {
    attention: Attention,
    attention_norm: Normalisation,
    mlp: Mlp,
    mlp_norm: Normalisation,
}

impl Block {
    fn new(blueprint: &Blueprint, path: &Path<'_>) -> Result<Self> {
        Ok(Self {
            attention: Attention::new(blueprint, &path.sub("attention"))?,
            attention_norm: Normalisation::new(blueprint, &path.sub("attention_norm"))?,
            mlp: Mlp::new(blueprint, &path.sub("mlp"))?,
            mlp_norm: Normalisation::new(blueprint, &path.sub("mlp_norm"))?,
        })
    }
}
