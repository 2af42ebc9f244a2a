//! One transformer for every family that a [`Blueprint`] describes. Like Burn's own modules, it fails by panicking.

mod attention;
mod head;
mod layers;

use batchfit_model::{Blueprint, Positions};
use burn::module::{Module, Param};
use burn::nn::{Dropout, DropoutConfig};
use burn::tensor::{Device, Int, Tensor, module};

use self::attention::{Attention, Pass};
use self::head::Output;
use self::layers::{Mlp, Normalisation, matrix};
use crate::Inputs;
use crate::tokens::Tokens;

#[derive(Debug, Module)]
pub(crate) struct Transformer {
    #[module(skip)]
    blueprint: Blueprint,
    embeddings: Embeddings,
    blocks: Vec<Block>,
    residual_dropout: Dropout,
    final_norm: Option<Normalisation>,
    output: Output,
}

impl Transformer {
    pub(crate) fn new(blueprint: &Blueprint, device: &Device) -> Self {
        Self {
            blueprint: blueprint.clone(),
            embeddings: Embeddings::new(blueprint, device),
            blocks: (0..blueprint.layers).map(|_| Block::new(blueprint, device)).collect(),
            residual_dropout: DropoutConfig::new(blueprint.residual_dropout).init(),
            final_norm: blueprint.final_norm.then(|| Normalisation::new(blueprint, device)),
            output: Output::new(blueprint, device),
        }
    }

    /// The loss in training, and the sum of the head's whole output in inference.
    pub(crate) fn loss(&self, inputs: &Inputs, padded: bool) -> Tensor<1> {
        let token_table = self.embeddings.tokens.val();
        let tokens = Tokens::of(inputs, token_table.dtype(), padded);
        let pass = Pass::new(&self.blueprint, &tokens, token_table.dtype());
        let mut states = self.embeddings.forward(tokens.ids.clone());
        for block in &self.blocks {
            states = self.residual(states, &block.attention_norm, |x| block.attention.forward(x, &pass));
            states = self.residual(states, &block.mlp_norm, |x| block.mlp.forward(x));
        }
        if let Some(norm) = &self.final_norm {
            states = norm.forward(states);
        }
        let output = self.output.forward(states, token_table);
        if inputs.is_training() { self.output.loss(output, tokens.ids) } else { output.sum() }
    }

    fn residual(
        &self,
        states: Tensor<3>,
        norm: &Normalisation,
        sublayer: impl Fn(Tensor<3>) -> Tensor<3>,
    ) -> Tensor<3> {
        let change = |input| self.residual_dropout.forward(sublayer(input));
        if self.blueprint.pre_norm {
            change(norm.forward(states.clone())) + states
        } else {
            norm.forward(change(states.clone()) + states)
        }
    }
}

#[derive(Debug, Module)]
struct Embeddings {
    tokens: Param<Tensor<2>>,
    positions: Option<Param<Tensor<2>>>,
    token_types: Option<Param<Tensor<2>>>,
    norm: Option<Normalisation>,
    dropout: Dropout,
}

impl Embeddings {
    fn new(blueprint: &Blueprint, device: &Device) -> Self {
        let table = |rows: usize| matrix(rows, blueprint.hidden, device);
        Self {
            tokens: table(blueprint.vocabulary),
            positions: match blueprint.positions {
                Positions::Learned { rows } => Some(table(rows)),
                Positions::Rotary { .. } => None,
                other => panic!("the Burn backend has no {other:?} positions"),
            },
            token_types: (blueprint.token_types > 0).then(|| table(blueprint.token_types)),
            norm: blueprint.embedding_norm.then(|| Normalisation::new(blueprint, device)),
            dropout: DropoutConfig::new(blueprint.embedding_dropout).init(),
        }
    }

    fn forward(&self, ids: Tensor<2, Int>) -> Tensor<3> {
        let [_, length] = ids.dims();
        let mut states = module::embedding(self.tokens.val(), ids);
        if let Some(positions) = &self.positions {
            states = states + positions.val().narrow(0, 0, length).unsqueeze();
        }
        if let Some(token_types) = &self.token_types {
            states = states + token_types.val().narrow(0, 0, 1).unsqueeze();
        }
        if let Some(norm) = &self.norm {
            states = norm.forward(states);
        }
        self.dropout.forward(states)
    }
}

#[derive(Debug, Module)]
struct Block {
    attention: Attention,
    attention_norm: Normalisation,
    mlp: Mlp,
    mlp_norm: Normalisation,
}

impl Block {
    fn new(blueprint: &Blueprint, device: &Device) -> Self {
        Self {
            attention: Attention::new(blueprint, device),
            attention_norm: Normalisation::new(blueprint, device),
            mlp: Mlp::new(blueprint, device),
            mlp_norm: Normalisation::new(blueprint, device),
        }
    }
}
