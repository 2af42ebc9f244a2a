//! How much host memory a running process uses.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use sysinfo::{Pid, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System};

use crate::mappings::code_bytes;
use crate::platform::proc_file;

/// The resident memory of one process, without its children.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct ProcessMemory {
    /// What is resident now, shared pages included.
    pub resident_bytes: u64,
    /// The part of that which is pages of files. Only Linux tells.
    pub file_bytes: u64,
    /// The part of that which is shared memory. Only Linux tells.
    pub shared_memory_bytes: u64,
    /// The most that was resident since the process began or [`reset_peak`] was called. Only Linux tells.
    pub peak_bytes: Option<u64>,
}

impl ProcessMemory {
    /// Reads the process `pid`, cheaply enough to poll. `None` means that it has ended or never existed.
    pub fn read(pid: u32) -> Option<Self> {
        let Some(path) = proc_file(pid, "status") else { return Self::read_portably(pid) };
        let status = read_proc(&path)?;
        Some(Self {
            resident_bytes: field_bytes(&status, "VmRSS:")?,
            file_bytes: field_bytes(&status, "RssFile:").unwrap_or(0),
            shared_memory_bytes: field_bytes(&status, "RssShmem:").unwrap_or(0),
            peak_bytes: field_bytes(&status, "VmHWM:"),
        })
    }

    fn read_portably(pid: u32) -> Option<Self> {
        let (pid, mut system) = (Pid::from_u32(pid), System::new().ok()?);
        let memory_only = ProcessRefreshKind::nothing().without_tasks().with_memory();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), true, memory_only);
        let process = system.process(pid).filter(|process| process.status() != ProcessStatus::Zombie)?;
        Some(Self { resident_bytes: process.memory(), file_bytes: 0, shared_memory_bytes: 0, peak_bytes: None })
    }
}

/// Lowers the peak of the process `pid` to what is resident now, and says whether that worked. Only Linux can.
pub fn reset_peak(pid: u32) -> bool {
    const RESET_PEAK: &str = "5";
    proc_file(pid, "clear_refs").is_some_and(|path| fs::write(path, RESET_PEAK).is_ok())
}

/// What this process has resident, less the pages of mapped data files. Weights that were copied out of such a file would
/// otherwise count twice. `None` off Linux.
pub fn resident_without_data_files() -> Option<u64> {
    let pid = std::process::id();
    let (code_bytes, memory) = (code_bytes(pid)?, ProcessMemory::read(pid)?);
    Some(memory.resident_bytes.saturating_sub(memory.file_bytes.saturating_sub(code_bytes)))
}

/// The `RLIMIT_DATA` under which this process may grow until about `resident_budget` bytes are resident.
///
/// That limit counts thread stacks and library data that were never touched, so call this once they are mapped.
/// The result is never zero, which Linux reads as no limit. `None` off Linux.
pub fn data_limit_for(resident_budget: u64) -> Option<u64> {
    let data = field_bytes(&read_proc(&proc_file("self", "status")?)?, "VmData:")?;
    Some(data.saturating_add(resident_budget).saturating_sub(resident_without_data_files()?).max(1))
}

pub(crate) fn read_proc(path: &Path) -> Option<String> {
    // These files report no length, and reading from a small buffer upward would take several system calls.
    let mut bytes = Vec::with_capacity(4096);
    File::open(path).ok()?.read_to_end(&mut bytes).ok()?;
    // A process's name need not be UTF-8.
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

pub(crate) fn field_bytes(text: &str, label: &str) -> Option<u64> {
    let value = text.lines().find_map(|line| line.strip_prefix(label))?;
    value.split_whitespace().next()?.parse::<u64>().ok()?.checked_mul(1024)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_portable_reader_sees_this_process_and_no_missing_one() {
        let memory = ProcessMemory::read_portably(std::process::id()).unwrap();
        assert!(memory.resident_bytes > 100_000);
        assert_eq!(memory.peak_bytes, None);
        assert_eq!(ProcessMemory::read_portably(i32::MAX as u32), None);
    }
}
