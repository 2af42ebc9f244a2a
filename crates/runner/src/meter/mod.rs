//! Measures a trial's processes, on the host and on GPUs, and says when they break the budget.

mod gpu;
mod host;
mod member;
mod shared;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use batchfit_backend::{Failure, Outcome};
use bytesize::ByteSize;

pub(crate) use gpu::{GpuLimit, GpuMeter};
pub(crate) use host::HostMeter;

/// The pool of a workload that could have used a GPU, and runs on the host instead.
pub(crate) const CPU_POOL: &str = "cpu";

/// What a process is held to.
#[derive(Clone, Debug)]
pub(crate) struct Limits {
    pub host_bytes: u64,
    pub gpus: Vec<GpuLimit>,
    pub without_gpu: Option<WithoutGpu>,
}

/// A lower limit on the host, for as long as no trial of the search has touched a GPU.
#[derive(Clone, Debug)]
pub(crate) struct WithoutGpu {
    pub capacity_bytes: u64,
    pub history: Arc<History>,
}

/// Where the trials of a search have run so far.
#[derive(Debug, Default)]
pub(crate) struct History {
    touched_a_gpu: AtomicBool,
    passed_on_host: AtomicBool,
}

#[derive(Debug)]
pub(crate) struct Meter {
    pub host: HostMeter,
    pub gpus: GpuMeter,
    without_gpu: Option<WithoutGpu>,
}

impl Meter {
    /// Made before the process starts, so that it knows what others hold of the GPUs.
    pub(crate) fn new(host_bytes: u64, gpus: GpuMeter) -> Self {
        Self { host: HostMeter::new(host_bytes), gpus, without_gpu: None }
    }

    pub(crate) fn hold_to(&mut self, limits: Limits) {
        self.host.capacity_bytes = limits.host_bytes;
        self.gpus.hold_to(&limits.gpus);
        self.without_gpu = limits.without_gpu;
    }

    pub(crate) fn over_budget(&self) -> Option<Failure> {
        // A model may pass through the host on its way to a GPU, so it is ended early only once it is known to stay.
        let stays = self.on_host_alone().filter(|limit| limit.history.passed_on_host.load(Relaxed));
        self.host.over_budget().or_else(|| self.gpus.over_budget()).or_else(|| self.over(stays?))
    }

    /// The peak on the host and what is held of the GPUs, together. It rises while a program loads.
    pub(crate) fn total_bytes(&self) -> u64 {
        self.host.peak_bytes() + self.gpus.touched().map(|(_, bytes)| bytes).sum::<u64>()
    }

    /// Adds the peaks to a pass.
    pub(crate) fn conclude(&self, outcome: Outcome) -> Outcome {
        let outcome = self.gpus.add_peaks(self.host.add_peak(outcome));
        let Some(limit) = self.on_host_alone().filter(|_| outcome.measurement().is_some()) else { return outcome };
        if let Some(failure) = self.over(limit) {
            return Outcome::OutOfMemory(failure);
        }
        limit.history.passed_on_host.store(true, Relaxed);
        outcome.with_peak(CPU_POOL, self.host.peak_bytes())
    }

    fn on_host_alone(&self) -> Option<&WithoutGpu> {
        let touched = self.gpus.touched().next().is_some();
        self.without_gpu.as_ref().filter(|limit| !(limit.history.touched_a_gpu.fetch_or(touched, Relaxed) || touched))
    }

    fn over(&self, limit: &WithoutGpu) -> Option<Failure> {
        (self.host.peak_bytes() > limit.capacity_bytes).then(|| {
            let budget = ByteSize(limit.capacity_bytes);
            Failure::new(format!("no GPU was used, and resident memory went over the budget of {budget}"))
        })
    }
}
