//! Estimates a step from the graph, or from a trace where the graph does not follow the model.

use batchfit_backend::{Device, Mode, Run};
use batchfit_estimate::{DEFAULT_HEADROOM, Estimate, EstimateError, Estimator};
use batchfit_model::Model;

use super::ResolveError;
use super::sizing::Sizing;
use crate::devices::card_of;
use crate::{Backend, Given, PyTorchSettings, TraceError, Tracer, Workload};

/// At such a batch the peak lies outside the optimizer's step, so its breakdown has the state without temporaries.
const HUGE_BATCH: u64 = 1 << 20;

/// A model, and the name that it was loaded by. One of which only the size is known has none.
#[derive(Clone, Debug)]
pub(super) struct Named {
    pub model: Model,
    pub source: Option<String>,
}

impl Sizing<'_> {
    /// `run`, on no device.
    pub(super) fn estimator(&self, run: &Run) -> Estimator {
        // The accumulation depends on the size, and the head is a probe's choice alone.
        Estimator::new()
            .with_run(Run { accumulation: None, task: None, ..run.clone() })
            .with_approximate(self.resolver.approximate)
            .with_brief(self.resolver.is_brief)
    }

    /// `estimator`, on the device that the answer is for. `unheld_bytes` are counted by the estimate, and are not there.
    pub(super) fn on_target(&self, estimator: Estimator, unheld_bytes: u64) -> Result<Estimator, ResolveError> {
        let (name, bytes) = self.target.room()?;
        let name = if unheld_bytes > 0 { format!("{name} and the shards on other GPUs") } else { name.to_owned() };
        let on_host = if self.target.is_cpu(self.resolver) { Device::Cpu } else { Device::Auto };
        // vLLM keeps within its share, so the headroom is of the rest.
        let headroom = match self.vllm_share() {
            0.0 => self.resolver.headroom,
            share => Some(self.resolver.headroom.unwrap_or(DEFAULT_HEADROOM) * (1.0 - share)),
        };
        // The card and the device decide which kernels run.
        Ok(estimator
            .given(self.resolver.card.or_else(|| card_of(self.target.device)), Estimator::with_gpu)
            .with_device(if self.target.device == Device::Metal { Device::Metal } else { on_host })
            .with_named_memory(name, bytes.saturating_add(unheld_bytes).max(1))
            .given(headroom, Estimator::with_headroom)
            .given(self.resolver.overhead, Estimator::with_overhead))
    }

    pub(super) fn vllm_share(&self) -> f64 {
        self.reading.method.generation.as_ref().map_or(0.0, |generation| generation.vllm_share)
    }

    pub(super) fn figures(&self, named: &Named, estimator: &Estimator) -> Result<Estimate, ResolveError> {
        match estimator.run(&named.model) {
            Err(refusal) if refusal.suits_a_trace() => self.traced(named, estimator, refusal),
            estimated => Ok(estimated?),
        }
    }

    /// The training step, with a breakdown whose weights and optimizer are no less than what stays between steps.
    pub(super) fn resting_figures(&self, named: &Named) -> Result<Estimate, ResolveError> {
        let estimator = self.estimator(&self.run_in(Mode::Train));
        match estimator.clone().with_batch(HUGE_BATCH).run(&named.model) {
            Err(refusal) if refusal.suits_a_trace() => self.traced(named, &estimator, refusal),
            estimated => Ok(estimated?),
        }
    }

    fn traced(&self, named: &Named, estimator: &Estimator, refusal: EstimateError) -> Result<Estimate, ResolveError> {
        let Some(workload) = named.source.as_deref().and_then(|source| Workload::load(source).ok()) else {
            return Err(refusal.into());
        };
        let probe = &self.resolver.probe;
        let pytorch = PyTorchSettings {
            run: Run::new(),
            python: probe.python.clone(),
            trust_remote_code: probe.trust_remote_code,
        };
        let tracer = Tracer::new(workload.with_backend(Backend::PyTorch).with_pytorch(pytorch))
            .with_cache(probe.cache.clone())
            .with_interrupt(probe.search.interrupt())
            .with_unguarded(probe.unguarded)
            .given(self.resolver.host_memory.filter(|_| !self.target.is_cpu(self.resolver)), Tracer::with_host_memory);
        tracer.run(estimator).map_err(|error| match error {
            TraceError::Interrupted => ResolveError::Interrupted,
            error => ResolveError::Untraced { refusal, error: Box::new(error) },
        })
    }
}
