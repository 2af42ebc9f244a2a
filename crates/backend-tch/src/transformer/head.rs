//! What follows the blocks, and the loss.

use batchfit_model::{Activation, Blueprint, Head};
use tch::nn::Path;
use tch::{Kind, Reduction, Result, Tensor};

use super::layers::{Linear, Normalisation, activate, bias, matrix, unsupported};

/// PyTorch's default for a label that does not count.
const IGNORED_LABEL: i64 = -100;

/// Every kind of head is some of these stages, in this order.
#[derive(Default)]
pub(super) struct Output {
    pooler: Option<Linear>,
    transform: Option<(Linear, Activation, Normalisation)>,
    projection: Option<Linear>,
    predicts_next_token: bool,
}

impl Output {
    pub(super) fn new(blueprint: &Blueprint, token_table: &Tensor, path: &Path<'_>) -> Result<Self> {
        let Blueprint { hidden, vocabulary, .. } = *blueprint;
        let dense = || Linear::new(hidden, hidden, true, &path.sub("dense"));
        let classifier = |labels, bias| Linear::new(hidden, labels, bias, &path.sub("classifier"));
        let decoder = |tied| if tied { Ok(token_table.shallow_clone()) } else { matrix(vocabulary, hidden, path) };
        let mut output = Self::default();
        match blueprint.head {
            Head::CausalLm { tied } => {
                output.projection = Some(Linear { weight: decoder(tied)?, bias: None });
                output.predicts_next_token = true;
            }
            Head::MaskedLm { tied } => {
                let norm = Normalisation::new(blueprint, &path.sub("norm"))?;
                output.transform = Some((dense()?, blueprint.activation, norm));
                output.projection = Some(Linear { weight: decoder(tied)?, bias: Some(bias(vocabulary, path)?) });
            }
            Head::Classifier { labels } => {
                output.pooler = Some(dense()?);
                output.projection = Some(classifier(labels, true)?);
            }
            Head::TokenClassifier { labels, bias } => output.projection = Some(classifier(labels, bias)?),
            Head::Pooler => output.pooler = Some(dense()?),
            Head::Bare => {}
            other => return unsupported(other),
        }
        Ok(output)
    }

    pub(super) fn forward(&self, mut states: Tensor) -> Result<Tensor> {
        if let Some(pooler) = &self.pooler {
            states = pooler.forward(&states.f_select(1, 0)?)?.f_tanh()?;
        }
        if let Some((dense, activation, norm)) = &self.transform {
            states = norm.forward(&activate(dense.forward(&states)?, *activation)?)?;
        }
        match &self.projection {
            Some(projection) => projection.forward(&states),
            None => Ok(states),
        }
    }

    /// Cross-entropy against labels taken from the ids, or the squared error of a single output. An encoder without a
    /// head has no loss of its own, so its features stand in for logits.
    pub(super) fn loss(&self, output: &Tensor, ids: &Tensor) -> Result<Tensor> {
        let logits = output.f_flatten(0, -2)?.f_to_kind(Kind::Float)?;
        let (_, classes) = logits.size2()?;
        if classes == 1 {
            return logits.f_mse_loss(&logits.f_ones_like()?, Reduction::Mean);
        }
        let labels = match self.pooler {
            Some(_) => ids.f_select(1, 0)?,
            // Shifting the labels spares a copy of the logits.
            None if self.predicts_next_token => ids.f_roll([-1], [1])?,
            None => ids.shallow_clone(),
        };
        let labels = labels.f_flatten(0, -1)?.f_clamp_max(classes - 1)?;
        logits.f_cross_entropy_loss(&labels, None::<Tensor>, Reduction::Mean, IGNORED_LABEL, 0.0)
    }
}
