//! The static strategy, and the estimates that a probe needs too.

use batchfit_backend::{Accumulation, Mode, Precision, Run};
use batchfit_config::Strategy;
use batchfit_estimate::Estimator;

use super::sizing::{Sizing, WantedBatch};
use super::{Resolution, ResolveError, model};
use crate::given::Given;

/// At such a batch the peak lies outside the optimizer's step, so its breakdown has the state without temporaries.
const HUGE_BATCH: u64 = 1 << 20;
const FLOAT_BYTES: u64 = 4;

impl Sizing<'_> {
    pub(super) fn estimate(&self, wanted: WantedBatch) -> Result<Resolution, ResolveError> {
        let (resolver, sequences) = (self.resolver, self.sequences());
        let Some(model) = &self.model else {
            return Err(ResolveError::Settings("only a model with a config can be estimated".into()));
        };
        let most =
            wanted.effective_batch.and(wanted.max).map(|max| max.saturating_mul(sequences).min(Accumulation::LARGEST));
        let estimator = match wanted.effective_batch {
            Some(batch) => self.estimator(wanted.mode).with_effective_batch(batch.saturating_mul(sequences)),
            None => {
                let steps = self.reading.run.accumulation.filter(|&steps| wanted.mode == Mode::Train && steps > 1);
                self.estimator(wanted.mode).given(steps, Estimator::with_accumulation)
            }
        };
        let estimator = self.on_target(estimator.given(most, Estimator::with_batch), wanted.held_bytes)?;
        let limit = estimator.run(model)?.max_batch.unwrap_or(0) / sequences;
        let (limit, multiple) = (limit.min(wanted.max.unwrap_or(limit)), resolver.multiple_of.unwrap_or(1));
        let size = match wanted.effective_batch {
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
        Ok(Resolution {
            batch_size,
            run: Some(estimate.run.clone()),
            strategy,
            warnings,
            estimate: Some(estimate),
            ..Resolution::default()
        })
    }

    /// The run, on no device.
    pub(super) fn estimator(&self, mode: Mode) -> Estimator {
        // `estimate` decides on the accumulation, and the head is a probe's choice alone.
        Estimator::new().with_run(Run { accumulation: None, task: None, ..self.run_in(mode) })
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
    pub(super) fn evaluation_batch(&self, beside_training: bool) -> Result<Option<WantedBatch>, ResolveError> {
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
        Ok(Some(WantedBatch { mode: Mode::Infer, max: Some(max), effective_batch: None, held_bytes }))
    }
}
