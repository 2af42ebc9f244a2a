//! Resolves the sizes in a config file. The JSON form is `batchfit resolve --json`.

use std::path::Path;

use batchfit_backend::{Accumulation, Run};
use batchfit_config::{
    AccountedKey, BatchSize, ConfigError, ConfigFile, Document, Key, Layout, Setting, Sizes, Strategy,
};
use batchfit_search::Event;
use serde::{Serialize, Serializer};

use super::sizing::Sizing;
use super::target::Target;
use super::tools_step::ToolsFile;
use super::{Resolution, ResolveError, Resolver, model};

/// A config file with `auto` replaced. The file itself is as it was until [`write`](Self::write).
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct ResolvedConfig {
    schema: u32,
    /// The tool that the config is for.
    pub layout: Layout,
    /// The release whose defaults were taken, such as `TRL 1.20`, if the file was read.
    pub defaults: Option<String>,
    /// The training batch; `None` if nothing fits, or the config only evaluates.
    pub batch_size: Option<u64>,
    /// The evaluation batch, if the config has one.
    pub eval_batch_size: Option<u64>,
    /// How the training batch makes the effective batch, if one was asked for.
    pub accumulation: Option<Accumulation>,
    /// The run that the training batch is for, or else the evaluation batch, if either was `auto`.
    pub run: Option<Run>,
    /// The strategy that ran; `None` if nothing was `auto`.
    pub strategy: Option<Strategy>,
    /// Why that one.
    pub reason: String,
    /// What was read, assumed and given.
    pub settings: Vec<Setting>,
    /// What is counted beside the model's own step, and which sizes the tool accepts, in words.
    pub counted: Vec<String>,
    /// Each key that has a value, and what it does to memory.
    pub accounted: Vec<AccountedKey>,
    /// The values that differ from the file's.
    pub edits: Vec<Edit>,
    /// What to know before relying on the sizes.
    pub warnings: Vec<String>,
    /// How the training batch was found, if it was `auto`.
    pub training: Option<Resolution>,
    /// How the evaluation batch was found, if it was `auto`.
    pub evaluation: Option<Resolution>,
    /// The config with `auto` replaced, unless nothing fits or the file was to be written.
    #[serde(rename = "config", serialize_with = "as_text")]
    #[cfg_attr(feature = "unstable-schema", schemars(with = "Option<String>"))]
    resolved: Option<Document>,
    #[serde(skip)]
    file: ConfigFile,
}

/// One value that was set.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Edit {
    /// Its path, such as `training.batch_size`.
    pub key: String,
    /// What it now is.
    pub value: u64,
}

impl Resolver {
    /// Resolves a YAML, TOML or JSON config of Soup, transformers, TRL, LLaMA-Factory or Axolotl, or with
    /// [`with_key`](Self::with_key) of anything else.
    pub fn resolve_file(&self, path: impl AsRef<Path>) -> Result<ResolvedConfig, ResolveError> {
        self.resolve_file_with(path, |_| {})
    }

