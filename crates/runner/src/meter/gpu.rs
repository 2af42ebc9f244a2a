//! Samples what a trial's processes hold of each GPU.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use batchfit_backend::{Deadlines, Failure, Outcome};
use batchfit_memory::{Gpu, GpuUsage};
use bytesize::ByteSize;

const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);
const LONGEST_INTERVAL: Duration = Duration::from_millis(250);
/// What is not free by then belongs to someone else, or will not come back.
const RELEASE_PATIENCE: Duration = Duration::from_secs(15);

/// How much of one GPU a process may hold, and under which name it is reported.
#[derive(Clone, Debug)]
pub(crate) struct GpuLimit {
    pub index: usize,
    pub pool: String,
    pub capacity_bytes: u64,
}

#[derive(Debug)]
struct Watched {
    index: usize,
    usage: GpuUsage,
    limit: Option<GpuLimit>,
    now_bytes: u64,
    peak_bytes: u64,
    touched: bool,
}

#[derive(Debug)]
pub(crate) struct GpuMeter {
    watched: Vec<Watched>,
    next_sample: Instant,
    deadlines: Deadlines,
}

impl GpuMeter {
    pub(crate) fn new(gpus: &[Gpu], deadlines: &Deadlines) -> Self {
        let watch = |gpu: &Gpu| {
            let usage = GpuUsage::begin(gpu)?;
            Some(Watched { index: gpu.index, usage, limit: None, now_bytes: 0, peak_bytes: 0, touched: false })
        };
        let watched = gpus.iter().filter_map(watch).collect();
        Self { watched, next_sample: Instant::now(), deadlines: deadlines.clone() }
    }

    /// Stops watching the GPUs that have no limit.
    pub(crate) fn hold_to(&mut self, limits: &[GpuLimit]) {
        self.watched.retain_mut(|gpu| {
            gpu.limit = limits.iter().find(|limit| limit.index == gpu.index).cloned();
            gpu.limit.is_some()
        });
    }

    /// Starts a new trial in processes that are already running.
    pub(crate) fn restart(&mut self) {
        self.watched.iter_mut().for_each(|gpu| gpu.peak_bytes = 0);
    }

    pub(crate) fn sample_if_due(&mut self, pids: &BTreeSet<u32>) {
        if Instant::now() >= self.next_sample {
            self.sample(pids);
        }
    }

    pub(crate) fn sample(&mut self, pids: &BTreeSet<u32>) {
        let began = Instant::now();
        for gpu in &mut self.watched {
            gpu.now_bytes = gpu.usage.read(pids).unwrap_or(0);
            gpu.peak_bytes = gpu.peak_bytes.max(gpu.now_bytes);
            gpu.touched |= gpu.now_bytes > 0;
        }
        // The host's watchdog waits while the driver is asked, so a slow driver is asked less often.
        self.next_sample = Instant::now() + (began.elapsed() * 5).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL);
    }

    /// The index of each GPU that the processes have used, with what they held of it at the last sample.
    pub(crate) fn touched(&self) -> impl Iterator<Item = (usize, u64)> {
        self.watched.iter().filter(|gpu| gpu.touched).map(|gpu| (gpu.index, gpu.now_bytes))
    }

    pub(crate) fn add_peaks(&self, outcome: Outcome) -> Outcome {
        self.peaks().fold(outcome, |outcome, (limit, peak)| outcome.with_peak(&limit.pool, peak))
    }

    pub(crate) fn over_budget(&self) -> Option<Failure> {
        let (limit, _) = self.peaks().find(|&(limit, peak)| peak > limit.capacity_bytes)?;
        Some(Failure::new(format!("{} went over the budget of {}", limit.pool, ByteSize(limit.capacity_bytes))))
    }

    /// Waits until the memory of the dead processes `pids` is free, or the next trial would fail for want of it.
    pub(crate) fn await_release(&mut self, pids: &BTreeSet<u32>) {
        self.sample(pids);
        let began = Instant::now();
        for gpu in self.watched.iter_mut().filter(|gpu| gpu.touched) {
            while began.elapsed() < RELEASE_PATIENCE && !self.deadlines.cancelled() && gpu.usage.is_held() {
                std::thread::sleep(SHORTEST_INTERVAL);
            }
        }
    }

    fn peaks(&self) -> impl Iterator<Item = (&GpuLimit, u64)> {
        self.watched
            .iter()
            .filter(|gpu| gpu.peak_bytes > 0)
            .filter_map(|gpu| Some((gpu.limit.as_ref()?, gpu.peak_bytes)))
    }
}
