//! Tells what some processes hold of a GPU from what others do.

use std::collections::BTreeSet;

use super::Gpu;
use super::driver::{Handle, Snapshot};
use crate::ProcessMemory;

/// A GPU's total wanders by this much on its own, and any CUDA context is larger.
const NOISE_BYTES: u64 = 32 << 20;

/// Follows the memory that a group of processes holds on one GPU.
///
/// It goes by process id where the driver's ids are this process's. In a container they may be the host's, and then
/// the processes that came after [`begin`](Self::begin) count. Where the driver lists none, or gives no sizes, the rise
/// of the GPU's total counts.
#[derive(Debug)]
pub struct GpuUsage {
    handle: Handle,
    ledger: Ledger,
    first_bytes: u64,
}

/// One look at a GPU.
#[derive(Clone, Copy, Debug, Default)]
pub struct GpuReading {
    /// What the followed processes hold.
    pub own_bytes: u64,
    /// How much more is in use than at the start, by anyone.
    pub rise_bytes: u64,
}

fn beyond_noise(bytes: u64) -> u64 {
    if bytes > NOISE_BYTES { bytes } else { 0 }
}

impl GpuUsage {
    /// Notes what others hold, so call it before the processes start. `None` if the GPU does not answer.
    pub fn begin(gpu: &Gpu) -> Option<Self> {
        let handle = Handle::open(&gpu.uuid)?;
        let first = handle.snapshot()?;
        Some(Self { ledger: Ledger::new(&first), first_bytes: first.used_bytes, handle })
    }

    /// What the processes `pids`, and those given earlier, hold now. A reading can take milliseconds.
    pub fn read(&mut self, pids: &BTreeSet<u32>) -> Option<GpuReading> {
        let now = self.handle.snapshot()?;
        let own_bytes = self.ledger.ours(&now, pids, |pid| ProcessMemory::read(pid).is_some());
        Some(GpuReading { own_bytes, rise_bytes: beyond_noise(now.used_bytes.saturating_sub(self.first_bytes)) })
    }

    /// Whether the driver has yet to take back their memory, which can be seconds after they have died.
    pub fn is_held(&mut self) -> bool {
        self.handle.snapshot().is_some_and(|now| self.ledger.is_held(&now))
    }
}

#[derive(Debug)]
struct Ledger {
    ours: BTreeSet<u32>,
    others: BTreeSet<u32>,
    /// What was in use at the start, and in no listed process's name.
    unlisted_bytes: u64,
    ids_are_ours: bool,
}

impl Snapshot {
    /// Some sandboxes list every process as 0 or 1.
    fn listed(&self) -> impl Iterator<Item = (u32, Option<u64>)> {
        self.processes.iter().map(|(&pid, &bytes)| (pid, bytes)).filter(|&(pid, _)| pid > 1)
    }

    fn used_apart_from(&self, pids: &BTreeSet<u32>) -> u64 {
        let theirs = self.listed().filter(|(pid, _)| pids.contains(pid)).filter_map(|(_, bytes)| bytes);
        theirs.fold(self.used_bytes, u64::saturating_sub)
    }
}

impl Ledger {
    fn new(start: &Snapshot) -> Self {
        let others = start.listed().map(|(pid, _)| pid).collect();
        Self { ours: BTreeSet::new(), unlisted_bytes: start.used_apart_from(&others), others, ids_are_ours: false }
    }

    fn ours(&mut self, now: &Snapshot, pids: &BTreeSet<u32>, runs_here: impl Fn(u32) -> bool) -> u64 {
        // An id that was listed before ours started is the host's, and equal to one of ours by chance.
        self.ours.extend(pids.difference(&self.others));
        self.ids_are_ours |= now.listed().any(|(pid, _)| self.ours.contains(&pid));
        let is_ours =
            |pid| self.ours.contains(&pid) || !(self.ids_are_ours || self.others.contains(&pid) || runs_here(pid));
        let sum: Option<u64> = now.listed().filter(|&(pid, _)| is_ours(pid)).map(|(_, bytes)| bytes).sum();
        sum.filter(|_| self.ids_are_ours || now.listed().next().is_some()).unwrap_or_else(|| self.rise(now))
    }

    /// A dead process may leave the list before its memory is free, so this goes by the total.
    fn is_held(&mut self, now: &Snapshot) -> bool {
        if self.ids_are_ours {
            self.others.extend(now.listed().map(|(pid, _)| pid).filter(|pid| !self.ours.contains(pid)));
        }
        self.rise(now) > 0
    }

    fn rise(&self, now: &Snapshot) -> u64 {
        beyond_noise(now.used_apart_from(&self.others).saturating_sub(self.unlisted_bytes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OURS: u32 = 50;
    const NEIGHBOUR_HERE: u32 = 60;

    fn snapshot(used_gib: u64, processes: &[(u32, Option<u64>)]) -> Snapshot {
        let processes = processes.iter().map(|&(pid, gib)| (pid, gib.map(|gib| gib << 30))).collect();
        Snapshot { used_bytes: used_gib << 30, processes }
    }

    fn ours_gib(start: &Snapshot, now: &Snapshot) -> u64 {
        Ledger::new(start).ours(now, &[OURS].into(), |pid| pid == NEIGHBOUR_HERE) >> 30
    }

    #[test]
    fn neighbours_that_grow_or_arrive_are_not_ours() {
        let start = snapshot(2, &[(7, Some(2))]);
        assert_eq!(ours_gib(&start, &snapshot(12, &[(7, Some(5)), (OURS, Some(3)), (900, Some(4))])), 3);
        assert_eq!(ours_gib(&start, &snapshot(9, &[(7, Some(5)), (NEIGHBOUR_HERE, Some(4))])), 0);
    }

    #[test]
    fn under_the_hosts_ids_newcomers_are_ours() {
        let start = snapshot(2, &[(OURS, Some(2))]);
        assert_eq!(ours_gib(&start, &snapshot(8, &[(OURS, Some(5)), (900, Some(3))])), 3);
    }

    #[test]
    fn without_ids_or_sizes_the_rise_is_ours() {
        assert_eq!(ours_gib(&snapshot(2, &[]), &snapshot(5, &[])), 3);
        assert_eq!(ours_gib(&snapshot(2, &[(7, None)]), &snapshot(5, &[(7, None), (OURS, None)])), 3);
        assert_eq!(ours_gib(&snapshot(2, &[(1, Some(2))]), &snapshot(5, &[(1, Some(5))])), 3);
        assert_eq!(ours_gib(&snapshot(2, &[]), &snapshot(1, &[])), 0);
    }

    #[test]
    fn memory_is_held_until_the_total_falls() {
        let mut ledger = Ledger::new(&snapshot(2, &[(7, Some(2))]));
        ledger.ours(&snapshot(5, &[(7, Some(2)), (OURS, Some(3))]), &[OURS].into(), |_| false);
        assert!(ledger.is_held(&snapshot(5, &[(7, Some(2))])));
        assert!(!ledger.is_held(&snapshot(9, &[(7, Some(5)), (900, Some(4))])));
    }
}
