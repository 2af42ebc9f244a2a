//! What the optimizer holds on one GPU, and how sharding divides it and the gradients.

use batchfit_run::{Optimizer, Run, Sharding};

use crate::torch::FLOAT;

/// bitsandbytes keeps an fp32 scale for each 256 values.
const EIGHT_BIT_WIDTH: f64 = 1.0 + 4.0 / 256.0;

/// The parameters that are trained.
pub(crate) struct Trained {
    pub count: f64,
    pub bytes: f64,
    /// Those in embeddings, whose state the Trainer has bitsandbytes keep in fp32.
    pub in_embeddings: f64,
    /// The rows and columns of the matrices, and the whole of the vectors.
    pub factored: f64,
    /// Those in the largest tensor.
    pub largest: f64,
}

pub(crate) struct OptimizerBytes {
    pub state: f64,
    /// What its step holds for a moment.
    pub temporary: f64,
}

pub(crate) fn bytes_on_one_gpu(run: &Run, trained: &Trained) -> OptimizerBytes {
    let in_fp32 = trained.count * FLOAT as f64;
    let has_master = run.master_weights == Some(true) && trained.bytes < in_fp32;
    let size = if has_master { in_fp32 } else { trained.bytes };
    let (state, temporary) = match run.optimizer.unwrap_or_default() {
        Optimizer::Sgd => (0.0, 0.0),
        Optimizer::SgdMomentum => (size, 0.0),
        Optimizer::AdamWFused => (2.0 * size, 0.0),
        Optimizer::AdamW8Bit => {
            let others = trained.count - trained.in_embeddings;
            (2.0 * (others * EIGHT_BIT_WIDTH + trained.in_embeddings * FLOAT as f64), 0.0)
        }
        Optimizer::AdamW32Bit => (2.0 * in_fp32, 0.0),
        Optimizer::AdEMAMix => (3.0 * in_fp32, 0.0),
        // One tensor at a time in fp32: the update and its square, and for half weights copies of weight and gradient.
        Optimizer::Adafactor => {
            let copies = if size < in_fp32 { 4.0 } else { 2.0 };
            (trained.factored * FLOAT as f64, copies * trained.largest * FLOAT as f64)
        }
        // PyTorch's default takes the square roots of all second moments at once.
        _ => (2.0 * size, size),
    };
    // For its step, DeepSpeed also copies the gradients to fp32.
    let copy = if has_master { in_fp32 } else { 0.0 };
    let share = match run.sharding.unwrap_or_default() {
        _ if run.offload_optimizer == Some(true) => 0.0,
        Sharding::Ddp => 1.0,
        _ => 1.0 / run.gpus() as f64,
    };
    OptimizerBytes { state: (state + copy) * share, temporary: (temporary + copy) * share }
}

/// What one GPU keeps of each gradient.
pub(crate) fn gradient_share(run: &Run) -> f64 {
    match run.sharding.unwrap_or_default() {
        Sharding::Ddp | Sharding::Zero1 => 1.0,
        _ => 1.0 / run.gpus() as f64,
    }
}
