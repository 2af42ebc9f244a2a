//! The memory limits of the control groups that enclose this process.

mod locate;
#[cfg(all(test, unix))]
mod tests;

use std::fs;
use std::path::Path;

use locate::Version;

/// Version 1 writes "no limit" as the largest signed 64-bit number, rounded down to a page.
const NO_LIMIT_FROM: u64 = 1 << 62;

/// A limit and the part of it that is still to be had, in bytes.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) struct Allowance {
    pub(crate) total: u64,
    pub(crate) available: u64,
}

/// The least that any enclosing cgroup allows, reading the file system at `root`.
pub(crate) fn allowance(root: &Path) -> Option<Allowance> {
    locate::levels(root)
        .iter()
        .filter_map(|(version, folder)| level_allowance(*version, folder))
        .reduce(|a, b| Allowance { total: a.total.min(b.total), available: a.available.min(b.available) })
}

fn level_allowance(version: Version, folder: &Path) -> Option<Allowance> {
    let number = |name: &str| read_text(&folder.join(name)).trim().parse::<u64>().ok();
    let stats = read_text(&folder.join("memory.stat"));
    let stat = |name: &str| stats.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok());
    // The file lists leave out tmpfs and locked pages, which the "cache" and "file" totals include.
    let (limits, usage, reclaimable): (_, _, &[&str]) = match version {
        Version::V1 => (
            // The second also covers ancestors that a container cannot see.
            [number("memory.limit_in_bytes"), stat("hierarchical_memory_limit")],
            number("memory.usage_in_bytes"),
            &["total_inactive_file", "total_active_file"],
        ),
        Version::V2 => (
            [number("memory.max"), number("memory.high")],
            number("memory.current"),
            &["inactive_file", "active_file", "slab_reclaimable"],
        ),
    };
    let total = limits.into_iter().flatten().filter(|&limit| limit < NO_LIMIT_FROM).min()?;
    let pinned = reclaimable.iter().filter_map(|name| stat(name)).fold(usage.unwrap_or(0), u64::saturating_sub);
    Some(Allowance { total, available: total.saturating_sub(pinned) })
}

/// A file that is missing or unreadable says nothing.
fn read_text(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}
