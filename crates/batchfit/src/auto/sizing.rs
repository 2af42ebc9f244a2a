//! One run whose batch is wanted, and the way from it to a size.

use batchfit_backend::{Device, Mode, Precision, Run};
use batchfit_config::{Reading, Strategy};
use batchfit_model::Model;
use batchfit_search::Event;

use super::allowed::Allowed;
use super::beside::Held;
use super::figures::Named;
use super::target::Target;
use super::tools_step::ToolsFile;
use super::{Resolution, ResolveError, Resolver, model};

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
            (None, Some(_)) if let Some(loaded) = &resolver.loaded => {
                reading.model.clone_from(&loaded.source);
                Some(loaded.model.clone())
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

    pub(super) fn answer(&mut self, wanted: &WantedBatch, observe: Observer<'_>) -> Result<Resolution, ResolveError> {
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
