//! Backward and the optimizer.

use batchfit_backend::{BackendError, Optimizer};
use candle_core::backprop::GradStore;
use candle_core::{DType, Result, Tensor, Var};
use candle_nn::{AdamW, Optimizer as _, ParamsAdamW, SGD};

use crate::accelerator::Gauge;

/// Small, so that random weights stay finite through a whole search.
const LEARNING_RATE: f64 = 1e-4;
/// AdamW's usual epsilon is zero in `f16`.
const F16_EPSILON: f64 = 1e-4;
/// How many variables an error names.
const NAMES_SHOWN: usize = 8;

/// The variables being trained, with the optimizer's state.
pub(crate) struct Trainer {
    variables: Vec<(String, Var)>,
    update: Update,
}

enum Update {
    AdamW(AdamW),
    Sgd(SGD),
}

/// Refuses an optimizer that Candle lacks.
pub(crate) fn check(optimizer: Optimizer) -> std::result::Result<(), BackendError> {
    match optimizer {
        Optimizer::AdamW | Optimizer::Sgd => Ok(()),
        _ => Err(BackendError::usage(format!("Candle has no `{optimizer}` optimizer; use adamw or sgd"))),
    }
}

impl Trainer {
    /// Allocates the state of an optimizer that passed [`check`].
    pub(crate) fn new(optimizer: Optimizer, variables: Vec<(String, Var)>) -> Result<Self> {
        if variables.is_empty() {
            candle_core::bail!("the model has no variable to train; freeze fewer of them, or use the mode `infer`");
        }
        let unnamed: Vec<Var> = variables.iter().map(|(_, variable)| variable.clone()).collect();
        let update = if optimizer == Optimizer::Sgd {
            Update::Sgd(SGD::new(unnamed, LEARNING_RATE)?)
        } else {
            let mut params = ParamsAdamW { lr: LEARNING_RATE, ..ParamsAdamW::default() };
            if unnamed.iter().any(|variable| variable.dtype() == DType::F16) {
                params.eps = F16_EPSILON;
            }
            Update::AdamW(AdamW::new(unnamed, params)?)
        };
        Ok(Self { variables, update })
    }

    /// Runs backward from `loss` and updates every variable.
    pub(crate) fn step(&mut self, loss: &Tensor, gauge: &mut Gauge) -> Result<()> {
        let gradients = loss.backward()?;
        gauge.sample()?;
        self.require_all(&gradients)?;
        match &mut self.update {
            Update::AdamW(optimizer) => optimizer.step(&gradients),
            Update::Sgd(optimizer) => optimizer.step(&gradients),
        }
    }

    /// Candle's fused operations cut the graph without a word, which frees what real training would keep.
    fn require_all(&self, gradients: &GradStore) -> Result<()> {
        let missed: Vec<&str> = self
            .variables
            .iter()
            .filter(|(_, variable)| gradients.get(variable).is_none())
            .map(|(name, _)| name.as_str())
            .collect();
        if missed.is_empty() {
            return Ok(());
        }
        let mut names = missed[..missed.len().min(NAMES_SHOWN)].join(", ");
        if missed.len() > NAMES_SHOWN {
            names += &format!(" and {} more", missed.len() - NAMES_SHOWN);
        }
        candle_core::bail!(
            "{} of {} variables got no gradient, so a trial would overstate the batch: {names}\n\
             In Candle, `softmax_last_dim`, `layer_norm`, `rms_norm`, `rope` and `sdpa` have no backward, nor have the \
             `LayerNorm` and `RmsNorm` modules that call them. Use `softmax`, `layer_norm_slow`, `rms_norm_slow` and \
             `rope_slow`.\n\
             If these variables are not meant to train, name them with `CandleBackend::with_frozen`.",
            missed.len(),
            self.variables.len()
        )
    }
}
