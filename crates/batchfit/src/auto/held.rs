//! What a tool's run holds beyond the step that is estimated or probed. Both strategies leave room for it.

use batchfit_backend::{Mode, Precision};
use batchfit_estimate::Estimate;
use batchfit_model::Model;

use super::sizing::{Sizing, WantedBatch};
use super::{ResolveError, model};

/// At such a batch the peak lies outside the optimizer's step, so its breakdown has the state without temporaries.
const HUGE_BATCH: u64 = 1 << 20;
const FLOAT_BYTES: u64 = 4;
/// What fp32 adds to a 16-bit parameter that is trained: to its weight, its gradient, two moments and a temporary.
const WIDENED_BYTES: u64 = 5 * 2;

impl Sizing<'_> {
    /// `wanted`, beside a reference model and its logits, and beside embeddings that the tool keeps in fp32.
    pub(super) fn training_batch(&self, wanted: WantedBatch) -> Result<WantedBatch, ResolveError> {
        let (in_pairs, is_widened) = (self.reading.in_pairs, self.reading.has_fp32_embeddings);
        let Some(model) = self.model.as_ref().filter(|_| in_pairs || is_widened) else { return Ok(wanted) };
        let widened_bytes = if is_widened { model::embedding_parameters(model) * WIDENED_BYTES } else { 0 };
        let held_bytes = self.reference_bytes(model)? + widened_bytes;
        let estimator = self.on_target(self.estimator(wanted.mode), held_bytes)?;
        let step = estimator.run(model)?;

        // The policy's logits stay, in fp32, while the reference makes its own.
        let mut each = if in_pairs { self.logits(model, &step) * FLOAT_BYTES } else { 0 };
        if is_widened {
            // What passes from block to block is then in fp32, as under autocast.
            let at_one = |precision| self.estimator(wanted.mode).with_precision(precision).run(model);
            each +=
                at_one(Precision::AmpBf16)?.bytes_per_sample.saturating_sub(at_one(step.precision)?.bytes_per_sample);
        }
        let wanted = self.leaving(WantedBatch { held_bytes, ..wanted }, &step, each);
        // If not even the smallest batch has room, the estimate or the probe says so.
        let least = self.resolver.min.unwrap_or(1).next_multiple_of(self.resolver.multiple_of.unwrap_or(1));
        let lacking = least.saturating_sub(wanted.max.unwrap_or(least));
        let held_bytes = wanted.held_bytes.saturating_add(each.saturating_mul(lacking * self.sequences()));
        Ok(WantedBatch { max: wanted.max.max(Some(least)), held_bytes, ..wanted })
    }

    /// An inference step with the rest of evaluation held beside it. `None` if the model cannot be estimated.
    pub(super) fn evaluation_batch(&self, beside_training: bool) -> Result<Option<WantedBatch>, ResolveError> {
        let can_estimate = |model: &&Model| self.resolver.approximate || !model.is_inexact();
        let Some(model) = self.model.as_ref().filter(can_estimate) else { return Ok(None) };
        let mut held_bytes = self.reference_bytes(model)?;
        if beside_training {
            let training = self.estimator(Mode::Train).with_batch(HUGE_BATCH).run(model)?.breakdown;
            // Training may have widened the weights, as QLoRA does.
            let widened = training.weights.saturating_sub(self.estimator(Mode::Infer).run(model)?.breakdown.weights);
            held_bytes += training.optimizer + widened;
        }
        let forward = self.on_target(self.estimator(Mode::Infer), held_bytes)?.run(model)?;
        // The loss takes the logits' log-softmax in fp32, and first a copy in fp32 unless they are that already.
        let copies = if forward.precision == Precision::Fp32 { 1 } else { 2 };
        let wanted = WantedBatch { mode: Mode::Infer, max: self.resolver.max, effective_batch: None, held_bytes };
        Ok(Some(self.leaving(wanted, &forward, self.logits(model, &forward) * FLOAT_BYTES * copies)))
    }

    /// `wanted`, up to the size at which `step` leaves room for `each` more bytes a sequence, and with those held.
    fn leaving(&self, wanted: WantedBatch, step: &Estimate, each: u64) -> WantedBatch {
        let sequences = step.batching_bytes.unwrap_or(0) / step.bytes_per_sample.saturating_add(each).max(1);
        let max = (sequences / self.sequences()).min(wanted.max.unwrap_or(u64::MAX));
        let held_bytes = wanted.held_bytes.saturating_add(each * max * self.sequences());
        WantedBatch { max: Some(max), held_bytes, ..wanted }
    }

    /// The frozen copy of the model that preference training compares with.
    fn reference_bytes(&self, model: &Model) -> Result<u64, ResolveError> {
        if !self.reading.has_reference_model {
            return Ok(0);
        }
        Ok(self.estimator(Mode::Infer).run(model)?.breakdown.weights)
    }

    /// How many logits one sequence has.
    fn logits(&self, model: &Model, step: &Estimate) -> u64 {
        model::logits_per_token(model) * self.reading.run.target_len.or(step.seq_len).unwrap_or(0)
    }
}
