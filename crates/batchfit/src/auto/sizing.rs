//! One run whose batch is wanted, and the way from it to a size.

use batchfit_backend::{Accumulation, Device, ErrorKind, Mode, Precision, Run};
use batchfit_config::{BatchSize, Overrides, Reading, Samples, Strategy};
use batchfit_model::Model;
use batchfit_search::{Event, Search, SearchError};

use super::allowed::Allowed;
use super::beside::Held;
use super::figures::Named;
use super::target::Target;
use super::tools_step::ToolsFile;
use super::{Resolution, ResolveError, Resolver, model};
use crate::{Given, Workload};

pub(super) type Observer<'a> = &'a mut dyn FnMut(Event<'_>);

pub(super) struct Sizing<'a> {
    pub resolver: &'a Resolver,
    pub reading: Reading,
    pub target: Target,
    /// A factory or a program has none, and can only be probed.
    pub model: Option<Named>,
    /// The config, if it is a known tool's. All of those train with PyTorch.
    pub file: Option<ToolsFile>,
    /// What is counted beside the step, and which sizes the tool accepts.
    pub counted: Vec<String>,
    strategy: Strategy,
    reason: String,
}

/// What differs between the training batch, the evaluation batch and what is generated at once.
#[derive(Clone)]
pub(super) struct WantedBatch {
    pub run: Run,
    pub allowed: Allowed,
    /// What the real run holds and the step itself does not.
    pub held: Held,
    /// What the step alone would hold, and the real run has on other GPUs.
    pub unheld_bytes: u64,
}

impl Resolver {
    /// The number for `batch_size`. One that is a number already is left alone, and nothing is read or run for it.
    pub fn resolve(&self, batch_size: BatchSize) -> Result<Resolution, ResolveError> {
        self.resolve_with(batch_size, |_| {})
    }

