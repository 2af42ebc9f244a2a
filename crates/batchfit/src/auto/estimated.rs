//! The static strategy.

use batchfit_backend::{Accumulation, Device, Mode, Run};
use batchfit_config::Strategy;
use batchfit_estimate::Estimator;

use super::sizing::{Sizing, WantedBatch};
use super::{Resolution, ResolveError};
use crate::given::Given;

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
        Estimator::new()
            .with_run(Run { accumulation: None, task: None, ..self.run_in(mode) })
            .with_approximate(self.resolver.approximate)
    }

    pub(super) fn on_target(&self, estimator: Estimator, held_bytes: u64) -> Result<Estimator, ResolveError> {
        let (name, bytes) = self.target.room.as_ref().ok_or_else(|| {
            ResolveError::Settings(format!(
                "the size of {} is not known; give a card or a memory size",
                self.target.device
            ))
        })?;
        let name = if held_bytes > 0 { format!("what the rest of the run leaves of {name}") } else { name.clone() };
        let on_host = if self.target.is_cpu(self.resolver) { Device::Cpu } else { Device::Auto };
        // The card and the device decide which kernels run.
        Ok(estimator
            .given(self.resolver.card, Estimator::with_gpu)
            .with_device(if self.target.device == Device::Metal { Device::Metal } else { on_host })
            .with_named_memory(name, bytes.saturating_sub(held_bytes).max(1))
            .given(self.resolver.headroom, Estimator::with_headroom)
            .given(self.resolver.overhead, Estimator::with_overhead))
    }
}
