//! What a training method holds beside the model's own step, such as a second model.

use crate::Breakdown;
use crate::allocator::Event;
use crate::footprint::Footprint;
use crate::size::Size;
use crate::torch::Holding;

/// Bytes that are held throughout a step. They hold for one length, so an estimate with any has no curve.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Beside {
    /// Whatever the batch.
    pub fixed: Breakdown,
    /// For each sample of the batch.
    pub per_sample: Breakdown,
}

impl Beside {
    /// All of them, at `batch`.
    pub fn bytes_at(&self, batch: u64) -> u64 {
        self.fixed.of_tensors().saturating_add(self.per_sample.of_tensors().saturating_mul(batch))
    }

    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub(crate) fn add_to(&self, footprint: &mut Footprint) {
        let parts = |bytes: Breakdown| {
            [
                (Holding::Weights, bytes.weights),
                (Holding::Gradients, bytes.gradients),
                (Holding::Optimizer, bytes.optimizer),
                (Holding::Activations, bytes.activations),
                (Holding::Logits, bytes.logits),
                (Holding::KvCache, bytes.kv_cache),
            ]
        };
        for ((holding, fixed), (_, per_sample)) in parts(self.fixed).into_iter().zip(parts(self.per_sample)) {
            let bytes = Size::fixed(fixed) + Size::per_sample(per_sample);
            if bytes != Size::default() {
                footprint.hold_throughout(holding, bytes);
                footprint.trace.loading.push(Event::Keep(bytes));
            }
        }
    }
}
