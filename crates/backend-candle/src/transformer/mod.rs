//! One transformer for every family that a [`Blueprint`] describes, in which every variable gets a gradient.

mod attention;
mod head;
mod layers;

use batchfit_model::{Blueprint, Positions};
use candle_core::{Result, Tensor};
use candle_nn::VarBuilder;

use self::attention::{Attention, Pass};
use self::head::Output;
use self::layers::{Mlp, Normalisation, dropout, matrix};
use crate::Inputs;
use crate::tokens::Tokens;

pub(crate) struct Transformer {
    blueprint: Blueprint,
    embeddings: Embeddings,
    blocks: Vec<Block>,
    final_norm: Option<Normalisation>,
    output: Output,
}

impl Transformer {
    pub(crate) fn new(blueprint: &Blueprint, builder: VarBuilder) -> Result<Self> {
        let embeddings = Embeddings::new(blueprint, builder.pp("embeddings"))?;
        let blocks = (0..blueprint.layers).map(|index| Block::new(blueprint, builder.pp("layers").pp(index)));
        Ok(Self {
            blueprint: blueprint.clone(),
            blocks: blocks.collect::<Result<_>>()?,
            final_norm: blueprint.final_norm.then(|| Normalisation::new(blueprint, builder.pp("norm"))).transpose()?,
            output: Output::new(blueprint, &embeddings.tokens, builder.pp("head"))?,
            embeddings,
        })
    }

    /// The loss in training, and the head's whole output in inference.
    pub(crate) fn forward(&self, inputs: &Inputs, padded: bool) -> Result<Tensor> {
        let (mut tokens, training) = (Tokens::of(inputs)?, inputs.is_training());
        if padded {
            tokens.mask = Some(tokens.mask_or_ones()?);
        }
        let pass = Pass::new(&self.blueprint, &tokens, self.embeddings.tokens.dtype(), training)?;
        let mut states = self.embeddings.forward(&tokens.ids, training)?;
        states = dropout(states, self.blueprint.embedding_dropout, training)?;
        for block in &self.blocks {
            states = self.residual(states, &block.attention_norm, &pass, |x| block.attention.forward(x, &pass))?;
            states = self.residual(states, &block.mlp_norm, &pass, |x| block.mlp.forward(x))?;
        }
        if let Some(norm) = &self.final_norm {
            states = norm.forward(&states, training)?;
        }
        let output = self.output.forward(states, training)?;
        if training { self.output.loss(&output, &tokens.ids) } else { Ok(output) }
    }

    fn residual(
        &self,
        states: Tensor,
        norm: &Normalisation,
        pass: &Pass,
        sublayer: impl Fn(&Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let change = |input: &Tensor| dropout(sublayer(input)?, self.blueprint.residual_dropout, pass.training);
        if self.blueprint.pre_norm {
            change(&norm.forward(&states, pass.training)?)? + states
        } else {
            norm.forward(&(change(&states)? + states)?, pass.training)
        }
    }
}

struct Embeddings {
    tokens: Tensor,
    positions: Option<Tensor>,
    token_types: Option<Tensor>,
    norm: Option<Normalisation>,
}

impl Embeddings {
    fn new(blueprint: &Blueprint, builder: VarBuilder) -> Result<Self> {
        let table = |rows: usize, name: &str| matrix(rows, blueprint.hidden, &builder.pp(name));
        Ok(Self {
            tokens: table(blueprint.vocabulary, "tokens")?,
            positions: match blueprint.positions {
                Positions::Learned { rows } => Some(table(rows, "positions")?),
                Positions::Rotary { .. } => None,
                other => candle_core::bail!("the Candle backend has no {other:?} positions"),
            },
            token_types: (blueprint.token_types > 0)
                .then(|| table(blueprint.token_types, "token_types"))
                .transpose()?,
            norm: blueprint.embedding_norm.then(|| Normalisation::new(blueprint, builder.pp("norm"))).transpose()?,
        })
    }

    fn forward(&self, ids: &Tensor, training: bool) -> Result<Tensor> {
        let (batch, length) = ids.dims2()?;
        let mut states = self.tokens.embedding(&ids.flatten_all()?)?.reshape((batch, length, ()))?;
        if let Some(positions) = &self.positions {
            states = states.broadcast_add(&positions.narrow(0, 0, length)?)?;
        }
        if let Some(token_types) = &self.token_types {
            states = states.broadcast_add(&token_types.narrow(0, 0, 1)?)?;
        }
        match &self.norm {
            Some(norm) => norm.forward(&states, training),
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
    fn new(blueprint: &Blueprint, builder: VarBuilder) -> Result<Self> {
        Ok(Self {
            attention: Attention::new(blueprint, builder.pp("attention"))?,
            attention_norm: Normalisation::new(blueprint, builder.pp("attention_norm"))?,
            mlp: Mlp::new(blueprint, builder.pp("mlp"))?,
            mlp_norm: Normalisation::new(blueprint, builder.pp("mlp_norm"))?,
        })
    }
}