    /// Like [`resolve`](Self::resolve), and tells `observe` of a probe's progress.
    pub fn resolve_with(
        &self,
        batch_size: BatchSize,
        mut observe: impl FnMut(Event<'_>),
    ) -> Result<Resolution, ResolveError> {
        self.check()?;
        if let BatchSize::Fixed(size) = batch_size {
            return self.left_alone(size, self.run.gpus());
        }
        let mut sizing = Sizing::new(self, self.without_a_file(), None)?;
        let mut resolution = sizing.training(&mut observe)?;
        resolution.warnings.splice(0..0, sizing.reading.warnings);
        Ok(resolution)
    }

    pub(super) fn left_alone(&self, size: u64, gpus: u64) -> Result<Resolution, ResolveError> {
        let accumulation = self.effective_batch.map(|batch| {
            Accumulation::reaching(batch, size, gpus).ok_or_else(|| {
                ResolveError::Settings(format!(
                    "no accumulation makes an effective batch of {batch} from a batch size of {size} on {gpus} GPU(s); \
                     set the batch size to auto, or to a divisor"
                ))
            })
        });
        let reason = "the batch size is a number already, and is left alone".to_owned();
        Ok(Resolution {
            batch_size: Some(size),
            accumulation: accumulation.transpose()?,
            reason,
            ..Resolution::default()
        })
    }

    /// A factory, TorchScript, or an object that the Python package sends.
    fn has_no_config(&self, source: Option<&str>) -> bool {
        self.probe.from_python.is_some() || source.and_then(Workload::unconfigured).is_some()
    }

    /// Whether the backend lacks what the run needs, such as its precision, or a length past a rotary model's own.
    fn cannot_probe(&self, error: &SearchError) -> bool {
        match error {
            SearchError::Backend { error, .. } => error.kind() == ErrorKind::Usage,
            SearchError::Spec(_) => self.probe.shapes.is_none(),
            _ => false,
        }
    }

    /// What the caller has said, which overrides a file.
    pub(super) fn overrides(&self) -> Overrides {
        let Self { model, run, strategy, trainer, harmless, .. } = self.clone();
        Overrides { model, run, strategy, trainer, harmless }
    }

    pub(super) fn without_a_file(&self) -> Reading {
        Reading { model: self.model.clone(), run: self.run.clone(), strategy: self.strategy, ..Reading::default() }
    }

    /// The sizes that the caller allows, on one GPU and without accumulating.
    pub(super) fn allowed(&self) -> Allowed {
        let (min, multiple_of) = (self.min.unwrap_or(1), self.multiple_of.unwrap_or(1));
        Allowed { min, max: self.max, multiple_of, effective_batch: None, accumulation: 1, gpus: 1, rules: Vec::new() }
    }

    /// Both strategies take the sizes that a search would.
    pub(super) fn check(&self) -> Result<(), ResolveError> {
        Search::new()
            .given(self.min, Search::with_min)
            .given(self.max, Search::with_max)
            .given(self.multiple_of, Search::with_multiple_of)
            .given(self.headroom, Search::with_headroom)
            .given(self.effective_batch, Search::with_effective_batch)
            .with_gpus(self.run.gpus())
            .check(None)?;
        if self.effective_batch.is_some() && self.run.accumulation.is_some() {
            return Err(ResolveError::Settings("give effective-batch or accumulation, not both".into()));
        }
        Ok(())
    }
}

impl<'a> Sizing<'a> {
    pub(super) fn new(
        resolver: &'a Resolver,
        mut reading: Reading,
        file: Option<ToolsFile>,
    ) -> Result<Self, ResolveError> {
        let (target, asked) = (Target::of(resolver), reading.strategy.unwrap_or_default());
        let (mut strategy, mut reason) = target.choose(resolver, asked)?;
        let model = match (&resolver.rough, reading.model.clone()) {
            (Some(rough), _) => Some(Model::rough(rough)?),
            _ if strategy == Strategy::Probe && resolver.probe.program.is_some() => None,
            (None, source) if resolver.has_no_config(source.as_deref()) => {
                if asked == Strategy::Static || resolver.card.is_some() {
                    let problem = "the model has no config to estimate from; use the strategy probe, on this machine";
                    return Err(ResolveError::Settings(problem.into()));
                }
                (strategy, reason) = (Strategy::Probe, "the model has no config to estimate from".to_owned());
                None
            }
            (None, Some(source)) => Some(model::load(&source, &mut reading)?),
            (None, None) => {
                let problem = "no model is named; give one, such as --model gpt2, or a program to probe";
                return Err(ResolveError::Settings(problem.into()));
            }
        };
        model.iter().for_each(|model| model::apply_tools_choices(model, &resolver.run, &mut reading));
        // Lengths that the caller gave are meant as they are.
        match (&model, resolver.run.seq_len, resolver.run.target_len) {
            (Some(model), None, None) => model::fit_lengths(model, &mut reading),
            (Some(model), Some(_), None) if model::reads_one_sequence(model) => reading.run.target_len = None,
            _ => {}
        }
        if let Some(model) = model.as_ref().filter(|_| resolver.probe.shapes.is_none()) {
            model::settle_length(model, &mut reading)?;
        }
        // A known tool that leaves the precision open loads the checkpoint's.
        if let Some(model) = model.as_ref().filter(|_| file.is_none()) {
            model::require_precision(model, &reading)?;
        }
        let is_on_cpu = target.is_cpu(resolver) || (strategy == Strategy::Probe && target.device == Device::Cpu);
        if is_on_cpu && reading.precision_needs_gpu {
            drop_gpu_precision(&mut reading);
        }
        let source = reading.model.clone().filter(|_| resolver.rough.is_none());
        let model = model.map(|model| Named { model, source });
        Ok(Self { resolver, reading, target, model, file, counted: Vec::new(), strategy, reason })
    }

    /// A further model, which the config names at `key`.
    pub(super) fn load_other(&mut self, source: &str, key: &str) -> Result<Named, ResolveError> {
        let source = self.file.as_ref().map_or(source.to_owned(), |file| model::near(&file.path, source));
        let mut reading = Reading { model: Some(source.clone()), ..Reading::default() };
        let model = model::load(&source, &mut reading)
            .map_err(|error| ResolveError::Settings(format!("the model of `{key}` cannot be read: {error}")))?;
        self.reading.warnings.extend(reading.warnings);
        Ok(Named { model, source: reading.model })
    }

