//! Turns the estimator's PyTorch figures into a first size for a search in any backend.

use batchfit_backend::{Device, Input, Mode, Optimizer, StepSettings};
use batchfit_estimate::{Attention, Estimator};
use batchfit_model::{Model, ModelConfig};
use batchfit_search::Search;

use crate::Backend;

pub(crate) fn add(
    search: Search,
    config: &ModelConfig,
    backend: Backend,
    settings: &StepSettings,
    mode: Mode,
) -> Search {
    let Ok(model) = Model::from_config(config) else { return search };
    // Roughly what each holds beyond its weights, where PyTorch holds 1. Candle's autograd keeps every intermediate, and
    // a gradient for each.
    let factor = match (backend, mode) {
        (Backend::Tch, _) => 1.0,
        (Backend::Candle, Mode::Train) => 3.0,
        _ => 1.75,
    };
    // Only libtorch fuses attention, and on the CPU not with dropout.
    let fused = backend == Backend::Tch && (mode != Mode::Train || matches!(settings.device(), Device::Cuda(_)));
    let attention = if fused { Attention::Sdpa } else { Attention::Eager };
    // libtorch's own AdamW goes a tensor at a time, and so makes no copy of all the weights.
    let optimizer = if settings.optimizer() == Optimizer::AdamW { Optimizer::AdamWFused } else { settings.optimizer() };
    let estimator = Estimator::new().with_mode(mode).with_precision(settings.precision());
    let estimator = estimator.with_attention(attention).with_optimizer(optimizer);
    search.with_first_guess(move |inputs: &[Input]| {
        let &[batch, seq_len] = inputs.first()?.shape.as_slice() else { return None };
        let estimate = estimator.clone().with_batch(batch).with_seq_len(seq_len).run(&model).ok()?;
        Some(((estimate.peak_bytes - estimate.breakdown.weights) as f64 * factor) as u64)
    })
}
