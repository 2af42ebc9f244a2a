//! Tunes a training config. Each option is written into a copy and read back, so what is ranked is what the tool will run.

use std::path::Path;

use batchfit_backend::{Accumulation, BackendError, Device, Mode, Run, Sharding};
use batchfit_config::{BatchSize, ConfigError, ConfigFile, Document, Key, Layout, Reading, Samples, Sizes, Strategy};
use batchfit_estimate::tune::{Fitted, Keep, Place, Subject, suits, tune};
use batchfit_estimate::{TunedOption, Tuning};
use batchfit_model::architecture::Body;
use batchfit_run::Tweak;
use batchfit_runner::Worker;
use batchfit_search::Search;
use serde::Serialize;

use super::figures::Named;
use super::sizing::Sizing;
use super::{ResolveError, Resolver};
use crate::tune::{Bench, is_at_hand};
use crate::{Given, Tuner};

/// A config's options, and the config with the fastest. The file itself is as it was until [`write`](Self::write).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TunedConfig {
    /// The options.
    pub tuning: Tuning,
    /// The values in which the fastest differs from the file.
    pub edits: Vec<TunedKey>,
    tuned: Option<Document>,
    file: ConfigFile,
}

/// One value that was set.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct TunedKey {
    /// Its path, such as `training.batch_size`.
    pub key: String,
    /// What it now is, as the file spells it without quotes.
    pub value: String,
}

impl TunedConfig {
    /// Whether `path` is a training config, and not a model's config.json.
    #[doc(hidden)]
    pub fn is_config(path: &Path) -> bool {
        match path.extension().map(|ending| ending.to_ascii_lowercase()) {
            Some(ending) if ending == "json" => {
                ConfigFile::read(path).is_ok_and(|file| file.document().sizes(None).is_ok())
            }
            Some(ending) => ["yaml", "yml", "toml"].iter().any(|known| ending == *known),
            None => false,
        }
    }

    /// The config with the fastest option, without a byte-order mark; `None` if nothing fits.
    pub fn text(&self) -> Option<&str> {
        self.tuned.as_ref().map(Document::text)
    }

    /// Replaces the file atomically, as [`ResolvedConfig::write`](crate::ResolvedConfig::write) does.
    pub fn write(&self) -> Result<bool, ConfigError> {
        let changed = self.tuned.as_ref().filter(|_| !self.edits.is_empty());
        Ok(changed.map(|changed| self.file.replace(changed)).transpose()?.is_some())
    }
}

impl Resolver {
    pub(crate) fn tune_file(&self, path: &Path, tuner: &Tuner) -> Result<TunedConfig, ResolveError> {
        self.check()?;
        let file = ConfigFile::read(path)?;
        let config = Config::new(self, path, file.document(), tuner.freedom.keep.contains(&Keep::Batch))?;
        // What cannot be written is refused before the slow work.
        config.with_batch(file.document().clone(), 1, u64::MAX, &mut Vec::new())?;
        let rank = |headroom| {
            let resolver = config.resolver.clone().given(headroom, Self::with_headroom);
            tune(&mut Config { resolver, ..config.clone() }, &tuner.freedom)
        };
        let is_here = self.card.is_none() && is_at_hand(self.device, self.memory);
        let mut tuning = tuner.rank_and_measure(rank, is_here.then_some(&config as &dyn Bench))?;
        tuning.warnings.extend(config.warnings.iter().cloned());

        let Some(fastest) = tuning.options.first() else {
            return Ok(TunedConfig { tuning, edits: Vec::new(), tuned: None, file });
        };
        let (document, mut edits) = config.with_tweaks(&fastest.tweaks)?;
        let tuned = config.with_batch(document, fastest.batch, fastest.accumulation, &mut edits)?;
        if fastest.tweaks.contains(&Tweak::FusedLoss(true)) {
            tuning
                .warnings
                .push("the fastest option needs the package liger-kernel; --keep fused-loss goes without".into());
        }
        Ok(TunedConfig { tuning, edits, tuned: Some(tuned), file })
    }
}

