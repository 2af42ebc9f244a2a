//! Follows the resident memory of one process, and tells mapped data files from the rest.

use batchfit_memory::{ProcessMemory, code_bytes};

use crate::pace::Pace;

/// A smaller change in the resident pages of files is not worth finding out which files they are.
const NOTABLE_BYTES: u64 = 1 << 20;
/// Every process maps a few small data files, such as its locale.
const DATA_SET_BYTES: u64 = 8 << 20;

#[derive(Debug)]
pub(super) struct Member {
    pid: u32,
    last: Option<ProcessMemory>,
    /// The resident pages of files at the last look at its mappings, and how much of that was code.
    file_bytes_at_look: u64,
    code_bytes: u64,
    /// The most code that was ever resident.
    most_code_bytes: u64,
    pace: Pace,
}

#[derive(Debug)]
pub(super) struct Reading {
    pub pid: u32,
    /// What no file backs, including all that it shares with other processes.
    pub own_bytes: u64,
    pub shared_memory_bytes: u64,
    /// Programs, libraries and devices. Some systems drop such pages once they are idle, but a run that has just begun
    /// holds them all, so they go on counting.
    pub code_bytes: u64,
    pub maps_data_files: bool,
    /// The most that it held since the last reading, if that was a new record.
    pub spike_bytes: Option<u64>,
}

impl Member {
    pub(super) fn new(pid: u32) -> Self {
        Self { pid, last: None, file_bytes_at_look: 0, code_bytes: 0, most_code_bytes: 0, pace: Pace::eager() }
    }

    /// A trial begins, and the kernel's record of the peak has been reset.
    pub(super) fn restart(&mut self) {
        // A quick trial could be over before the next look, and so miss the code that was loaded since the last.
        self.pace = Pace::eager();
        self.last.iter_mut().for_each(|last| last.peak_bytes = None);
    }

    pub(super) fn read(&mut self) -> Option<Reading> {
        let now = ProcessMemory::read(self.pid)?;
        if now.file_bytes.abs_diff(self.file_bytes_at_look) > NOTABLE_BYTES && self.pace.is_due() {
            self.code_bytes = self.pace.time(|| code_bytes(self.pid)).unwrap_or(self.code_bytes);
            self.file_bytes_at_look = now.file_bytes;
        }
        // Until the next look, further pages of files are taken for data: a trial is never ended over a guess.
        let code_bytes = now.file_bytes.min(self.code_bytes);
        let data_bytes = now.file_bytes - code_bytes;
        self.most_code_bytes = self.most_code_bytes.max(code_bytes);
        let dropped_bytes = self.most_code_bytes - code_bytes;
        let last = self.last.replace(now);
        // The record counts files too, and one that has been unmapped since cannot be taken off it.
        let kept_its_files = last.is_none_or(|last| last.file_bytes <= now.file_bytes + NOTABLE_BYTES);
        let record =
            now.peak_bytes.filter(|_| kept_its_files && now.peak_bytes > last.and_then(|last| last.peak_bytes));
        Some(Reading {
            pid: self.pid,
            own_bytes: now.resident_bytes.saturating_sub(now.file_bytes),
            shared_memory_bytes: now.shared_memory_bytes,
            code_bytes: self.most_code_bytes,
            maps_data_files: data_bytes > DATA_SET_BYTES,
            spike_bytes: record.map(|peak| peak.saturating_sub(data_bytes) + dropped_bytes),
        })
    }
}
