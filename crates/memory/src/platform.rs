//! Everything that differs between operating systems.

use std::path::PathBuf;

/// Whether the kernel has Linux's `/proc` and cgroups.
pub(crate) const IS_LINUX: bool = cfg!(any(target_os = "linux", target_os = "android"));

/// A file in a process's `/proc` folder, on systems that have one.
pub(crate) fn proc_file(process: impl std::fmt::Display, name: &str) -> Option<PathBuf> {
    IS_LINUX.then(|| format!("/proc/{process}/{name}").into())
}

/// The lower of the soft limits on address space and on data, which a child inherits.
#[cfg(any(target_os = "linux", target_os = "android", target_os = "macos"))]
pub(crate) fn memory_rlimit() -> Option<u64> {
    use rustix::process::{Resource, getrlimit};
    [Resource::As, Resource::Data].into_iter().filter_map(|resource| getrlimit(resource).current).min()
}

#[cfg(not(any(target_os = "linux", target_os = "android", target_os = "macos")))]
pub(crate) fn memory_rlimit() -> Option<u64> {
    None
}
