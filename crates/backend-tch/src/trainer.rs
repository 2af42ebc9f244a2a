//! Backward and the optimizer.

use batchfit_backend::{BackendError, Optimizer, Trial};
use tch::{COptimizer, Kind, Result, TchError, Tensor};

use crate::weights::Weights;

/// Small, so that random weights stay finite through a whole search.
const LEARNING_RATE: f64 = 1e-4;
/// AdamW's defaults in PyTorch.
const BETAS: (f64, f64) = (0.9, 0.999);
const WEIGHT_DECAY: f64 = 0.01;
const EPSILON: f64 = 1e-8;
/// The usual epsilon is zero in `f16`.
const F16_EPSILON: f64 = 1e-4;
/// How many variables an error names.
const NAMES_SHOWN: usize = 8;

/// Refuses an optimizer that this backend lacks.
pub(crate) fn check(optimizer: Optimizer) -> std::result::Result<(), BackendError> {
    match optimizer {
        Optimizer::AdamW | Optimizer::Sgd => Ok(()),
        _ => Err(BackendError::usage(format!("the tch backend has no `{optimizer}` optimizer; use adamw or sgd"))),
    }
}

/// The optimizer of one trial. Its state is made in the first step, and goes with it, as do any gradients.
pub(crate) struct Trainer<'a> {
    weights: &'a Weights,
    optimizer: COptimizer,
    allows_unused: bool,
    accumulates: bool,
    /// Stands for the buffers through which ranks exchange their gradients.
    _buckets: Vec<Tensor>,
}

impl<'a> Trainer<'a> {
    /// Takes an optimizer that passed [`check`].
    pub(crate) fn new(
        optimizer: Optimizer,
        weights: &'a Weights,
        kind: Kind,
        allows_unused: bool,
        trial: &Trial,
    ) -> Result<Self> {
        let mut optimizer = if optimizer == Optimizer::Sgd {
            COptimizer::sgd(LEARNING_RATE, 0.0, 0.0, 0.0, false)?
        } else {
            let epsilon = if kind == Kind::Half { F16_EPSILON } else { EPSILON };
            COptimizer::adamw(LEARNING_RATE, BETAS.0, BETAS.1, WEIGHT_DECAY, epsilon, false)?
        };
        for (_, variable) in weights.trainable() {
            optimizer.add_parameters(variable, 0)?;
        }
        let exchanged = weights.trainable().filter(|_| trial.is_data_parallel);
        let _buckets = exchanged.map(|(_, variable)| variable.f_ones_like()).collect::<Result<_>>()?;
        Ok(Self { weights, optimizer, allows_unused, accumulates: trial.accumulates, _buckets })
    }

    /// Runs backward from `loss`, updates the variables, and frees their gradients unless the next step adds to them.
    pub(crate) fn step(&self, loss: &Tensor) -> Result<()> {
        if loss.requires_grad() {
            loss.f_backward()?;
        }
        self.require_gradients()?;
        self.optimizer.step()?;
        if self.accumulates { Ok(()) } else { self.optimizer.zero_grad() }
    }

    /// A graph that is cut frees what real training would keep.
    fn require_gradients(&self) -> Result<()> {
        let total = self.weights.trainable().count();
        let missed: Vec<&str> =
            self.weights.trainable().filter(|(_, variable)| !variable.grad().defined()).map(|(name, _)| name).collect();
        if missed.is_empty() || (self.allows_unused && missed.len() < total) {
            return Ok(());
        }
        let mut names = missed[..missed.len().min(NAMES_SHOWN)].join(", ");
        if missed.len() > NAMES_SHOWN {
            names += &format!(" and {} more", missed.len() - NAMES_SHOWN);
        }
        let remedy = if missed.len() == total {
            "Return the loss or the logits, or use the mode `infer`"
        } else {
            "If these variables are not meant to train, name them with `TchBackend::with_frozen`"
        };
        Err(TchError::Torch(format!(
            "{} of {total} variables got no gradient, so a trial would overstate the batch: {names}\n\
             The output does not depend on them, or `detach`, `no_grad` or `argmax` cuts the graph. {remedy}.",
            missed.len()
        )))
    }
}

/// A step that failed half-way leaves gradients behind.
impl Drop for Trainer<'_> {
    fn drop(&mut self) {
        // It only releases tensors, so there is no failure to act on.
        let _ = self.optimizer.zero_grad();
    }
}
