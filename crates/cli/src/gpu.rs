//! The device that an estimate is for.

use batchfit::{Card, Estimator};

/// An estimator for what `--memory` or `--gpu` names, or else for the first NVIDIA GPU that is present.
pub(crate) fn estimator_for(gpu: Option<Card>, memory: Option<u64>) -> Estimator {
    let estimator = Estimator::new();
    match (memory, gpu) {
        (Some(bytes), _) => estimator.with_memory(bytes),
        (_, Some(card)) => estimator.with_gpu(card),
        // Not `batchfit::devices`, which starts every framework.
        _ => match batchfit_memory::gpus().first() {
            Some(gpu) => estimator.with_named_memory(format!("what is free of {}", gpu.name), gpu.free_bytes),
            None => estimator,
        },
    }
}
