//! One run whose batch is wanted, and the way from it to a size.

use batchfit_backend::{Accumulation, Device, ErrorKind, Mode, Precision, Run};
use batchfit_config::{BatchSize, Reading, Strategy};
use batchfit_model::Model;
use batchfit_search::{Event, SearchError};

use super::target::Target;
use super::{Resolution, ResolveError, Resolver, model};
use crate::{Backend, Workload};

pub(super) type Observer<'a> = &'a mut dyn FnMut(Event<'_>);

pub(super) struct Sizing<'a> {
    pub resolver: &'a Resolver,
    pub reading: Reading,
    pub target: Target,
    /// A factory or a program has none, and can only be probed.
    pub model: Option<Model>,
    /// The framework that the run will be trained with, if that is known.
    pub framework: Option<Backend>,
    strategy: Strategy,
    reason: String,
}

/// What differs between the training batch and the evaluation batch.
#[derive(Clone, Copy)]
pub(super) struct WantedBatch {
    pub mode: Mode,
    pub max: Option<u64>,
    pub effective_batch: Option<u64>,
    /// What the real run holds and the step itself does not.
    pub held_bytes: u64,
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
            return self.left_alone(size);
        }
        let mut sizing = Sizing::new(self, self.given(), None)?;
        let mut resolution = sizing.training(&mut observe)?;
        resolution.warnings.splice(0..0, sizing.reading.warnings);
        Ok(resolution)
    }

    pub(super) fn left_alone(&self, size: u64) -> Result<Resolution, ResolveError> {
        let accumulation = self.effective_batch.map(|batch| {
            Accumulation::reaching(batch, size, self.gpus()).ok_or_else(|| {
                ResolveError::Settings(format!(
                    "no accumulation makes an effective batch of {batch} from a batch size of {size} on {} GPU(s); \
                     set the batch size to auto, or to a divisor",
                    self.gpus()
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
    pub(super) fn given(&self) -> Reading {
        Reading { model: self.model.clone(), run: self.run.clone(), strategy: self.strategy, ..Reading::default() }
    }

    pub(super) fn gpus(&self) -> u64 {
        self.run.gpus()
    }

    /// Both strategies take the sizes that a search would.
    pub(super) fn check(&self) -> Result<(), ResolveError> {
        let wanted =
            WantedBatch { mode: Mode::Train, max: self.max, effective_batch: self.effective_batch, held_bytes: 0 };
        self.allowing(batchfit_search::Search::new(), wanted, 1).check(None)?;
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
        framework: Option<Backend>,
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
        model.iter().for_each(|model| model::apply_tools_choices(model, &mut reading));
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
        if let Some(model) = model.as_ref().filter(|_| framework.is_none()) {
            model::require_precision(model, &reading)?;
        }
        let is_on_cpu = target.is_cpu(resolver) || (strategy == Strategy::Probe && target.device == Device::Cpu);
        if is_on_cpu && reading.precision_needs_gpu {
            drop_gpu_precision(&mut reading);
        }
        Ok(Self { resolver, reading, target, model, framework, strategy, reason })
    }

    pub(super) fn training(&mut self, observe: Observer<'_>) -> Result<Resolution, ResolveError> {
        let Resolver { max, effective_batch, .. } = *self.resolver;
        let mode = self.reading.run.mode();
        let total = self.reading.total_batch.map(|total| total.saturating_mul(self.resolver.gpus()));
        let wanted = WantedBatch { mode, max, effective_batch: effective_batch.or(total), held_bytes: 0 };
        let mut resolution = self.answer(self.training_batch(wanted)?, observe)?;
        let asked = resolution.batch_size.zip(effective_batch);
        resolution.accumulation =
            asked.and_then(|(size, batch)| Accumulation::reaching(batch, size, self.resolver.gpus()));
        Ok(resolution)
    }

    /// Evaluation runs between training steps, beside the optimizer's state, and computes a loss. It does less than a
    /// training step, so the training batch is one that it takes.
    pub(super) fn evaluation(
        &mut self,
        training: Option<u64>,
        observe: Observer<'_>,
    ) -> Result<Resolution, ResolveError> {
        // A training batch that the file gave has not been held to the sizes that are allowed.
        let (most, multiple) = (self.resolver.max.unwrap_or(u64::MAX), self.resolver.multiple_of.unwrap_or(1));
        let least = self.resolver.min.unwrap_or(1).next_multiple_of(multiple);
        let beside_training = training.is_some();
        let training = training.map(|size| size.min(most) / multiple * multiple).filter(|&size| size >= least);
        let as_in_training =
            |reason: &str| Resolution { batch_size: training, reason: reason.into(), ..Resolution::default() };
        let wanted = match self.evaluation_batch(beside_training)? {
            None if training.is_some() => {
                return Ok(as_in_training("what evaluation holds is not known, so it takes the training batch"));
            }
            None => WantedBatch { mode: Mode::Infer, max: self.resolver.max, effective_batch: None, held_bytes: 0 },
            Some(wanted) => wanted,
        };
        let resolution = if wanted.max.is_some_and(|max| max < least) {
            Resolution { reason: "the estimate leaves no room".into(), ..Resolution::default() }
        } else {
            self.answer(wanted, observe)?
        };
        let is_no_larger = training.is_some() && resolution.batch_size <= training && !resolution.was_interrupted();
        Ok(if is_no_larger {
            as_in_training("no more than the training batch fits beside training")
        } else {
            resolution
        })
    }

    fn answer(&mut self, wanted: WantedBatch, observe: Observer<'_>) -> Result<Resolution, ResolveError> {
        if self.strategy == Strategy::Probe {
            let may_estimate = self.model.is_some() && self.reading.strategy.unwrap_or_default() == Strategy::Auto;
            match self.probe(wanted, observe) {
                Err(ResolveError::Search(error)) if may_estimate && self.resolver.cannot_probe(&error) => {
                    (self.strategy, self.reason) = (Strategy::Static, format!("auto could not probe: {error}"));
                }
                probed => return Ok(Resolution { reason: self.reason.clone(), ..probed? }),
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
    pub(super) fn sequences(&self) -> u64 {
        if self.reading.in_pairs { 2 } else { 1 }
    }
}

fn drop_gpu_precision(reading: &mut Reading) {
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
