//! The probe strategy: a search of the run's own step.

use batchfit_backend::{Attention, Device, Mode, Run, TrialBackend};
use batchfit_config::Strategy;
use batchfit_estimate::{Breakdown, Estimator, TunedOption};
use batchfit_runner::{Budget, Command, Worker};
use batchfit_search::Search;

use super::allowed::Allowed;
use super::resolver::Program;
use super::sizing::{Observer, Sizing, WantedBatch};
use super::{Resolution, ResolveError, Resolver};
use crate::given::Given;
use crate::{Backend, PyTorchSettings, Workload};

impl Sizing<'_> {
    pub(super) fn probe(&self, wanted: &WantedBatch, observe: Observer<'_>) -> Result<Resolution, ResolveError> {
        let (resolver, probe) = (self.resolver, &self.resolver.probe);
        let (tools_step, mut warnings) = (self.tools_step(wanted), Vec::new());
        let method = &self.reading.method;
        // What a trial does not hold, or may not meet in its first steps, is left to the estimate.
        let is_bounded_by_estimate = match &tools_step {
            Some(step) => !step.has_full_rows,
            None => wanted.held.in_steps.per_sample != Breakdown::default() || method.joins_rows,
        };
        let mut allowed = wanted.allowed.clone();
        if is_bounded_by_estimate {
            let estimated = self.estimate(wanted)?;
            let Some(size) = estimated.batch_size else { return Ok(estimated) };
            allowed = allowed.up_to(size);
            if tools_step.is_some() {
                warnings
                    .push(format!("its first rows may be short, so the tool was probed up to the estimate's {size}"));
            }
        }

        let is_tools_own = tools_step.is_some();
        let program = probe.program.clone().or(tools_step.map(|step| Program::Command(Box::new(step.command))));
        // A program is given the config's own batch size, whatever a sample is, and holds all that the method does.
        let sequences = if program.is_some() { 1 } else { self.sequences(wanted) };
        let beside = wanted.held.at(if allowed.effective_batch.is_some() { 2 } else { allowed.accumulation });
        let held_bytes =
            if program.is_some() { 0 } else { beside.bytes_at(allowed.max.unwrap_or(0).saturating_mul(sequences)) };
        let search = probe.search.clone().with_confirm(true).given(probe.shapes.clone(), Search::with_shapes);
        let search = within(search, &allowed, &wanted.run, sequences).given(resolver.headroom, Search::with_headroom);
        let budget = resolver.budget(held_bytes);
        let (mut backend, search): (Box<dyn TrialBackend>, _) = match program {
            Some(Program::Worker(worker)) => (Box::new((*worker).given(budget, Worker::with_budget)), search),
            Some(Program::Command(command)) => (Box::new((*command).given(budget, Command::with_budget)), search),
            None => {
                let (workload, search) = self.workload(wanted.run.clone(), search)?;
                warnings.extend(self.check_framework(workload.backend())?);
                (Box::new(resolver.worker(&workload, budget.unwrap_or_default())?), search)
            }
        };
        let report = probe.cache.run_with(&search, &mut backend, observe)?;
        warnings.extend(report.warnings.iter().cloned());
        let batch_size = report.recommended.and_then(|size| allowed.largest_up_to(size / sequences));
        let resolution = Resolution {
            strategy: Some(Strategy::Probe),
            // A command's report knows nothing of its run.
            run: Some(if is_tools_own { wanted.run.clone() } else { report.run.clone() }),
            reason: if is_tools_own { ", and the tool's own step was run" } else { "" }.to_owned(),
            report: Some(report),
            warnings,
            ..Resolution::default()
        };
        Ok(Resolution { batch_size: batch_size.filter(|_| !resolution.was_interrupted()), ..resolution })
    }

    /// The step of one of `tune`'s options, with room left for what the method holds beside it.
    pub(super) fn timed_step(&mut self, option: &TunedOption) -> Result<(Worker, Search), ResolveError> {
        let held_bytes = self.held()?.at(option.accumulation).bytes_at(option.sequences);
        let (workload, search) = self.workload(option.run.clone(), Search::new())?;
        Ok((self.resolver.worker(&workload, self.resolver.budget(held_bytes).unwrap_or_default())?, search))
    }

    /// The step that the estimator would count, with the same defaults.
    fn workload(&self, mut run: Run, search: Search) -> Result<(Workload, Search), ResolveError> {
        let (resolver, probe) = (self.resolver, &self.resolver.probe);
        // Only the precision and the length are taken from it, so what it cannot count does not matter.
        let lengths = Run { mode: Some(Mode::Infer), seq_len: run.seq_len, precision: run.precision, ..Run::new() };
        let estimator = Estimator::new().with_run(lengths).with_approximate(true);
        if let Some(estimate) = self.model.as_ref().map(|named| estimator.run(&named.model)).transpose()? {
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
        let workload = workload.given(probe.backend.or(self.framework()), Workload::with_backend);
        let search = workload.guide(search);
        Ok((workload, search))
    }

    /// The framework that the run will be trained with, if that is known.
    fn framework(&self) -> Option<Backend> {
        self.file.as_ref().map(|_| Backend::PyTorch)
    }

    /// Answers do not carry between frameworks, so this refuses the wrong one, and tells of one that nobody chose.
    fn check_framework(&self, backend: Backend) -> Result<Option<String>, ResolveError> {
        match (self.framework(), self.resolver.probe.backend) {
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

/// `search`, held to the sizes that are allowed. Each sample is so many of the search's `sequences`.
fn within(search: Search, allowed: &Allowed, run: &Run, sequences: u64) -> Search {
    let scaled = |count: u64| count.saturating_mul(sequences);
    let on_each_gpu = allowed.total().map(|_| allowed.effective_batch.map(|batch| batch / allowed.gpus));
    let largest = allowed.largest_up_to(u64::MAX).filter(|_| on_each_gpu.is_some()).or(allowed.max);
    // Sizes that have to divide a number are searched as the micro-batches of the largest of them.
    let whole = on_each_gpu.and_then(|whole| whole.or(largest));
    search
        .with_mode(run.mode())
        .with_min(scaled(allowed.smallest().unwrap_or(allowed.min)))
        .given(largest.map(scaled), Search::with_max)
        .with_multiple_of(scaled(allowed.spacing()))
        .given(whole.map(|whole| scaled(whole).saturating_mul(run.gpus())), Search::with_effective_batch)
        .with_gpus(run.gpus())
}

impl Resolver {
    /// The budget, unless nothing is said of it.
    fn budget(&self, held_bytes: u64) -> Option<Budget> {
        let reserve = self.reserve.unwrap_or(0).saturating_add(held_bytes);
        let is_set = self.memory.or(self.host_memory).is_some() || reserve > 0 || self.device != Device::Auto;
        let budget = Budget::new().with_device(self.device).with_reserve(reserve);
        is_set.then(|| budget.given(self.memory, Budget::with_memory).given(self.host_memory, Budget::with_host_memory))
    }

    fn worker(&self, workload: &Workload, budget: Budget) -> Result<Worker, ResolveError> {
        let worker = match (&self.probe.launcher, workload.backend()) {
            (Some(launcher), _) => launcher.worker(workload, budget)?,
            (None, Backend::PyTorch) => workload.0.check().map(|()| workload.0.pytorch_worker().with_budget(budget))?,
            (None, backend) => {
                return Err(ResolveError::Settings(format!(
                    "a probe in {backend} runs in a copy of this program; give the resolver `Launcher::register()` from \
                     the top of `main`"
                )));
            }
        };
        let worker = self.probe.empty.iter().fold(worker, Worker::with_empty);
        let worker = self.probe.writable.iter().fold(worker, Worker::with_writable);
        Ok(worker.given(self.probe.unguarded.then_some(true), Worker::with_unguarded))
    }
}
