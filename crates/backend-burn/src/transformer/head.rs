//! What follows the blocks, and the loss.

use batchfit_model::{Activation, Blueprint, Head};
use burn::module::{Initializer, Module, Param};
use burn::nn::Linear;
use burn::nn::loss::CrossEntropyLossConfig;
use burn::tensor::{DType, Device, Int, Tensor, module};

use super::layers::{Normalisation, activate, linear, matrix};

/// Every kind of head is some of these stages, in this order.
#[derive(Debug, Module)]
pub(super) struct Output {
    pooler: Option<Linear>,
    transform: Option<Transform>,
    decoder: Option<Decoder>,
    classifier: Option<Linear>,
    predicts_next_token: bool,
}

#[derive(Debug, Module)]
struct Transform {
    dense: Linear,
    #[module(skip)]
    activation: Activation,
    norm: Normalisation,
}

/// The projection onto the vocabulary.
#[derive(Debug, Module)]
struct Decoder {
    /// Absent where it is the token embedding.
    weight: Option<Param<Tensor<2>>>,
    bias: Option<Param<Tensor<1>>>,
}

impl Output {
    pub(super) fn new(blueprint: &Blueprint, device: &Device) -> Self {
        let Blueprint { hidden, vocabulary, activation, .. } = *blueprint;
        let dense = || linear(hidden, hidden, true, device);
        let decoder = |tied: bool, bias: bool| Decoder {
            weight: (!tied).then(|| matrix(hidden, vocabulary, device)),
            bias: bias.then(|| Initializer::Zeros.init([vocabulary], device)),
        };
        let bare = Self { pooler: None, transform: None, decoder: None, classifier: None, predicts_next_token: false };
        match blueprint.head {
            Head::CausalLm { tied } => Self { decoder: Some(decoder(tied, false)), predicts_next_token: true, ..bare },
            Head::MaskedLm { tied } => {
                let transform = Transform { dense: dense(), activation, norm: Normalisation::new(blueprint, device) };
                Self { transform: Some(transform), decoder: Some(decoder(tied, true)), ..bare }
            }
            Head::Classifier { labels } => {
                Self { pooler: Some(dense()), classifier: Some(linear(hidden, labels, true, device)), ..bare }
            }
            Head::TokenClassifier { labels, bias } => {
                Self { classifier: Some(linear(hidden, labels, bias, device)), ..bare }
            }
            Head::Pooler => Self { pooler: Some(dense()), ..bare },
            Head::Bare => bare,
            other => panic!("the Burn backend has no {other:?} head"),
        }
    }

    /// `(batch, positions, outputs)`, where a pooler leaves one position.
    pub(super) fn forward(&self, mut states: Tensor<3>, token_table: Tensor<2>) -> Tensor<3> {
        if let Some(pooler) = &self.pooler {
            states = pooler.forward(states.narrow(1, 0, 1)).tanh();
        }
        if let Some(Transform { dense, activation, norm }) = &self.transform {
            states = norm.forward(activate(*activation, dense.forward(states)));
        }
        if let Some(Decoder { weight, bias }) = &self.decoder {
            let weight = weight.as_ref().map_or_else(|| token_table.transpose(), Param::val);
            states = module::linear(states, weight, bias.as_ref().map(Param::val));
        }
        match &self.classifier {
            Some(classifier) => classifier.forward(states),
            None => states,
        }
    }

    /// Cross-entropy against labels taken from the ids, or the squared error of a single output. An encoder without a
    /// head has no loss of its own, so its features stand in for logits.
    pub(super) fn loss(&self, output: Tensor<3>, ids: Tensor<2, Int>) -> Tensor<1> {
        let [batch, positions, classes] = output.dims();
        let logits = output.reshape([batch * positions, classes]).cast(DType::F32);
        if classes == 1 {
            return (logits - 1.0).square().mean();
        }
        // Shifting the labels spares a copy of the logits.
        let labels = if self.predicts_next_token { ids.roll_dim(-1, 1) } else { ids.narrow(1, 0, positions) };
        let labels = labels.reshape([batch * positions]).clamp_max(classes as i64 - 1);
        CrossEntropyLossConfig::new().init(&logits.device()).forward(logits, labels)
    }
}