#[derive(Clone)]
struct Config<'a> {
    /// It estimates, and keeps the file's effective batch.
    resolver: Resolver,
    path: &'a Path,
    document: &'a Document,
    sizes: Sizes,
    batch_key: Key,
    /// The GPUs that get samples of their own.
    gpus: u64,
    /// Whether the file has the effective batch itself, from which the tool works out the accumulation.
    has_total: bool,
    model: Named,
    warnings: Vec<String>,
}

impl<'a> Config<'a> {
    fn new(given: &Resolver, path: &'a Path, document: &'a Document, keeps_batch: bool) -> Result<Self, ResolveError> {
        let refuse = |problem: &str| ResolveError::Settings(format!("{}: {problem}", path.display()));
        let sizes = document.sizes(None)?;
        let (batch_key, size) = sizes.batch.clone().ok_or_else(|| refuse("it does not train; size it with resolve"))?;
        let mut resolver = given.clone().with_strategy(Strategy::Static);
        resolver.is_brief = true;
        let Sizing { mut reading, model, .. } = resolver.sizing(path, document, &sizes)?;
        let model = model.ok_or_else(|| refuse("its model has no config to estimate from"))?;
        if reading.run.mode() != Mode::Train {
            return Err(refuse("a config is tuned for training; drop --mode"));
        }

        // Whatever the real number of GPUs, each keeps its own share of the batch, unless the file counts all of them.
        let counts_all = given.effective_batch.is_some() || sizes.layout == Layout::LlamaFactoryV1;
        if reading.data_parallel.is_none() && reading.run.gpus() > 1 && !counts_all {
            resolver.run.gpus = Some(reading.run.gpus());
            reading = resolver.sizing(path, document, &sizes)?.reading;
        }
        let (gpus, steps) =
            (reading.data_parallel.unwrap_or(reading.run.gpus()), reading.run.accumulation.unwrap_or(1));
        let fixed = if let BatchSize::Fixed(size) = size { Some(size) } else { None };
        let own = fixed.map(|size| size.saturating_mul(steps.max(1)).saturating_mul(gpus));
        resolver.effective_batch = given.effective_batch.or(reading.total_batch).or(own);
        if resolver.effective_batch.is_some() {
            resolver.run.accumulation = None;
        }
        resolver.check()?;

        let mut warnings = reading.warnings.clone();
        let is_coupled = depends_on_micro_batch(&reading) || matches!(model.model.architecture().body, Body::ResNet(_));
        if let Some(size) = fixed.filter(|_| keeps_batch || is_coupled) {
            (resolver.min, resolver.max) = (Some(size), Some(size));
            warnings
                .extend(is_coupled.then(|| "the result depends on the micro-batch here, so that is kept".to_owned()));
        }
        if matches!(sizes.evaluation, Some((_, BatchSize::Auto))) {
            warnings.push("the evaluation batch stays auto; resolve the config once it is tuned".into());
        }
        if !reading.method.frozen.is_empty() || reading.method.generation.is_some() {
            warnings.push("the times leave out what other models and generation take".into());
        }
        resolver.loaded = Some(model.clone());
        let has_total = reading.total_batch.is_some() && reading.total_batch == resolver.effective_batch;
        Ok(Self { resolver, path, document, sizes, batch_key, gpus, has_total, model, warnings })
    }

    fn with_tweaks(&self, tweaks: &[Tweak]) -> Result<(Document, Vec<TunedKey>), ResolveError> {
        let (mut document, mut edits) = (self.document.clone(), Vec::<TunedKey>::new());
        for &tweak in tweaks {
            let (changed, written) = document.with_tweak(&self.sizes, tweak)?.ok_or_else(|| unwritable(tweak))?;
            document = changed;
            for (key, value) in written {
                edits.retain(|earlier| earlier.key != key.to_string());
                edits.push(TunedKey { key: key.to_string(), value });
            }
        }
        Ok((document, edits))
    }

