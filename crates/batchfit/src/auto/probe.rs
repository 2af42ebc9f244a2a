//! The probe strategy: a search of the run's own step.

use batchfit_backend::{Attention, Device, Mode, Run, TrialBackend};
use batchfit_config::Strategy;
use batchfit_estimate::Estimator;
use batchfit_runner::{Budget, Command, Worker};
use batchfit_search::Search;

use super::resolver::Program;
use super::sizing::{Observer, Sizing, WantedBatch};
use super::{Resolution, ResolveError, Resolver};
use crate::given::Given;
use crate::{Backend, PyTorchSettings, Workload};

impl Sizing<'_> {
    pub(super) fn probe(&self, wanted: WantedBatch, observe: Observer<'_>) -> Result<Resolution, ResolveError> {
        let (resolver, probe) = (self.resolver, &self.resolver.probe);
        // A program is given the config's own batch size, whatever a sample is.
        let sequences = if probe.program.is_some() { 1 } else { self.sequences() };
        let search = probe.search.clone().with_confirm(true).given(probe.shapes.clone(), Search::with_shapes);
        let search = resolver.allowing(search, wanted, sequences);
        let (budget, mut warnings) = (resolver.budget(wanted.held_bytes), Vec::new());
        let (mut backend, search): (Box<dyn TrialBackend>, _) = match probe.program.clone() {
            Some(Program::Worker(worker)) => (Box::new((*worker).given(budget, Worker::with_budget)), search),
            Some(Program::Command(command)) => (Box::new((*command).given(budget, Command::with_budget)), search),
            None => {
                let (workload, search) = self.workload(wanted, search)?;
                warnings.extend(self.check_framework(workload.backend())?);
                let worker = resolver.worker(&workload, budget.unwrap_or_default())?;
                let worker = probe
                    .writable
                    .iter()
                    .fold(probe.empty.iter().fold(worker, Worker::with_empty), Worker::with_writable);
                (Box::new(worker.given(probe.unguarded.then_some(true), Worker::with_unguarded)), search)
            }
        };
        let report = probe.cache.run_with(&search, &mut backend, observe)?;
        warnings.extend(report.warnings.iter().cloned());
        let batch_size = report.recommended.map(|size| size / sequences);
        let resolution = Resolution {
            strategy: Some(Strategy::Probe),
            run: Some(report.run.clone()),
            report: Some(report),
            warnings,
            ..Resolution::default()
        };
        Ok(Resolution { batch_size: batch_size.filter(|_| !resolution.was_interrupted()), ..resolution })
    }

    /// The step that the estimator would count, with the same defaults.
    fn workload(&self, wanted: WantedBatch, search: Search) -> Result<(Workload, Search), ResolveError> {
        let (resolver, probe, mut run) = (self.resolver, &self.resolver.probe, self.run_in(wanted.mode));
        // Only the precision and the length are taken from it, so what it cannot count does not matter.
        let lengths = Run { mode: Some(Mode::Infer), seq_len: run.seq_len, precision: run.precision, ..Run::new() };
        let estimator = Estimator::new().with_run(lengths).with_approximate(true);
        if let Some(estimate) = self.model.as_ref().map(|model| estimator.run(model)).transpose()? {
            (run.precision, run.seq_len) = (Some(estimate.precision), estimate.seq_len);
        }
        if probe.shapes.is_some() {
            (run.seq_len, run.target_len, run.image_size) = (None, None, None);
        }
        // transformers chooses a fused kernel by itself, where the model has one.
        run.attention = run.attention.filter(|&attention| attention == Attention::Eager);
        let workload = match &probe.from_python {
            Some(parts) => Workload::from_python(None, parts.clone()),
            None => Workload::load(self.reading.model.as_deref().unwrap_or_default())?,
        };
        let pytorch = PyTorchSettings { run, python: probe.python.clone(), trust_remote_code: probe.trust_remote_code };
        let workload = workload.with_device(resolver.device).with_pytorch(pytorch);
        let workload = workload.given(probe.backend.or(self.framework), Workload::with_backend);
        let search = workload.guide(search);
        Ok((workload, search))
    }

    /// Answers do not carry between frameworks, so this refuses the wrong one, and tells of one that nobody chose.
    fn check_framework(&self, backend: Backend) -> Result<Option<String>, ResolveError> {
        match (self.framework, self.resolver.probe.backend) {
            (Some(own), _) if own != backend => Err(ResolveError::Settings(format!(
                "this config trains with {own}, so a size that {backend} measured may not hold for it; drop --backend"
            ))),
            (None, None) if Backend::built_in().any(|built_in| built_in == backend) => Ok(Some(format!(
                "no framework was named, so {backend} was probed; for training in another, name that backend"
            ))),
            _ => Ok(None),
        }
    }
}

impl Resolver {
    /// `search`, held to the sizes that are allowed. Each sample is so many of the search's `sequences`.
    pub(super) fn allowing(&self, search: Search, wanted: WantedBatch, sequences: u64) -> Search {
        let scaled = |count: u64| count.saturating_mul(sequences);
        search
            .with_mode(wanted.mode)
            .with_min(scaled(self.min.unwrap_or(1)))
            .given(wanted.max.map(scaled), Search::with_max)
            .with_multiple_of(scaled(self.multiple_of.unwrap_or(1)))
            .given(self.headroom, Search::with_headroom)
            .given(wanted.effective_batch.map(scaled), Search::with_effective_batch)
            .with_gpus(self.gpus())
    }

    /// The budget, unless nothing is said of it.
    fn budget(&self, held_bytes: u64) -> Option<Budget> {
        let reserve = self.reserve.unwrap_or(0).saturating_add(held_bytes);
        let is_set = self.memory.or(self.host_memory).is_some() || reserve > 0 || self.device != Device::Auto;
        let budget = Budget::new().with_device(self.device).with_reserve(reserve);
        is_set.then(|| budget.given(self.memory, Budget::with_memory).given(self.host_memory, Budget::with_host_memory))
    }

    fn worker(&self, workload: &Workload, budget: Budget) -> Result<Worker, ResolveError> {
        match (&self.probe.launcher, workload.backend()) {
            (Some(launcher), _) => Ok(launcher.worker(workload, budget)?),
            (None, Backend::PyTorch) => {
                Ok(workload.0.check().map(|()| workload.0.pytorch_worker().with_budget(budget))?)
            }
            (None, backend) => Err(ResolveError::Settings(format!(
                "a probe in {backend} runs in a copy of this program; give the resolver `Launcher::register()` from the \
                 top of `main`"
            ))),
        }
    }
}
