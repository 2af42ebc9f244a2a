//! Measures a trial's processes, on the host and on GPUs, and says when they break the budget.

mod gpu;
mod host;
mod member;
mod shared;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use batchfit_backend::{Failure, Outcome, Peak, Pool};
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
    /// The workload's own pools that lie in the host's memory, and so count towards its limit.
    pub unified_pools: Vec<Pool>,
    /// Whether what other processes take of a GPU counts, where the trial's own take none.
    pub counts_strangers: bool,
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
    unified_pools: Vec<Pool>,
    /// The most that was resident and held of unified GPUs together.
    unified_peak_bytes: u64,
    counts_strangers: bool,
    /// The process caps its own allocator on GPUs, so it can go over only by what its context grows. It is then judged
    /// when the trial is over, and stays warm.
    pub caps_itself: bool,
}

impl Meter {
    /// Made before the process starts, so that it knows what others hold of the GPUs.
    pub(crate) fn new(host_bytes: u64, gpus: GpuMeter) -> Self {
        let (without_gpu, unified_pools, unified_peak_bytes, counts_strangers, caps_itself) = Default::default();
        let host = HostMeter::new(host_bytes);
        Self { host, gpus, without_gpu, unified_pools, unified_peak_bytes, counts_strangers, caps_itself }
    }

    pub(crate) fn hold_to(&mut self, limits: Limits) {
        self.host.capacity_bytes = limits.host_bytes;
        self.gpus.hold_to(&limits.gpus);
        self.without_gpu = limits.without_gpu;
        self.unified_pools = limits.unified_pools;
        self.counts_strangers = limits.counts_strangers;
    }

    /// Takes a reading, and returns what is held of the host now.
    pub(crate) fn sample(&mut self, pids: &BTreeSet<u32>, members_changed: bool) -> u64 {
        self.gpus.sample_if_due(pids);
        let resident_bytes = self.host.sample(pids, members_changed);
        let held_bytes = self.gpus.with_resident(resident_bytes);
        self.unified_peak_bytes = self.unified_peak_bytes.max(if held_bytes > resident_bytes { held_bytes } else { 0 });
        held_bytes
    }

    /// Starts a new trial in processes that are already running.
    pub(crate) fn restart(&mut self, pids: &BTreeSet<u32>) {
        self.host.restart(pids);
        self.gpus.restart();
        self.unified_peak_bytes = 0;
    }

    /// What the workload says that it holds in the host's memory, beyond what the driver shows.
    pub(crate) fn unseen_unified_bytes(&self) -> u64 {
        let declared: u64 = self.unified_pools.iter().filter_map(|pool| pool.loaded_bytes).sum();
        declared.saturating_sub(self.gpus.unified_bytes())
    }

    pub(crate) fn over_budget(&self) -> Option<Failure> {
        // A model may pass through the host on its way to a GPU, so it is ended early only once it is known to stay.
        let stays = self.on_host_alone().filter(|limit| limit.history.passed_on_host.load(Relaxed));
        let on_host = self.host.over_budget().or_else(|| self.over_unified(self.unified_peak_bytes));
        on_host.or_else(|| self.gpus.over_budget().filter(|_| !self.caps_itself)).or_else(|| self.over(stays?))
    }

    /// The peak on the host and what is held of the GPUs, together. It rises while a program loads.
    pub(crate) fn total_bytes(&self) -> u64 {
        self.host.peak_bytes() + self.gpus.touched().map(|(_, bytes)| bytes).sum::<u64>()
    }

    /// Adds the peaks to a pass.
    pub(crate) fn conclude(&self, outcome: Outcome) -> Outcome {
        if let Some(failure) = self.gpus.over_budget().filter(|_| outcome.measurement().is_some()) {
            return Outcome::OutOfMemory(failure);
        }
        let outcome = self.gpus.add_peaks(self.fold_unified(self.host.add_peak(outcome)));
        let outcome = if self.counts_strangers { self.gpus.judge_strangers(outcome) } else { outcome };
        let Some(limit) = self.on_host_alone().filter(|_| outcome.measurement().is_some()) else { return outcome };
        if let Some(failure) = self.over(limit) {
            return Outcome::OutOfMemory(failure);
        }
        limit.history.passed_on_host.store(true, Relaxed);
        outcome.with_peak(CPU_POOL, self.host.peak_bytes())
    }

    /// Moves the peaks of unified pools into the host's.
    fn fold_unified(&self, outcome: Outcome) -> Outcome {
        let Outcome::Fits(mut pass) = outcome else { return outcome };
        let is_unified = |peak: &mut Peak| self.unified_pools.iter().any(|pool| pool.name == peak.pool);
        let declared: u64 = pass.memory.extract_if(.., is_unified).map(|peak| peak.peak_bytes).sum();
        let peak_bytes = self.unified_peak_bytes.max(if declared > 0 { self.host.peak_bytes() + declared } else { 0 });
        match self.over_unified(peak_bytes) {
            Some(failure) => Outcome::OutOfMemory(failure),
            None if peak_bytes > 0 => Outcome::Fits(pass.with_peak(Pool::HOST, peak_bytes)),
            None => Outcome::Fits(pass),
        }
    }

    fn over_unified(&self, peak_bytes: u64) -> Option<Failure> {
        let budget = ByteSize(self.host.capacity_bytes);
        (peak_bytes > budget.0)
            .then(|| Failure::new(format!("the host and its GPU together went over the budget of {budget}")))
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