    /// Like [`resolve_file`](Self::resolve_file), and tells `observe` of a probe's progress.
    pub fn resolve_file_with(
        &self,
        path: impl AsRef<Path>,
        mut observe: impl FnMut(Event<'_>),
    ) -> Result<ResolvedConfig, ResolveError> {
        self.check()?;
        let file = ConfigFile::read(path.as_ref())?;
        let document = file.document();
        let sizes = document.sizes(self.key.as_deref())?;
        let accumulation_key = self.effective_batch.and(sizes.batch.as_ref());
        let accumulation_key =
            accumulation_key.map(|_| document.accumulation_key(&sizes, self.accumulation_key.as_deref()));
        let places = Places { sizes: &sizes, accumulation: accumulation_key.transpose()? };
        // What cannot be written is refused before the slow work.
        places.fill(document, Some(1), Some(1), Some(u64::MAX))?;

        let mut config = ResolvedConfig::of(&file, sizes.layout);
        if let Some(size) = fixed(&sizes.batch) {
            // Only an effective batch needs the file's number of GPUs, and nothing else in the file has to be understood.
            let read = self.effective_batch.and_then(|_| document.read(&sizes, &self.overrides()).ok());
            let gpus = read.and_then(|reading| reading.data_parallel).unwrap_or(self.run.gpus());
            config.take_training(&self.left_alone(size, gpus)?);
        }
        config.eval_batch_size = fixed(&sizes.evaluation);
        if auto(&sizes.batch).or(auto(&sizes.evaluation)).is_some() {
            let mut sizing = self.sizing(path.as_ref(), document, &sizes)?;
            let worked_out = self.work_out(&mut sizing, &sizes, &mut config, &mut observe);
            worked_out.map_err(|error| with_its_key(error, &sizing.reading.settings))?;
        }
        if config.training.iter().chain(&config.evaluation).all(|resolution| resolution.batch_size.is_some()) {
            let holds_whole_batch = sizes.layout == Layout::LlamaFactoryV1 && self.accumulation_key.is_none();
            let steps = config.accumulation.map(|way| if holds_whole_batch { way.effective_batch } else { way.steps });
            let (resolved, edits) = places.fill(document, config.batch_size, config.eval_batch_size, steps)?;
            (config.resolved, config.edits) = (Some(resolved), edits);
        }
        Ok(config)
    }

    pub(super) fn sizing(&self, path: &Path, document: &Document, sizes: &Sizes) -> Result<Sizing<'_>, ResolveError> {
        let mut given = self.overrides();
        // The file's accumulation is about to be replaced, so it may be anything.
        given.run.accumulation = given.run.accumulation.or(self.effective_batch);
        Target::of(self).require_meant(self)?;
        // A program reads the config for itself, and whatever that asks for is in its trials.
        let is_probed_program = self.probe.program.is_some() && self.strategy != Some(Strategy::Static);
        let mut reading = if is_probed_program { self.without_a_file() } else { document.read(sizes, &given)? };
        reading.settings.retain(|setting| match setting.name {
            "accumulation" => self.effective_batch.is_none(),
            "model" => self.rough.is_none(),
            _ => true,
        });
        if self.model.is_none() {
            reading.model = reading.model.map(|source| model::near(path, &source));
        }
        let size_keys = auto(&sizes.batch).into_iter().chain(auto(&sizes.evaluation)).cloned().collect();
        let file = ToolsFile { path: path.to_owned(), document: document.clone(), size_keys };
        Sizing::new(self, reading, (sizes.layout != Layout::Other).then_some(file))
    }

    fn work_out(
        &self,
        sizing: &mut Sizing<'_>,
        sizes: &Sizes,
        config: &mut ResolvedConfig,
        observe: &mut dyn FnMut(Event<'_>),
    ) -> Result<(), ResolveError> {
        if auto(&sizes.batch).is_some() {
            let training = sizing.training(observe)?;
            config.take_training(&training);
            config.training = Some(training);
        }
        if auto(&sizes.evaluation).is_some() && (sizes.batch.is_none() || config.batch_size.is_some()) {
            let evaluation = sizing.evaluation(config.batch_size, observe)?;
            config.eval_batch_size = evaluation.batch_size;
            if config.training.is_none() {
                (config.strategy, config.reason) = (evaluation.strategy, evaluation.reason.clone());
            }
            config.evaluation = Some(evaluation);
        }
        config.run = config.training.iter().chain(&config.evaluation).find_map(|resolution| resolution.run.clone());
        let found = config.training.iter().chain(&config.evaluation).flat_map(|resolution| resolution.warnings.clone());
        for warning in sizing.reading.warnings.iter().cloned().chain(found) {
            config.warnings.extend((!config.warnings.contains(&warning)).then_some(warning));
        }
        // A program reads the config for itself.
        if sizing.model.is_some() || self.probe.program.is_none() {
            config.settings = sizing.reading.settings.clone();
        }
        config.defaults = sizing.reading.defaults.map(str::to_owned);
        (config.counted, config.accounted) = (sizing.counted.clone(), sizing.reading.keys.clone());
        Ok(())
    }
}

/// An estimate speaks of flags, and the reader needs to know which of the file's keys it means.
fn with_its_key(error: ResolveError, settings: &[Setting]) -> ResolveError {
    let (ResolveError::Estimate(refusal) | ResolveError::Untraced { refusal, .. }) = &error else { return error };
    let name = if refusal.setting() == "approximate" { "model".into() } else { refusal.setting().replace('-', "_") };
    let key = settings.iter().find(|setting| setting.name == name).and_then(|setting| setting.key.as_ref());
    key.map(|key| ResolveError::Settings(format!("`{key}`: {error}"))).unwrap_or(error)
}

/// The keys that may be written.
struct Places<'a> {
    sizes: &'a Sizes,
    accumulation: Option<Key>,
}

