//! What follows the blocks, and the loss.

use batchfit_model::{Blueprint, Head};
use candle_core::{D, DType, IndexOp, Result, Tensor};
use candle_nn::{Activation, Linear, VarBuilder, loss};

use super::layers::{Normalisation, activation, linear, matrix};

/// Every kind of head is some of these stages, in this order.
#[derive(Default)]
pub(super) struct Output {
    pooler: Option<Linear>,
    transform: Option<(Linear, Activation, Normalisation)>,
    projection: Option<Linear>,
    predicts_next_token: bool,
}

impl Output {
    pub(super) fn new(blueprint: &Blueprint, token_table: &Tensor, builder: VarBuilder) -> Result<Self> {
        let Blueprint { hidden, vocabulary, .. } = *blueprint;
        let dense = || linear(hidden, hidden, true, builder.pp("dense"));
        let classifier = |labels, bias| linear(hidden, labels, bias, builder.pp("classifier"));
        let decoder = |tied| if tied { Ok(token_table.clone()) } else { matrix(vocabulary, hidden, &builder) };
        let mut output = Self::default();
        match blueprint.head {
            Head::CausalLm { tied } => {
                output.projection = Some(Linear::new(decoder(tied)?, None));
                output.predicts_next_token = true;
            }
            Head::MaskedLm { tied } => {
                let norm = Normalisation::new(blueprint, builder.pp("norm"))?;
                output.transform = Some((dense()?, activation(blueprint.activation)?, norm));
                output.projection = Some(Linear::new(decoder(tied)?, Some(builder.get(vocabulary, "bias")?)));
            }
            Head::Classifier { labels } => {
                output.pooler = Some(dense()?);
                output.projection = Some(classifier(labels, true)?);
            }
            Head::TokenClassifier { labels, bias } => output.projection = Some(classifier(labels, bias)?),
            Head::Pooler => output.pooler = Some(dense()?),
            Head::Bare => {}
            other => candle_core::bail!("the Candle backend has no {other:?} head"),
        }
        Ok(output)
    }

    pub(super) fn forward(&self, mut states: Tensor, training: bool) -> Result<Tensor> {
        if let Some(pooler) = &self.pooler {
            states = states.i((.., 0))?.contiguous()?.apply(pooler)?.tanh()?;
        }
        if let Some((dense, activation, norm)) = &self.transform {
            states = norm.forward(&states.apply(dense)?.apply(activation)?, training)?;
        }
        states.apply(&self.projection.as_ref())
    }

    /// Cross-entropy against labels taken from the ids, or the squared error of a single output. An encoder without a
    /// head has no loss of its own, so its features stand in for logits.
    pub(super) fn loss(&self, output: &Tensor, ids: &Tensor) -> Result<Tensor> {
        let classes = output.dim(D::Minus1)?;
        let logits = output.reshape(((), classes))?.to_dtype(DType::F32)?;
        let labels = match self.pooler {
            Some(_) => ids.i((.., 0))?,
            // Shifting the labels spares a copy of the logits.
            None if self.predicts_next_token => ids.roll(-1, 1)?,
            None => ids.clone(),
        };
        if classes == 1 {
            return loss::mse(&logits, &logits.ones_like()?);
        }
        loss::cross_entropy(&logits, &labels.flatten_all()?.minimum((classes - 1) as f64)?)
    }
}
