//! Models that this library builds itself, from a description that can be sent to a worker.

mod first_guess;
mod job;

use std::path::{Path, PathBuf};

use batchfit_backend::{BackendError, Device, Mode, Run, Signature, StepSettings};
use batchfit_model::{ModelConfig, ModelError};
use batchfit_search::Search;

pub(crate) use self::job::Job;
use self::job::Model;
use crate::{Backend, PyTorchSettings};

/// What PyTorch saves. Only TorchScript can be run, but libtorch can tell what the others are, and what to do.
const PYTORCH_EXTENSIONS: [&str; 8] = ["pt", "pth", "pt2", "ts", "jit", "torchscript", "bin", "ckpt"];

/// A model, and the step to run on it.
#[derive(Clone, Debug)]
#[must_use]
pub struct Workload(pub(crate) Job);

impl Workload {
    /// Training the model that `config` describes, with random weights.
    pub fn new(config: ModelConfig) -> Self {
        Self::of(Model::Config(config))
    }

    /// Training a TorchScript file, through tch. The search needs shapes.
    pub fn torchscript(path: impl Into<PathBuf>) -> Self {
        Self::of(Model::TorchScript(path.into()))
    }

    /// A quantised model in a GGUF file, through Candle. It cannot train, so give it a [mode](Self::with_mode).
    pub fn gguf(path: impl Into<PathBuf>) -> Self {
        Self::of(Model::Gguf(path.into()))
    }

    /// Training what `--model` would name: `file.py:factory`, a TorchScript or GGUF file, or whatever [`ModelConfig::load`] takes.
    pub fn load(source: &str) -> Result<Self, ModelError> {
        let path = Path::new(source);
        let is_gguf = path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("gguf")) && !path.is_dir();
        match Self::unconfigured(source) {
            Some(workload) => Ok(workload),
            None if is_gguf => Ok(Self::gguf(batchfit_files::expand_home(source))),
            None => ModelConfig::load(source).map(Self::new),
        }
    }

    /// The workload, if `source` names a model that has no config.
    #[doc(hidden)]
    pub fn unconfigured(source: &str) -> Option<Self> {
        if source.rsplit_once(':').is_some_and(|(file, _)| file.ends_with(".py")) || source.ends_with(".py") {
            return Some(Self::of(Model::Factory(source.to_owned())));
        }
        let path = Path::new(source);
        let is_pytorch =
            |ending: &std::ffi::OsStr| PYTORCH_EXTENSIONS.iter().any(|known| ending.eq_ignore_ascii_case(known));
        (path.extension().is_some_and(is_pytorch) && !path.is_dir()).then(|| Self::torchscript(path))
    }

    pub(crate) fn ballast() -> Self {
        Self::of(Model::Ballast)
    }

    fn of(model: Model) -> Self {
        let (device, run) = (Device::Auto, Run::new());
        Self(Job { model, backend: None, device, run, python: None, trust_remote_code: false, from_python: None })
    }

    /// For the Python package: `named`, or else the model among `parts`, with the caller's own parts of the step.
    #[doc(hidden)]
    pub fn from_python(named: Option<Self>, parts: serde_json::Value) -> Self {
        let job = named.unwrap_or_else(|| Self::of(Model::Pickled)).0;
        Self(Job { from_python: Some(parts), ..job }).with_backend(Backend::PyTorch)
    }

    /// Sets the framework. By default it is the one that the model or the device needs, or else the first built in.
    pub fn with_backend(self, backend: Backend) -> Self {
        Self(Job { backend: Some(backend), ..self.0 })
    }

    /// Takes every setting that `run` has, and keeps the others. One that only PyTorch has, such as LoRA, makes that the
    /// default backend.
    pub fn with_run(self, run: Run) -> Self {
        Self(Job { run: run.or(self.0.run), ..self.0 })
    }

    /// Sets the device.
    pub fn with_device(self, device: Device) -> Self {
        Self(Job { device, ..self.0 })
    }

    /// Sets the device, the precision, the optimizer and the padding.
    pub fn with_settings(self, settings: StepSettings) -> Self {
        let run = Run::new().with_precision(settings.precision()).with_optimizer(settings.optimizer());
        self.with_device(settings.device()).with_run(Run { unpadded: settings.unpadded().then_some(true), ..run })
    }

    /// Sets what only PyTorch's trials can do. Any of it makes PyTorch the default backend.
    pub fn with_pytorch(self, pytorch: PyTorchSettings) -> Self {
        let PyTorchSettings { run, python, trust_remote_code } = pytorch;
        Self(Job { python, trust_remote_code, ..self.0 }).with_run(run)
    }

    /// Sets what the model is built for.
    pub fn with_mode(self, mode: Mode) -> Self {
        self.with_run(Run::new().with_mode(mode))
    }

    /// The framework that will run it.
    pub fn backend(&self) -> Backend {
        self.0.backend()
    }

    /// Refuses a workload that names no device, if its framework is built for the CPU alone and the machine has a GPU.
    ///
    /// That is for a tool that measures on another program's behalf. A program's own trials run where it will itself.
    pub fn require_meant_device(&self) -> Result<(), BackendError> {
        let backend = self.backend();
        let missed = (!backend.is_built_for_a_gpu()).then(|| self.0.meant_gpu()).flatten();
        missed.map_or(Ok(()), |gpu| Err(backend.misses(&gpu)))
    }

    /// Gives `search` this workload's run, and for a model that has a config a first guess from the estimator.
    pub fn guide(&self, search: Search) -> Search {
        let run = self.0.run.clone().with_mode(self.0.run.mode()).or(search.given_run()).or(self.0.known_defaults());
        first_guess::add(search.with_run(run.clone()), Job { run, ..self.clone().with_backend(self.backend()).0 })
    }

    /// For the Python package's trials in its own process: the program of a worker, and the line that it starts from.
    #[doc(hidden)]
    pub fn pytorch_job(&self, searched: &Run) -> (&'static str, String) {
        (batchfit_backend_pytorch::BOOTSTRAP, batchfit_backend_pytorch::job_line(&self.0.for_pytorch(searched)))
    }

    /// Whether [`signature`](Self::signature) may be `None` although the model needs no shapes.
    #[doc(hidden)]
    pub fn tells_inputs_once_loaded(&self) -> bool {
        self.backend() == Backend::PyTorch || matches!(self.0.model, Model::Gguf(_))
    }

    /// The inputs that the model takes, if they are known without loading it.
    pub fn signature(&self) -> Option<Signature> {
        match &self.0.model {
            // PyTorch's inputs depend on the task, which the worker finds out.
            Model::Config(config) if self.backend() != Backend::PyTorch => config.signature().ok(),
            _ => None,
        }
    }
}
