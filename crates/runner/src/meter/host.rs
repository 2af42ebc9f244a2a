//! Measures the memory that a trial's processes hold on the host.
//!
//! That is what the system cannot take back: their own pages, shared memory, and the code that they run. A page that
//! several share counts once, and a mapped data file not at all, unless it holds weights that a worker's steps read.

use std::collections::{BTreeMap, BTreeSet};

use batchfit_backend::{Failure, Outcome, Pool};
use batchfit_memory::{ProcessMemory, Shares, forget_file_reads, reset_peak, weights_read_bytes};
use bytesize::ByteSize;

use super::member::{Member, Reading};
use super::shared::SharedMemory;
use crate::pace::Pace;
use crate::platform::Exit;

#[derive(Debug)]
pub(crate) struct HostMeter {
    pub capacity_bytes: u64,
    pub shared: SharedMemory,
    peak_bytes: u64,
    members: BTreeMap<u32, Member>,
    /// What a sum over the processes counts more than once, such as the pages that a fork shares.
    repeated_bytes: u64,
    /// The shared memory that the processes have mapped, each page once.
    mapped_shared_bytes: u64,
    shares_pace: Pace,
    /// The kernel's own peaks catch spikes between samples, but only while they hold nothing from before the trial.
    kernel_peaks_are_fresh: bool,
    /// The kernel's record of a process that has ended cannot tell such pages from its own.
    maps_data_files: bool,
    /// The processes of which it is known what they have read of mapped files in this trial.
    readers: Vec<u32>,
}

impl HostMeter {
    pub(crate) fn new(capacity_bytes: u64) -> Self {
        Self {
            capacity_bytes,
            shared: SharedMemory::begin(),
            peak_bytes: 0,
            members: BTreeMap::new(),
            repeated_bytes: 0,
            mapped_shared_bytes: 0,
            shares_pace: Pace::leisurely(),
            kernel_peaks_are_fresh: true,
            maps_data_files: false,
            readers: Vec::new(),
        }
    }

    /// Starts a new trial in processes that are already running.
    pub(crate) fn restart(&mut self, pids: &BTreeSet<u32>) {
        self.peak_bytes = 0;
        self.kernel_peaks_are_fresh = pids.iter().all(|&pid| reset_peak(pid) || ProcessMemory::read(pid).is_none());
        self.members.values_mut().for_each(Member::restart);
        self.readers = pids.iter().copied().filter(|&pid| self.maps_data_files && forget_file_reads(pid)).collect();
    }

    /// Takes a reading, and returns what is held now.
    pub(crate) fn sample(&mut self, pids: &BTreeSet<u32>, members_changed: bool) -> u64 {
        self.members.retain(|pid, _| pids.contains(pid));
        let read = |&pid: &u32| self.members.entry(pid).or_insert_with(|| Member::new(pid)).read();
        let readings: Vec<Reading> = pids.iter().filter_map(read).collect();
        self.maps_data_files |= readings.iter().any(|reading| reading.maps_data_files);
        self.shared.sample(pids);

        // The processes of one trial mostly run the same code.
        let code_bytes = readings.iter().map(|reading| reading.code_bytes).max().unwrap_or(0);
        let sum: u64 = readings.iter().map(|reading| reading.own_bytes).sum();
        let held = |meter: &Self| {
            sum.saturating_sub(meter.repeated_bytes) + code_bytes + meter.shared.bytes_beyond(meter.mapped_shared_bytes)
        };
        let is_new_peak =
            |meter: &Self| held(meter) > meter.capacity_bytes.min(meter.peak_bytes + meter.peak_bytes / 32);
        if readings.len() < 2 {
            self.repeated_bytes = 0;
            self.mapped_shared_bytes = readings.iter().map(|reading| reading.shared_memory_bytes).sum();
        } else if members_changed || is_new_peak(self) || self.shares_pace.is_due() {
            // Copying a page on write changes no process's resident size, so shares are also read from time to time.
            self.read_shares(&readings);
            // A process that ends during a reading leaves its share to the others, and so counts twice.
            if is_new_peak(self) {
                self.read_shares(&readings);
            }
        }
        if self.shared.counts_unmapped() && held(self) > self.capacity_bytes {
            self.shared.look(pids);
        }
        let spike = readings.iter().filter_map(|reading| reading.spike_bytes).max();
        self.peak_bytes =
            self.peak_bytes.max(held(self)).max(spike.filter(|_| self.kernel_peaks_are_fresh).unwrap_or(0));
        held(self)
    }

    fn read_shares(&mut self, readings: &[Reading]) {
        let share = |reading: &Reading| match Shares::read(reading.pid) {
            Some(shares) => (shares.total_bytes, shares.shared_memory_bytes),
            None if ProcessMemory::read(reading.pid).is_none() => (0, 0),
            None => (reading.own_bytes, reading.shared_memory_bytes),
        };
        let shares: Vec<_> = self.shares_pace.time(|| readings.iter().map(share).collect());
        let sum: u64 = readings.iter().map(|reading| reading.own_bytes).sum();
        self.repeated_bytes = sum.saturating_sub(shares.iter().map(|share| share.0).sum());
        self.mapped_shared_bytes = shares.iter().map(|share| share.1).sum();
    }

    /// Catches a spike between the last sample and the exit. The record is the child's own only where it is above
    /// anything that this process has held.
    pub(crate) fn note_exit(&mut self, exit: Exit) {
        let own_peak = ProcessMemory::read(std::process::id()).and_then(|memory| memory.peak_bytes);
        let is_its_own = |&peak: &u64| !self.maps_data_files && own_peak.is_some_and(|own| peak > own + own / 8);
        self.peak_bytes = self.peak_bytes.max(exit.inherited_peak_bytes.filter(is_its_own).unwrap_or(0));
    }

    pub(crate) fn peak_bytes(&self) -> u64 {
        self.peak_bytes
    }

    /// Adds the peak to a pass, unless the process ended before it could be read.
    pub(crate) fn add_peak(&self, outcome: Outcome) -> Outcome {
        // The processes of one trial mostly read the same weights.
        let weights_bytes = self.readers.iter().filter_map(|&pid| weights_read_bytes(pid)).max().unwrap_or(0);
        if self.peak_bytes > 0 { outcome.with_peak(Pool::HOST, self.peak_bytes + weights_bytes) } else { outcome }
    }

    pub(crate) fn over_budget(&self) -> Option<Failure> {
        let budget = ByteSize(self.capacity_bytes);
        (self.peak_bytes > self.capacity_bytes)
            .then(|| Failure::new(format!("resident memory went over the budget of {budget}")))
    }
}
