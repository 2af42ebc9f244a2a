//! Starts the worker that runs a workload.

use batchfit_backend::{BackendError, Device, TrialBackend};
use batchfit_runner::{Budget, Worker, isolate, isolate_in_test};

use crate::selftest::PlainBallast;
use crate::workload::Job;
use crate::{Backend, Workload};

const WORKER_NAME: &str = "batchfit-workload";
const WORKLOAD_VARIABLE: &str = "BATCHFIT_WORKLOAD";
const PLAIN_BALLAST: &str = "plain ballast";

/// Starts workers for any [`Workload`]: copies of this program, or a Python for PyTorch.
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
        let (job, backend) = (&workload.0, workload.backend());
        job.check()?;
        let device = match job.device {
            // Settling on the CPU here, and not once the worker says so, makes the budget hold while the weights load.
            Device::Auto if !backend.is_built_for_a_gpu() => Device::Cpu,
            device => device,
        };
        let worker = match backend {
            Backend::PyTorch => job.pytorch_worker(),
            _ => self.0.clone().with_env(WORKLOAD_VARIABLE, serde_json::to_string(job).map_err(BackendError::usage)?),
        };
        Ok(worker.with_budget(budget.with_device(device)))
    }

    /// A worker for the self-test's model that needs no framework.
    pub(crate) fn plain_ballast(&self) -> Worker {
        self.0.clone().with_env(WORKLOAD_VARIABLE, PLAIN_BALLAST)
    }
}

fn load_sent_job() -> Result<Box<dyn TrialBackend>, BackendError> {
    let job = std::env::var(WORKLOAD_VARIABLE).map_err(BackendError::workload)?;
    if job == PLAIN_BALLAST {
        return Ok(Box::new(PlainBallast::load()));
    }
    serde_json::from_str::<Job>(&job).map_err(BackendError::workload)?.load()
}
