//! Models that this library builds itself, from a description that can be sent to a worker.

use batchfit_backend::{BackendError, Mode, Signature, StepSettings, TrialBackend};
use batchfit_model::ModelConfig;
use batchfit_runner::{Budget, Worker, isolate, isolate_in_test};
use serde::{Deserialize, Serialize};

use crate::Backend;

const WORKER_NAME: &str = "batchfit-workload";
const WORKLOAD_VARIABLE: &str = "BATCHFIT_WORKLOAD";

/// A model with random weights, and the step to run on it.
#[derive(Clone, Debug)]
#[must_use]
pub struct Workload(Job);

/// Kept apart from [`Workload`], so that what is sent to a worker is not a format to keep.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Job {
    config: ModelConfig,
    backend: Option<Backend>,
    settings: StepSettings,
    mode: Mode,
}

impl Workload {
    /// Training the model that `config` describes, with the first backend that is built in.
    pub fn new(config: ModelConfig) -> Self {
        Self(Job { config, backend: None, settings: StepSettings::new(), mode: Mode::Train })
    }

    /// Sets the framework.
    pub fn with_backend(self, backend: Backend) -> Self {
        Self(Job { backend: Some(backend), ..self.0 })
    }

    /// Sets the device, the precision and the optimizer.
    pub fn with_settings(self, settings: StepSettings) -> Self {
        Self(Job { settings, ..self.0 })
    }

    /// Sets what the model is built for. Give the search the same mode.
    pub fn with_mode(self, mode: Mode) -> Self {
        Self(Job { mode, ..self.0 })
    }

    /// The inputs that the model takes, if they are known without loading it.
    pub fn signature(&self) -> Option<Signature> {
        self.0.config.signature().ok()
    }
}

impl Job {
    fn backend(&self) -> Backend {
        self.backend.or_else(|| Backend::built_in().next()).unwrap_or(Backend::Candle)
    }

    fn load(&self) -> Result<Box<dyn TrialBackend>, BackendError> {
        match self.backend() {
            #[cfg(feature = "candle")]
            Backend::Candle => {
                Ok(Box::new(crate::candle::CandleBackend::from_config(&self.config, &self.settings, self.mode)?))
            }
            missing => Err(missing.not_built_in()),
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
        let budget = budget.with_device(workload.0.settings.device());
        Ok(self.0.clone().with_env(WORKLOAD_VARIABLE, job).with_budget(budget))
    }
}

fn load_sent_job() -> Result<Box<dyn TrialBackend>, BackendError> {
    let job = std::env::var(WORKLOAD_VARIABLE).map_err(BackendError::workload)?;
    serde_json::from_str::<Job>(&job).map_err(BackendError::workload)?.load()
}
