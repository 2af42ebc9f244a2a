//! What a process's resident pages are: its own, shared with others, or a file's. Only Linux tells.
//!
//! The kernel walks every page to answer, so nothing here is quick enough to poll.

use std::collections::HashMap;

use crate::platform::proc_file;
use crate::process::{field_bytes, read_proc};

/// One process's share of the pages that no file backs. These figures add up over forked processes.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[non_exhaustive]
pub struct Shares {
    /// All such pages, each divided among its users.
    pub total_bytes: u64,
    /// The part of that which is shared memory.
    pub shared_memory_bytes: u64,
}

impl Shares {
    /// Reads the process `pid`.
    pub fn read(pid: u32) -> Option<Self> {
        let rollup = read_proc(&proc_file(pid, "smaps_rollup")?)?;
        let part = |label| field_bytes(&rollup, label).unwrap_or(0);
        let total_bytes = field_bytes(&rollup, "Pss:")?.saturating_sub(part("Pss_File:"));
        Some(Self { total_bytes, shared_memory_bytes: part("Pss_Shmem:") })
    }
}

/// What the process `pid` has resident of programs, libraries and devices. Its other pages of files are data that the
/// system drops when memory is short; dropping code that runs in every step would stall it.
pub fn code_bytes(pid: u32) -> Option<u64> {
    read_proc(&proc_file(pid, "smaps")?).map(|smaps| code_in(&smaps))
}

/// The maker of a GPU that NVML does not see, if the process `pid` has loaded the library that computes on it.
pub fn other_vendors_gpu(pid: u32) -> Option<&'static str> {
    const LIBRARIES: [(&str, &str); 2] = [("/libamdhip64", "AMD"), ("/libze_intel_gpu", "Intel")];
    let maps = read_proc(&proc_file(pid, "maps")?)?;
    LIBRARIES.into_iter().find_map(|(library, maker)| maps.contains(library).then_some(maker))
}

/// Has the kernel forget which pages of files the process `pid` has read, and says whether that worked.
pub fn forget_file_reads(pid: u32) -> bool {
    const FILE_PAGES: &str = "3";
    proc_file(pid, "clear_refs").is_some_and(|path| std::fs::write(path, FILE_PAGES).is_ok())
}

/// What the process `pid` has read of mapped weights since [`forget_file_reads`]. A model that computes straight from
/// the mapping needs those pages in every step, and one that has copied them reads none.
pub fn weights_read_bytes(pid: u32) -> Option<u64> {
    read_proc(&proc_file(pid, "smaps")?).map(|smaps| weights_read_in(&smaps))
}

#[derive(Default)]
struct MappedFile {
    resident_bytes: u64,
    read_bytes: u64,
    /// Pages that were written to in a private mapping are the process's own.
    written_bytes: u64,
    must_stay: bool,
}

fn code_in(smaps: &str) -> u64 {
    let code = files_in(smaps).into_values().filter(|file| file.must_stay);
    code.map(|file| file.resident_bytes.saturating_sub(file.written_bytes)).sum()
}

fn weights_read_in(smaps: &str) -> u64 {
    let weights = files_in(smaps).into_iter().filter(|(path, _)| holds_weights(path));
    weights.map(|(_, file)| file.read_bytes.saturating_sub(file.written_bytes)).sum()
}

/// The hub's cache keeps each file under its hash, in `blobs`, and a mapping shows that name.
fn holds_weights(path: &str) -> bool {
    let path = path.to_ascii_lowercase();
    path.ends_with(".safetensors")
        || path.ends_with(".gguf")
        || (path.contains("/models--") && path.contains("/blobs/"))
}

fn files_in(smaps: &str) -> HashMap<&str, MappedFile> {
    let mut files: HashMap<&str, MappedFile> = HashMap::new();
    let mut current = None;
    for line in smaps.lines() {
        let mut words = line.split_ascii_whitespace();
        // A mapping's heading starts with its addresses, and each of its figures with a label.
        if words.next().is_some_and(|first| !first.ends_with(':')) {
            current = line.find('/').map(|start| &line[start..]).filter(|path| !is_shared_memory(path));
            if let Some(path) = current {
                let is_executable = words.next().is_some_and(|rights| rights.contains('x'));
                files.entry(path).or_default().must_stay |= is_executable || path.starts_with("/dev/");
            }
        } else if let Some(file) = current.and_then(|path| files.get_mut(path)) {
            let figure = |label| field_bytes(line, label).unwrap_or(0);
            file.resident_bytes += figure("Rss:");
            file.read_bytes += figure("Referenced:");
            file.written_bytes += figure("Anonymous:");
        }
    }
    files
}

/// It has a path too, and is counted apart.
fn is_shared_memory(path: &str) -> bool {
    ["/dev/shm/", "/dev/zero", "/memfd:", "/SYSV"].iter().any(|start| path.starts_with(start))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn libraries_and_devices_stay_and_data_files_do_not() {
        let mapping = |rights: &str, path: &str, resident: u64, written: u64| {
            format!("7f00-7fff {rights} 00000000 fe:00 12   {path}\nRss: {resident} kB\nAnonymous: {written} kB\n")
        };
        let smaps = [
            mapping("rw-p", "/lib/libtorch.so", 500, 100),
            mapping("r-xp", "/lib/libtorch.so", 900, 0),
            mapping("r--s", "/data/train set.arrow", 3000, 0),
            mapping("rw-p", "/models/weights.safetensors", 700, 200),
            mapping("rw-s", "/dev/shm/torch_1 (deleted)", 800, 0),
            mapping("rw-s", "/dev/nvidiactl", 64, 0),
            mapping("rw-p", "[heap]", 4000, 4000),
        ];
        assert_eq!(code_in(&smaps.concat()), (400 + 900 + 64) * 1024);
    }
}
