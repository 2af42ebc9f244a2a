//! Starts the worker that runs a workload.

use batchfit_backend::{BackendError, Device, TrialBackend};
use batchfit_runner::{Budget, Worker, isolate_with, isolate_with_in_test};
use serde::{Deserialize, Serialize};

use crate::selftest::PlainBallast;
use crate::workload::Job;
use crate::{Backend, Workload};

const WORKER_NAME: &str = "batchfit-workload";

/// What a worker is to load.
#[derive(Serialize, Deserialize)]
enum Order {
    Job(Box<Job>),
    PlainBallast,
}

/// Starts workers for any [`Workload`]: copies of this program, or a Python for PyTorch.
#[derive(Clone, Debug)]
pub struct Launcher(Worker);

impl Launcher {
    /// Call it at the top of `main`, like [`isolate`](crate::isolate): in a worker it never returns.
    pub fn register() -> Self {
        Self(isolate_with(WORKER_NAME, Order::PlainBallast, load))
    }

    /// [`register`](Self::register) for the top of a `#[test]` function.
    pub fn register_in_test() -> Self {
        Self(isolate_with_in_test(WORKER_NAME, Order::PlainBallast, load))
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
            _ => self.0.clone().with_value(&Order::Job(Box::new(job.clone()))),
        };
        Ok(worker.with_budget(budget.with_device(device)))
    }

    /// A worker for the self-test's model that needs no framework.
    pub(crate) fn plain_ballast(&self) -> Worker {
        self.0.clone().with_value(&Order::PlainBallast)
    }
}

fn load(order: Order) -> Result<Box<dyn TrialBackend>, BackendError> {
    match order {
        Order::Job(job) => job.load(),
        Order::PlainBallast => Ok(Box::new(PlainBallast::load())),
    }
}