    pub(super) fn training(&mut self, observe: Observer<'_>) -> Result<Resolution, ResolveError> {
        let (allowed, held) = (self.training_sizes()?, self.held()?);
        self.counted = held.described.iter().cloned().chain(allowed.rules.iter().map(ToString::to_string)).collect();
        let run = self.run_in(self.reading.run.mode());
        let mut wanted = WantedBatch { run, allowed, held, unheld_bytes: 0 };
        if let Some(unanswered) = self.keep_to_what_runs_between_steps(&mut wanted)? {
            return Ok(unanswered);
        }
        let mut resolution = self.answer(&wanted, observe)?;
        let asked = resolution.batch_size.zip(self.resolver.effective_batch);
        resolution.accumulation =
            asked.and_then(|(size, batch)| Accumulation::reaching(batch, size, wanted.allowed.gpus));
        Ok(resolution)
    }

    fn training_sizes(&self) -> Result<Allowed, ResolveError> {
        let (reading, asked) = (&self.reading, self.resolver.effective_batch);
        let gpus = reading.data_parallel.or(self.resolver.run.gpus);
        if asked.is_some() && gpus.is_none() && reading.run.gpus() > 1 {
            let problem = "the config is for several GPUs, and an effective batch depends on how many; give --gpus";
            return Err(ResolveError::Settings(problem.into()));
        }
        let allowed = Allowed {
            effective_batch: asked.or(reading.total_batch),
            accumulation: reading.run.accumulation.unwrap_or(1).max(1),
            gpus: gpus.unwrap_or(1),
            rules: reading.rules.clone(),
            ..self.resolver.allowed()
        };
        if allowed.smallest().is_none() && (!allowed.rules.is_empty() || allowed.gpus != self.resolver.run.gpus()) {
            let rules: String = allowed.rules.iter().map(|rule| format!("; the tool needs that {rule}")).collect();
            return Err(ResolveError::Settings(format!(
                "no size on {} GPU(s) is allowed{rules}. Check --effective-batch, --min, --max and --multiple-of",
                allowed.gpus
            )));
        }
        Ok(allowed)
    }

    /// Lowers the largest size to what generation and evaluation can take. Returns the estimate of one that takes none.
    fn keep_to_what_runs_between_steps(
        &mut self,
        training: &mut WantedBatch,
    ) -> Result<Option<Resolution>, ResolveError> {
        let Some(named) = self.model.clone() else { return Ok(None) };
        let Allowed { accumulation, effective_batch, gpus, .. } = training.allowed;
        let least = training.allowed.smallest().unwrap_or(1);
        let mut limits = Vec::new();
        let generation = self.reading.method.generation.as_ref();
        if let Some(generation) = generation.filter(|it| !it.by_vllm || training.held.scoring_bytes > 0) {
            let samples = match (generation.samples, effective_batch) {
                (Samples::OfAStep, Some(batch)) => Samples::InAll(batch),
                (samples, _) => samples,
            };
            let wanted = self.generation_batch(&named, generation, &training.held)?;
            let (most, each) = (self.limit(&named, &wanted, 1)?, samples.on_one_gpu(1, accumulation, gpus));
            let limit = match samples {
                Samples::InAll(_) => {
                    if each <= most {
                        u64::MAX
                    } else {
                        0
                    }
                }
                _ => most / each,
            };
            self.counted.push(format!("generation, which takes {most} sequences at once"));
            limits.push((limit, wanted, samples.on_one_gpu(least, accumulation, gpus), "generation"));
        }
        if self.reading.evaluation.takes_training_batch && !self.evaluation_takes_less() {
            let wanted = self.evaluation_batch(&named, Some(&training.held), self.resolver.allowed())?;
            let limit = self.limit(&named, &wanted, 1)?;
            self.counted.push(format!("evaluation at the training batch, which takes {limit} at most"));
            limits.push((limit, wanted, least, "evaluation"));
        }
        for (limit, mut wanted, needed, what) in limits {
            if limit < least {
                wanted.allowed = Allowed { min: needed, max: Some(needed), multiple_of: 1, ..wanted.allowed };
                let reason = format!("{what} does not fit beside training");
                return Ok(Some(Resolution { batch_size: None, reason, ..self.estimate(&wanted)? }));
            }
            training.allowed = training.allowed.clone().up_to(limit);
        }
        Ok(None)
    }