    fn with_batch(
        &self,
        mut document: Document,
        batch: u64,
        steps: u64,
        edits: &mut Vec<TunedKey>,
    ) -> Result<Document, ConfigError> {
        let mut values = vec![(self.batch_key.clone(), batch)];
        if let Some(effective_batch) = self.resolver.effective_batch {
            match self.sizes.layout {
                _ if self.has_total => {}
                Layout::LlamaFactoryV1 => values.push((document.accumulation_key(&self.sizes, None)?, effective_batch)),
                _ => values.push((document.accumulation_key(&self.sizes, None)?, steps)),
            }
        }
        for (key, value) in values {
            if document.batch_size(&key) != Ok(Some(BatchSize::Fixed(value))) {
                document = document.with_number(&key, value, &self.batch_key)?;
                edits.push(TunedKey { key: key.to_string(), value: value.to_string() });
            }
        }
        Ok(document)
    }

    /// The file with `tweaks`, as its tool reads it. It is an error if the tool would not honour one of them.
    fn sizing<'r>(&self, resolver: &'r Resolver, tweaks: &[Tweak]) -> Result<Sizing<'r>, ResolveError> {
        let sizing = resolver.sizing(self.path, &self.with_tweaks(tweaks)?.0, &self.sizes)?;
        tweaks.iter().find(|tweak| !tweak.holds_in(&sizing.reading.run)).map_or(Ok(sizing), |&it| Err(unwritable(it)))
    }
}

/// KTO compares a batch's examples, and a preference method that is not known may be KTO. Generation may be for so many batches.
fn depends_on_micro_batch(reading: &Reading) -> bool {
    let task = reading.settings.iter().find(|setting| setting.name == "task");
    task.is_some_and(|task| task.value == "kto" || task.value == "preference")
        || reading.method.generation.as_ref().is_some_and(|it| matches!(it.samples, Samples::Batches(_)))
}

fn unwritable(tweak: Tweak) -> ResolveError {
    ResolveError::Settings(format!("this config has no key for {tweak}"))
}

impl Subject for Config<'_> {
    type Error = ResolveError;

    fn can_make(&mut self, tweak: Tweak) -> bool {
        // Weights can be quantised only beside adapters, so that is judged when the two are combined.
        let is_written = match tweak {
            Tweak::Precision(_) => self.with_tweaks(&[tweak]).is_ok(),
            // The tools' fused loss is Liger's, which needs Triton.
            Tweak::FusedLoss(true) if matches!(self.resolver.device, Device::Cpu | Device::Metal) => false,
            _ => self.sizing(&self.resolver, &[tweak]).is_ok(),
        };
        is_written && suits(tweak, &self.model.model)
    }

    fn sized(&mut self, tweaks: &[Tweak], place: Place) -> Result<Fitted, ResolveError> {
        let (resolver, gpus) = match place {
            Place::Given => (self.resolver.clone(), self.gpus),
            Place::Card(card) => (Resolver { memory: None, ..self.resolver.clone() }.with_gpu(card), self.gpus),
            Place::Gpus(gpus) => (self.resolver.clone().with_gpus(gpus).with_sharding(Sharding::Zero3), gpus),
        };
        let mut sizing = self.sizing(&resolver, tweaks)?;
        let resolution = sizing.training(&mut |_| {})?;
        let estimate = resolution.estimate.ok_or(ResolveError::Settings(resolution.reason))?;
        let batch = resolution.batch_size.filter(|_| estimate.fits == Some(true));
        let way =
            batch.zip(resolver.effective_batch).and_then(|(size, whole)| Accumulation::reaching(whole, size, gpus));
        let steps = way.map(|way| way.steps).or(estimate.run.accumulation);
        let settings = sizing.on_target(sizing.estimator(&sizing.run_in(Mode::Train)), 0)?;
        let settings = settings.with_batch(estimate.batch).with_run(Run { accumulation: steps, ..Run::new() });
        Ok(Fitted { estimate, settings, batch })
    }

    fn effective_batch(&self) -> Option<u64> {
        self.resolver.effective_batch
    }

    fn is_interruption(&self, error: &ResolveError) -> bool {
        matches!(error, ResolveError::Interrupted)
    }
}

impl Bench for Config<'_> {
    fn trial(&self, option: &TunedOption, capacity_bytes: u64) -> Result<(Worker, Search), BackendError> {
        let resolver = self.resolver.clone().with_memory(capacity_bytes);
        let trial = self.sizing(&resolver, &option.tweaks).and_then(|mut sizing| sizing.timed_step(option));
        trial.map_err(|error| BackendError::usage(error.to_string()))
    }
}
