//! Measures the resident memory of a trial's processes.

use std::collections::BTreeSet;

use batchfit_backend::{Failure, Outcome, Pool};
use batchfit_memory::{ProcessMemory, proportional_bytes, reset_peak};
use bytesize::ByteSize;

use crate::platform::Exit;

#[derive(Debug)]
pub(crate) struct HostMeter {
    pub capacity_bytes: u64,
    peak_bytes: u64,
    /// What a sum of resident sizes counts more than once: libraries, and pages shared after a fork.
    shared_bytes: u64,
    /// The kernel's own peaks catch spikes between samples, but only while they hold nothing from before the trial.
    kernel_peaks_are_fresh: bool,
}

impl HostMeter {
    pub(crate) fn new(capacity_bytes: u64) -> Self {
        Self { capacity_bytes, peak_bytes: 0, shared_bytes: 0, kernel_peaks_are_fresh: true }
    }

    /// Starts a new trial in processes that are already running.
    pub(crate) fn restart(&mut self, pids: &BTreeSet<u32>) {
        self.peak_bytes = 0;
        self.kernel_peaks_are_fresh = pids.iter().all(|&pid| reset_peak(pid) || ProcessMemory::read(pid).is_none());
    }

    /// Takes a reading, and returns the resident size now.
    pub(crate) fn sample(&mut self, pids: &BTreeSet<u32>, members_changed: bool) -> u64 {
        let read = || pids.iter().filter_map(|&pid| ProcessMemory::read(pid)).collect::<Vec<_>>();
        let sum = |readings: &[ProcessMemory]| readings.iter().map(|reading| reading.resident_bytes).sum::<u64>();
        let readings = read();
        let mut resident = sum(&readings).saturating_sub(self.shared_bytes);
        // Shares are slow to read, so only when they matter: for a new member, or before a new peak is believed.
        let new_peak = resident > self.capacity_bytes.min(self.peak_bytes + self.peak_bytes / 32);
        if readings.len() < 2 {
            (self.shared_bytes, resident) = (0, sum(&readings));
        } else if members_changed || new_peak {
            let share = |&pid: &u32| proportional_bytes(pid).or_else(|| Some(ProcessMemory::read(pid)?.resident_bytes));
            resident = pids.iter().filter_map(share).sum();
            self.shared_bytes = sum(&readings).saturating_sub(resident);
        }
        let kernel_peak = readings.iter().filter_map(|reading| reading.peak_bytes).max();
        self.peak_bytes =
            self.peak_bytes.max(resident).max(kernel_peak.filter(|_| self.kernel_peaks_are_fresh).unwrap_or(0));
        resident
    }

    /// Catches a spike between the last sample and the exit. The record is the child's own only where it is above
    /// anything that this process has held.
    pub(crate) fn note_exit(&mut self, exit: Exit) {
        let own_peak = ProcessMemory::read(std::process::id()).and_then(|memory| memory.peak_bytes);
        let peak = exit.inherited_peak_bytes.filter(|&peak| own_peak.is_some_and(|own| peak > own + own / 8));
        self.peak_bytes = self.peak_bytes.max(peak.unwrap_or(0));
    }

    pub(crate) fn peak_bytes(&self) -> u64 {
        self.peak_bytes
    }

    /// Adds the peak to a pass, unless the process ended before it could be read.
    pub(crate) fn add_peak(&self, outcome: Outcome) -> Outcome {
        if self.peak_bytes > 0 { outcome.with_peak(Pool::HOST, self.peak_bytes) } else { outcome }
    }

    pub(crate) fn over_budget(&self) -> Option<Failure> {
        let budget = ByteSize(self.capacity_bytes);
        (self.peak_bytes > self.capacity_bytes)
            .then(|| Failure::new(format!("resident memory went over the budget of {budget}")))
    }
}