    /// Evaluation runs between training steps, beside the optimizer's state, and computes a loss.
    pub(super) fn evaluation(
        &mut self,
        training: Option<u64>,
        observe: Observer<'_>,
    ) -> Result<Resolution, ResolveError> {
        let gpus = self.reading.data_parallel.unwrap_or(self.resolver.run.gpus());
        let allowed = Allowed { gpus, rules: self.reading.evaluation.rules.clone(), ..self.resolver.allowed() };
        // A training batch that the file gave has not been held to the sizes that are allowed.
        let as_in_training =
            training.filter(|_| self.evaluation_takes_less()).and_then(|size| allowed.largest_up_to(size));
        let like_training =
            |reason: &str| Resolution { batch_size: as_in_training, reason: reason.into(), ..Resolution::default() };
        let wanted = match self.model.clone() {
            None if as_in_training.is_some() => {
                return Ok(like_training("what evaluation holds is not known, so it takes the training batch"));
            }
            None => WantedBatch { run: self.run_in(Mode::Infer), allowed, held: Held::default(), unheld_bytes: 0 },
            Some(named) => {
                let held = training.map(|_| self.held()).transpose()?;
                let mut wanted = self.evaluation_batch(&named, held.as_ref(), allowed)?;
                if let Some((generation, held)) = self.reading.method.generation.as_ref().zip(held.as_ref()) {
                    let generated = self.generation_batch(&named, generation, held)?;
                    wanted.allowed = wanted.allowed.up_to(self.limit(&named, &generated, 1)?.max(1));
                }
                wanted
            }
        };
        let resolution = self.answer(&wanted, observe)?;
        let is_no_larger =
            as_in_training.is_some() && resolution.batch_size <= as_in_training && !resolution.was_interrupted();
        Ok(if is_no_larger {
            like_training("no more than the training batch fits beside training")
        } else {
            resolution
        })
    }

    fn answer(&mut self, wanted: &WantedBatch, observe: Observer<'_>) -> Result<Resolution, ResolveError> {
        if self.strategy == Strategy::Probe {
            let may_estimate = self.model.is_some() && self.reading.strategy.unwrap_or_default() == Strategy::Auto;
            match self.probe(wanted, observe) {
                Err(ResolveError::Search(error)) if may_estimate && self.resolver.cannot_probe(&error) => {
                    (self.strategy, self.reason) = (Strategy::Static, format!("auto could not probe: {error}"));
                }
                probed => return probed.map(|it| Resolution { reason: self.reason.clone() + &it.reason, ..it }),
            }
        }
        Ok(Resolution { reason: self.reason.clone(), ..self.estimate(wanted)? })
    }

    /// The run in `mode`. Evaluation has none of training's settings, and takes place on each GPU alone.
    pub(super) fn run_in(&self, mode: Mode) -> Run {
        let run = self.reading.run.clone().with_mode(mode);
        if mode == Mode::Train { run } else { Run { gpus: None, ..run }.as_used() }
    }

    /// How many sequences a sample of the config's batch is.
    pub(super) fn sequences(&self, wanted: &WantedBatch) -> u64 {
        if self.reading.method.in_pairs && wanted.run.mode() != Mode::Generate { 2 } else { 1 }
    }
}

fn drop_gpu_precision(reading: &mut Reading) {
    reading.run.mixed_precision = None;
    let (asked, on_cpu, name) = match reading.run.precision {
        Some(asked @ (Precision::Int4 | Precision::Int8)) => (asked, None, "the checkpoint's type"),
        Some(asked @ Precision::AmpBf16) => (asked, Some(Precision::Fp32), "fp32"),
        _ => return,
    };
    reading.run.precision = on_cpu;
    reading
        .warnings
        .push(format!("on a CPU this tool trains in {name} and not in {asked}, so that is what is counted"));
}
