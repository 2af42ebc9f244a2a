//! Models that this library builds itself, from a description that can be sent to a worker.

use std::path::{Path, PathBuf};

use batchfit_backend::{BackendError, Device, Mode, Signature, StepSettings, TrialBackend};
use batchfit_model::{ModelConfig, ModelError};
use batchfit_runner::{Budget, Worker, isolate, isolate_in_test};
use batchfit_search::Search;
use serde::{Deserialize, Serialize};

use crate::{Backend, first_guess};

const WORKER_NAME: &str = "batchfit-workload";
const WORKLOAD_VARIABLE: &str = "BATCHFIT_WORKLOAD";
/// What PyTorch saves. Only TorchScript can be run, but libtorch can tell what the others are, and what to do.
const PYTORCH_EXTENSIONS: [&str; 8] = ["pt", "pth", "pt2", "ts", "jit", "torchscript", "bin", "ckpt"];

/// A model, and the step to run on it.
#[derive(Clone, Debug)]
#[must_use]
pub struct Workload(Job);

/// Kept apart from [`Workload`], so that what is sent to a worker is not a format to keep.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Job {
    model: Model,
    backend: Option<Backend>,
    settings: StepSettings,
    mode: Mode,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Model {
    Config(ModelConfig),
    TorchScript(PathBuf),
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

    /// Training what `--model` would name: a TorchScript file, or whatever [`ModelConfig::load`] takes.
    pub fn load(source: &str) -> Result<Self, ModelError> {
        let path = Path::new(source);
        let is_pytorch =
            |ending: &std::ffi::OsStr| PYTORCH_EXTENSIONS.iter().any(|known| ending.eq_ignore_ascii_case(known));
        if path.extension().is_some_and(is_pytorch) && !path.is_dir() {
            return Ok(Self::torchscript(path));
        }
        ModelConfig::load(source).map(Self::new)
    }

    fn of(model: Model) -> Self {
        Self(Job { model, backend: None, settings: StepSettings::new(), mode: Mode::Train })
    }

    /// Sets the framework. By default it is the one that the model or the device needs, or else the first built in.
    pub fn with_backend(self, backend: Backend) -> Self {
        Self(Job { backend: Some(backend), ..self.0 })
    }

    /// Sets the device, the precision and the optimizer.
    pub fn with_settings(self, settings: StepSettings) -> Self {
        Self(Job { settings, ..self.0 })
    }

    /// Sets what the model is built for. [`guide`](Self::guide) gives a search the same mode.
    pub fn with_mode(self, mode: Mode) -> Self {
        Self(Job { mode, ..self.0 })
    }

    /// The framework that will run it.
    pub fn backend(&self) -> Backend {
        self.0.backend()
    }

    /// Gives `search` this workload's mode, and for a model built from its config a first guess from the estimator.
    pub fn guide(&self, search: Search) -> Search {
        let Job { model, settings, mode, .. } = &self.0;
        match model {
            Model::Config(config) => first_guess::add(search.with_mode(*mode), config, self.backend(), settings, *mode),
            Model::TorchScript(_) => search.with_mode(*mode),
        }
    }

    /// The inputs that the model takes, if they are known without loading it.
    pub fn signature(&self) -> Option<Signature> {
        match &self.0.model {
            Model::Config(config) => config.signature().ok(),
            Model::TorchScript(_) => None,
        }
    }
}

impl Job {
    fn backend(&self) -> Backend {
        let device = self.settings.device();
        match (self.backend, &self.model) {
            (Some(backend), _) => backend,
            (None, Model::TorchScript(_)) => Backend::Tch,
            (None, _) if device == Device::Wgpu => Backend::Burn,
            (None, _) => {
                let able = Backend::built_in().find(|backend| backend.is_built_for(device));
                able.or_else(|| Backend::built_in().next()).unwrap_or(Backend::Candle)
            }
        }
    }

    fn load(&self) -> Result<Box<dyn TrialBackend>, BackendError> {
        #[allow(unused_variables, reason = "a build may have no backend")]
        let Self { settings, mode, .. } = self;
        if !matches!(mode, Mode::Train | Mode::Infer) {
            let backend = self.backend();
            return Err(BackendError::usage(format!("{backend} trials cannot {mode}; use the mode train or infer")));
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
            (backend @ (Backend::Candle | Backend::Burn), Model::TorchScript(path)) => Err(BackendError::usage(
                format!("{} is a PyTorch file, which {backend} cannot run; use the tch backend", path.display()),
            )),
            #[allow(unreachable_patterns, reason = "a build may have every backend")]
            (missing, _) => Err(missing.not_built_in()),
        }
    }
}

/// Starts workers for any [`Workload`], as copies of this program.
#[derive(Clone, Debug)]
pub struct Launcher(Worker);

impl Launcher {
    /// Call it at the top of `main`, like [`isolate`]: in a worker it never returns.
    pub fn register() -> Self {
        Self(isolate(WORKER_NAME, load_sent_job))
    }

    /// [`register`](Self::register) for the top of a `#[test]` function.
    pub fn register_in_test() -> Self {
        Self(isolate_in_test(WORKER_NAME, load_sent_job))
    }

    /// A worker for `workload`, under `budget`. It starts when a search first needs it.
    pub fn worker(&self, workload: &Workload, budget: Budget) -> Result<Worker, BackendError> {
        let job = serde_json::to_string(&workload.0).map_err(BackendError::usage)?;
        let device = match workload.0.settings.device() {
            // Known now, the budget holds for the host while the weights load too.
            Device::Auto if !workload.backend().is_built_for_a_gpu() => Device::Cpu,
            device => device,
        };
        Ok(self.0.clone().with_env(WORKLOAD_VARIABLE, job).with_budget(budget.with_device(device)))
    }
}

fn load_sent_job() -> Result<Box<dyn TrialBackend>, BackendError> {
    let job = std::env::var(WORKLOAD_VARIABLE).map_err(BackendError::workload)?;
    serde_json::from_str::<Job>(&job).map_err(BackendError::workload)?.load()
}
