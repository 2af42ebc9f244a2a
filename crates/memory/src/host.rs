//! How much host memory a new process could use.

use std::fmt;
use std::path::Path;

use sysinfo::{MemoryRefreshKind, RefreshKind, System};

use crate::cgroup::{self, Allowance};
use crate::platform;

/// The host memory that a new child of this process could use.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct HostMemory {
    /// Installed memory, or the lowest cgroup limit if that is less.
    pub total_bytes: u64,
    /// What can be had now without swapping or meeting a limit. Caches that the kernel can drop count as available.
    pub available_bytes: u64,
    /// What sets `available_bytes`.
    pub bound_by: HostBound,
}

/// What bounds the available host memory.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum HostBound {
    /// The machine's own memory.
    System,
    /// The limit of a control group, as containers and job schedulers set.
    Cgroup,
    /// `RLIMIT_AS` or `RLIMIT_DATA`, as `ulimit` sets.
    Rlimit,
}

impl fmt::Display for HostBound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::System => "system memory",
            Self::Cgroup => "cgroup limit",
            Self::Rlimit => "process limit (ulimit)",
        })
    }
}

impl HostMemory {
    /// Takes the least of what the system, every enclosing cgroup and the resource limits allow.
    ///
    /// A limit that cannot be read is taken to be absent. Both figures are zero on a system that does not report
    /// its memory.
    pub fn read() -> Self {
        let system =
            System::new_with_specifics(RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram()))
                .map_or(Allowance { total: 0, available: 0 }, |system| Allowance {
                    total: system.total_memory(),
                    available: system.available_memory(),
                });
        let cgroup = if platform::IS_LINUX { cgroup::allowance(Path::new("/")) } else { None };
        Self::tightest(system, cgroup, platform::memory_rlimit())
    }

    fn tightest(system: Allowance, cgroup: Option<Allowance>, rlimit: Option<u64>) -> Self {
        let total_bytes = cgroup.map_or(system.total, |cgroup| cgroup.total.min(system.total));
        let mut memory = Self { total_bytes, available_bytes: system.available, bound_by: HostBound::System };
        // Resource limits apply to each process alone, so a child has the whole of one.
        for (bytes, bound) in [(cgroup.map(|cgroup| cgroup.available), HostBound::Cgroup), (rlimit, HostBound::Rlimit)]
        {
            if let Some(bytes) = bytes.filter(|&bytes| bytes < memory.available_bytes) {
                (memory.available_bytes, memory.bound_by) = (bytes, bound);
            }
        }
        memory
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_source_is_named() {
        let read = |cgroup: Option<(u64, u64)>, rlimit| {
            let cgroup = cgroup.map(|(total, available)| Allowance { total, available });
            let memory = HostMemory::tightest(Allowance { total: 100, available: 60 }, cgroup, rlimit);
            (memory.total_bytes, memory.available_bytes, memory.bound_by)
        };
        assert_eq!(read(None, None), (100, 60, HostBound::System));
        assert_eq!(read(Some((200, 190)), Some(70)), (100, 60, HostBound::System));
        assert_eq!(read(Some((80, 70)), None), (80, 60, HostBound::System));
        assert_eq!(read(Some((50, 40)), Some(45)), (50, 40, HostBound::Cgroup));
        assert_eq!(read(Some((50, 40)), Some(30)), (50, 30, HostBound::Rlimit));
    }
}
