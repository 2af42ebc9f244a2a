//! Everything that differs between operating systems.

#[cfg(unix)]
mod companions;
#[cfg(unix)]
mod unix;
#[cfg(unix)]
pub(crate) use {companions::*, unix::*};

// Compiled everywhere, so that it is type-checked on Unix too.
#[cfg_attr(unix, allow(dead_code))]
mod portable;
#[cfg(not(unix))]
pub(crate) use portable::*;

/// How a process ended.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Exit {
    pub code: Option<i32>,
    pub signal: Option<Signal>,
    /// The kernel's record of its largest resident size, which also counts what its parent held when it started.
    pub inherited_peak_bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Signal {
    pub number: i32,
    pub name: Option<&'static str>,
}

/// Which file something is, and how much is really stored of it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FileUse {
    pub inode: u64,
    pub bytes: u64,
}
