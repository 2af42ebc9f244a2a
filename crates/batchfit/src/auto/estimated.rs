//! The static strategy, and the estimates that a probe needs too.

use batchfit_backend::{Accumulation, Mode, Precision};
use batchfit_config::Strategy;
use batchfit_estimate::Estimator;

use super::question::{Part, Question};
use super::{Resolution, ResolveError, model};
use crate::given::Given;

/// At such a batch the peak lies outside the optimizer's step, so its breakdown has the state without temporaries.
const HUGE_BATCH: u64 = 1 << 20;
const FLOAT_BYTES: u64 = 4;

impl Question<'_> {
    pub(super) fn estimate(&self, part: Part) -> Result<Resolution, ResolveError> {
        let (resolver, sequences) = (self.resolver, self.sequences());
        let Some(model) = &self.model else {
            return Err(ResolveError::Settings("only a model with a config can be estimated".into()));
        };
        let most =
            part.effective_batch.and(part.max).map(|max| max.saturating_mul(sequences).min(Accumulation::LARGEST));
        let estimator = match part.effective_batch {
            Some(batch) => self.estimator(part.mode).with_effective_batch(batch.saturating_mul(sequences)),
            None => {
                let steps = self.reading.run.accumulation.filter(|&steps| part.mode == Mode::Train && steps > 1);
                self.estimator(part.mode).given(steps, Estimator::with_accumulation)
            }
        };
        let estimator = self.on_target(estimator.given(most, Estimator::with_batch), part.held_bytes)?;
        let limit = estimator.run(model)?.max_batch.unwrap_or(0) / sequences;
        let (limit, multiple) = (limit.min(part.max.unwrap_or(limit)), resolver.multiple_of.unwrap_or(1));
        let size = match part.effective_batch {
            Some(batch) => {
                let mut sizes = Accumulation::ways_to(batch, resolver.gpus()).into_iter().map(|way| way.micro_batch);
                sizes.find(|size| *size <= limit && size.is_multiple_of(multiple))
            }
            None => Some(limit - limit % multiple),
        };
        let least = resolver.min.unwrap_or(1);
        let batch_size = size.filter(|&size| size >= least);
        let shown = batch_size.unwrap_or(least.next_multiple_of(multiple)).saturating_mul(sequences);
        let estimate = estimator.with_batch(shown.min(Accumulation::LARGEST)).run(model)?;
        let (strategy, warnings) = (Some(Strategy::Static), estimate.warnings.clone());
        Ok(Resolution { batch_size, strategy, warnings, estimate: Some(estimate), ..Resolution::default() })
    }

    /// The run, on no device.
    pub(super) fn estimator(&self, mode: Mode) -> Estimator {
        let (resolver, run) = (self.resolver, &self.reading.run);
        let estimator = Estimator::new()
            .with_mode(mode)
            .given(run.seq_len, Estimator::with_seq_len)
            .given(run.target_len, Estimator::with_target_len)
            .given(resolver.image_size, Estimator::with_image_size)
            .given(resolver.new_tokens, Estimator::with_new_tokens)
            .given(run.precision, Estimator::with_precision)
            .given(run.attention, Estimator::with_attention)
            .given(run.lora_rank.filter(|&rank| rank > 0), Estimator::with_lora_rank)
            .given(run.lora_targets.as_ref(), Estimator::with_lora_targets);
        if mode != Mode::Train {
            return estimator;
        }
        estimator
            .given(run.optimizer, Estimator::with_optimizer)
            .given(run.checkpointing, Estimator::with_checkpointing)
            .with_gpus(resolver.gpus())
            .with_sharding(resolver.sharding)
    }

    fn on_target(&self, estimator: Estimator, held_bytes: u64) -> Result<Estimator, ResolveError> {
        let (name, bytes) = self.target.room.as_ref().ok_or_else(|| {
            ResolveError::Settings(format!(
                "the size of {} is not known; give a card or a memory size",
                self.target.device
            ))
        })?;
        let name = if held_bytes > 0 { format!("what the rest of the run leaves of {name}") } else { name.clone() };
        Ok(estimator
            .with_named_memory(name, bytes.saturating_sub(held_bytes).max(1))
            .given(self.resolver.headroom, Estimator::with_headroom)
            .given(self.resolver.overhead, Estimator::with_overhead))
    }

    /// The frozen copy of the model that preference training compares with.
    pub(super) fn reference_bytes(&self) -> Result<u64, ResolveError> {
        let Some(model) = self.model.as_ref().filter(|_| self.reading.has_reference_model) else { return Ok(0) };
        Ok(self.estimator(Mode::Infer).run(model)?.breakdown.weights)
    }

    /// An inference step with the rest of evaluation held beside it, up to the size that the estimate leaves room for.
    pub(super) fn evaluation_part(&self, beside_training: bool) -> Result<Option<Part>, ResolveError> {
        let Some(model) = &self.model else { return Ok(None) };
        let mut held_bytes = self.reference_bytes()?;
        if beside_training {
            held_bytes += self.estimator(Mode::Train).with_batch(HUGE_BATCH).run(model)?.breakdown.optimizer;
        }
        let forward = self.on_target(self.estimator(Mode::Infer), held_bytes)?.run(model)?;
        // The loss takes the logits' log-softmax in fp32, and first a copy in fp32 unless they are that already.
        let copies = if forward.precision == Precision::Fp32 { 1 } else { 2 };
        let tokens = self.reading.run.target_len.or(forward.seq_len).unwrap_or(0);
        let loss_bytes = model::logits_per_token(model) * tokens * FLOAT_BYTES * copies;
        let sequences =
            forward.batching_bytes.unwrap_or(0) / forward.bytes_per_sample.saturating_add(loss_bytes).max(1);
        let max = (sequences / self.sequences()).min(self.resolver.max.unwrap_or(u64::MAX));
        held_bytes = held_bytes.saturating_add(loss_bytes * max * self.sequences());
        Ok(Some(Part { mode: Mode::Infer, max: Some(max), effective_batch: None, held_bytes }))
    }
}