impl Places<'_> {
    fn fill(
        &self,
        document: &Document,
        batch: Option<u64>,
        evaluation: Option<u64>,
        steps: Option<u64>,
    ) -> Result<(Document, Vec<Edit>), ConfigError> {
        let beside = self.sizes.batch.as_ref().map(|(key, _)| key.clone()).unwrap_or_default();
        let values = [
            auto(&self.sizes.batch).zip(batch),
            auto(&self.sizes.evaluation).zip(evaluation),
            self.accumulation.as_ref().zip(steps),
        ];
        let (mut document, mut edits) = (document.clone(), Vec::new());
        for (key, value) in values.into_iter().flatten() {
            if document.batch_size(key) != Ok(Some(BatchSize::Fixed(value))) {
                document = document.with_number(key, value, &beside)?;
                edits.push(Edit { key: key.to_string(), value });
            }
        }
        Ok((document, edits))
    }
}

fn auto(size: &Option<(Key, BatchSize)>) -> Option<&Key> {
    size.as_ref().filter(|(_, size)| *size == BatchSize::Auto).map(|(key, _)| key)
}

fn fixed(size: &Option<(Key, BatchSize)>) -> Option<u64> {
    if let Some((_, BatchSize::Fixed(size))) = size { Some(*size) } else { None }
}

impl ResolvedConfig {
    /// This result without the config's text.
    #[doc(hidden)]
    #[must_use]
    pub fn without_text(self) -> Self {
        Self { resolved: None, ..self }
    }

    /// The resolved config, without a byte-order mark; `None` if a size could not be found.
    pub fn text(&self) -> Option<&str> {
        self.resolved.as_ref().map(Document::text)
    }

    /// The same in the file's own encoding, as [`write`](Self::write) would leave it.
    pub fn to_bytes(&self) -> Option<Vec<u8>> {
        self.resolved.as_ref().map(Document::to_bytes)
    }

    /// Replaces the file atomically, keeping its permissions, and says whether there was anything to change. It is an
    /// error if the file has been changed since it was read.
    pub fn write(&self) -> Result<bool, ConfigError> {
        let changed = self.resolved.as_ref().filter(|_| !self.edits.is_empty());
        Ok(changed.map(|changed| self.file.replace(changed)).transpose()?.is_some())
    }

    fn of(file: &ConfigFile, layout: Layout) -> Self {
        Self {
            schema: 1,
            layout,
            batch_size: None,
            eval_batch_size: None,
            accumulation: None,
            run: None,
            strategy: None,
            reason: "no batch size is auto".to_owned(),
            settings: Vec::new(),
            defaults: None,
            counted: Vec::new(),
            accounted: Vec::new(),
            edits: Vec::new(),
            warnings: Vec::new(),
            training: None,
            evaluation: None,
            resolved: None,
            file: file.clone(),
        }
    }

    fn take_training(&mut self, training: &Resolution) {
        (self.batch_size, self.accumulation) = (training.batch_size, training.accumulation);
        (self.strategy, self.reason) = (training.strategy, training.reason.clone());
    }
}

fn as_text<S: Serializer>(document: &Option<Document>, serializer: S) -> Result<S::Ok, S::Error> {
    document.as_ref().map(Document::text).serialize(serializer)
}
