//! Samples what a trial's processes hold of each GPU.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use batchfit_backend::{Deadlines, Failure, Outcome};
use batchfit_memory::{Gpu, GpuUsage, HostMemory};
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
    /// The most that its use has risen, whoever the cause was.
    most_rise_bytes: u64,
    is_unified: bool,
}

#[derive(Debug)]
pub(crate) struct GpuMeter {
    watched: Vec<Watched>,
    next_sample: Instant,
    deadlines: Deadlines,
    /// Where a GPU has the host's memory: what was available of that before the processes started.
    first_available_bytes: Option<u64>,
    host_fall_bytes: u64,
}

impl GpuMeter {
    pub(crate) fn new(gpus: &[Gpu], deadlines: &Deadlines) -> Self {
        let watch = |gpu: &Gpu| {
            let usage = GpuUsage::begin(gpu)?;
            let (now_bytes, peak_bytes, most_rise_bytes, touched) = Default::default();
            let Gpu { index, is_unified, .. } = *gpu;
            Some(Watched { index, usage, limit: None, now_bytes, peak_bytes, touched, most_rise_bytes, is_unified })
        };
        let watched = gpus.iter().filter_map(watch).collect();
        let first_available_bytes = gpus.iter().any(|gpu| gpu.is_unified).then(|| HostMemory::read().available_bytes);
        let (next_sample, deadlines) = (Instant::now(), deadlines.clone());
        Self { watched, next_sample, deadlines, first_available_bytes, host_fall_bytes: 0 }
    }

    /// Stops watching the GPUs that have no limit, apart from those that count as the host.
    pub(crate) fn hold_to(&mut self, limits: &[GpuLimit]) {
        self.watched.retain_mut(|gpu| {
            gpu.limit = limits.iter().find(|limit| limit.index == gpu.index).cloned();
            gpu.limit.is_some() || gpu.is_unified
        });
    }

    /// Starts a new trial in processes that are already running.
    pub(crate) fn restart(&mut self) {
        self.watched.iter_mut().for_each(|gpu| (gpu.peak_bytes, gpu.most_rise_bytes) = (0, 0));
        self.next_sample = Instant::now();
    }

    pub(crate) fn sample_if_due(&mut self, pids: &BTreeSet<u32>) {
        if Instant::now() >= self.next_sample {
            self.sample(pids);
        }
    }

    pub(crate) fn sample(&mut self, pids: &BTreeSet<u32>) {
        let began = Instant::now();
        for gpu in &mut self.watched {
            let reading = gpu.usage.read(pids).unwrap_or_default();
            gpu.now_bytes = reading.own_bytes;
            gpu.most_rise_bytes = gpu.most_rise_bytes.max(reading.rise_bytes);
            gpu.peak_bytes = gpu.peak_bytes.max(gpu.now_bytes);
            gpu.touched |= gpu.now_bytes > 0;
        }
        let untold = self.first_available_bytes.filter(|_| self.unified_bytes() == 0);
        self.host_fall_bytes = untold.map_or(0, |first| first.saturating_sub(HostMemory::read().available_bytes));
        // The host's watchdog waits while the driver is asked, so a slow driver is asked less often.
        self.next_sample = Instant::now() + (began.elapsed() * 5).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL);
    }

    /// The index of each GPU that the processes have used, with what they held of it at the last sample.
    pub(crate) fn touched(&self) -> impl Iterator<Item = (usize, u64)> {
        self.watched.iter().filter(|gpu| gpu.touched).map(|gpu| (gpu.index, gpu.now_bytes))
    }

    /// What the processes held of the GPU called `pool` at the last sample, if anything.
    pub(crate) fn held_of(&self, pool: &str) -> Option<u64> {
        let gpu = self.watched.iter().find(|gpu| gpu.limit.as_ref().is_some_and(|limit| limit.pool == pool))?;
        Some(gpu.now_bytes).filter(|&bytes| bytes > 0)
    }

    /// What the processes held at the last sample of GPUs whose memory is the host's.
    pub(crate) fn unified_bytes(&self) -> u64 {
        self.watched.iter().filter(|gpu| gpu.is_unified).map(|gpu| gpu.now_bytes).sum()
    }

    /// What the processes hold of the host and its unified GPUs together. A Jetson's driver does not tell what a process
    /// holds, and so all that the host has lost since the start counts there.
    pub(crate) fn with_resident(&self, resident_bytes: u64) -> u64 {
        (resident_bytes + self.unified_bytes()).max(self.host_fall_bytes)
    }

    /// A trial that held nothing of any GPU may have had a daemon do its work, as under Docker or CUDA's multi-process
    /// service. A neighbour looks the same, but taking one for the other only makes the answer smaller.
    pub(crate) fn judge_strangers(&self, outcome: Outcome) -> Outcome {
        if outcome.measurement().is_none() || self.touched().next().is_some() {
            return outcome;
        }
        let risen = self.watched.iter().filter(|gpu| gpu.most_rise_bytes > 0);
        let rises = risen.filter_map(|gpu| Some((gpu.limit.as_ref()?, gpu.most_rise_bytes)));
        match rises.clone().find(|&(limit, rise)| rise > limit.capacity_bytes) {
            Some((limit, _)) => Outcome::OutOfMemory(Failure::new(format!(
                "a process that the trial did not start took {} over the budget of {}; if the trials use no GPU, give \
                 --device cpu",
                limit.pool,
                ByteSize(limit.capacity_bytes)
            ))),
            None => rises.fold(outcome, |outcome, (limit, rise)| outcome.with_peak(&limit.pool, rise)),
        }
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
