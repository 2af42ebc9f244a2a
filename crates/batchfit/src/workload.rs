//! Models that this library builds itself, from a description that can be sent to a worker.

use std::path::{Path, PathBuf};

use batchfit_backend::{BackendError, Device, Mode, Signature, StepSettings, TrialBackend};
use batchfit_model::{ModelConfig, ModelError};
use batchfit_search::Search;
use serde::{Deserialize, Serialize};

use crate::{Backend, PyTorchSettings, first_guess};

/// What PyTorch saves. Only TorchScript can be run, but libtorch can tell what the others are, and what to do.
const PYTORCH_EXTENSIONS: [&str; 8] = ["pt", "pth", "pt2", "ts", "jit", "torchscript", "bin", "ckpt"];

/// A model, and the step to run on it.
#[derive(Clone, Debug)]
#[must_use]
pub struct Workload(pub(crate) Job);

/// Kept apart from [`Workload`], so that what is sent to a worker is not a format to keep.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Job {
    pub model: Model,
    backend: Option<Backend>,
    pub settings: StepSettings,
    pub mode: Mode,
    #[serde(skip)]
    pub pytorch: PyTorchSettings,
    /// What the Python package adds for the worker, such as pickled callables.
    #[serde(skip)]
    pub from_python: Option<serde_json::Value>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Model {
    Config(ModelConfig),
    TorchScript(PathBuf),
    /// `file.py:name`.
    Factory(String),
    /// An object that the Python package sends.
    Pickled,
}

impl Workload {
    /// Training the model that `config` describes, with random weights.
    pub fn new(config: ModelConfig) -> Self {
        Self::of(Model::Config(config))
    }

    /// Training a TorchScript file, through tch. The search needs shapes.
    pub fn torchscript(path: impl Into<PathBuf>) -> Self {
        Self::of(Model::TorchScript(path.into()))
    }

    /// Training what `--model` would name: `file.py:factory`, a TorchScript file, or whatever [`ModelConfig::load`] takes.
    pub fn load(source: &str) -> Result<Self, ModelError> {
        match Self::unconfigured(source) {
            Some(workload) => Ok(workload),
            None => ModelConfig::load(source).map(Self::new),
        }
    }

    /// The workload, if `source` names a model that has no config.
    pub(crate) fn unconfigured(source: &str) -> Option<Self> {
        if source.rsplit_once(':').is_some_and(|(file, _)| file.ends_with(".py")) || source.ends_with(".py") {
            return Some(Self::of(Model::Factory(source.to_owned())));
        }
        let path = Path::new(source);
        let is_pytorch =
            |ending: &std::ffi::OsStr| PYTORCH_EXTENSIONS.iter().any(|known| ending.eq_ignore_ascii_case(known));
        (path.extension().is_some_and(is_pytorch) && !path.is_dir()).then(|| Self::torchscript(path))
    }

    fn of(model: Model) -> Self {
        let (settings, pytorch) = Default::default();
        Self(Job { model, backend: None, settings, mode: Mode::Train, pytorch, from_python: None })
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

    /// Sets the device, the precision and the optimizer.
    pub fn with_settings(self, settings: StepSettings) -> Self {
        Self(Job { settings, ..self.0 })
    }

    /// Sets what only PyTorch's trials can do, such as LoRA. Any of it makes PyTorch the default backend.
    pub fn with_pytorch(self, pytorch: PyTorchSettings) -> Self {
        Self(Job { pytorch, ..self.0 })
    }

    /// Sets what the model is built for. [`guide`](Self::guide) gives a search the same mode.
    pub fn with_mode(self, mode: Mode) -> Self {
        Self(Job { mode, ..self.0 })
    }

    /// The framework that will run it.
    pub fn backend(&self) -> Backend {
        self.0.backend()
    }

    /// Gives `search` this workload's mode, and for a model that has a config a first guess from the estimator.
    pub fn guide(&self, search: Search) -> Search {
        first_guess::add(search.with_mode(self.0.mode), &self.0)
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

impl Job {
    pub(crate) fn backend(&self) -> Backend {
        let device = self.settings.device();
        match (self.backend, &self.model) {
            (Some(backend), _) => backend,
            (None, Model::Factory(_) | Model::Pickled) => Backend::PyTorch,
            (None, _) if self.pytorch.what_needs_pytorch().is_some() => Backend::PyTorch,
            (None, _) if Backend::built_in().next().is_none() && device != Device::Wgpu => Backend::PyTorch,
            (None, Model::TorchScript(_)) => Backend::Tch,
            (None, _) if device == Device::Wgpu => Backend::Burn,
            (None, _) => {
                let able = Backend::built_in().find(|backend| backend.is_built_for(device));
                able.or_else(|| Backend::built_in().next()).unwrap_or(Backend::PyTorch)
            }
        }
    }

    /// Builds the backend of a Rust framework, in the worker.
    pub(crate) fn load(&self) -> Result<Box<dyn TrialBackend>, BackendError> {
        #[allow(unused_variables, reason = "a build may have no backend")]
        let Self { settings, mode, .. } = self;
        if !matches!(mode, Mode::Train | Mode::Infer) {
            return Err(BackendError::usage(format!(
                "{} trials cannot {mode}; use the mode train or infer, or the pytorch backend",
                self.backend()
            )));
        }
        match (self.backend(), &self.model) {
            #[cfg(feature = "candle")]
            (Backend::Candle, Model::Config(config)) => {
                Ok(Box::new(crate::candle::CandleBackend::from_config(config, settings, *mode)?))
            }
            #[cfg(feature = "tch")]
            (Backend::Tch, Model::Config(config)) => {
                Ok(Box::new(crate::tch::TchBackend::from_config(config, settings, *mode)?))
            }
            #[cfg(feature = "tch")]
            (Backend::Tch, Model::TorchScript(path)) => {
                Ok(Box::new(crate::tch::TchBackend::from_torchscript(path, settings, *mode)?))
            }
            #[cfg(feature = "burn")]
            (Backend::Burn, Model::Config(config)) => {
                Ok(Box::new(crate::burn::BurnBackend::from_config(config, settings, *mode)?))
            }
            (backend @ (Backend::Candle | Backend::Burn), Model::TorchScript(path)) => {
                Err(BackendError::usage(format!(
                    "{} is a PyTorch file, which {backend} cannot run; use the tch or pytorch backend",
                    path.display()
                )))
            }
            (backend, Model::Factory(source)) => Err(BackendError::usage(format!(
                "{source} is Python, which {backend} cannot run; use the pytorch backend"
            ))),
            (missing, _) => Err(missing.not_built_in()),
        }
    }
}
