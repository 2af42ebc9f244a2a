//! What can be done without process groups, signals or rlimits: Windows. The watchdog still enforces the budget.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;
use std::process::{Child, Command};
use std::time::Duration;

use super::{Exit, FileUse};

pub(crate) fn detach(_command: &mut Command) {}

pub(crate) fn has_exited(child: &mut Child) -> bool {
    !matches!(child.try_wait(), Ok(None))
}

pub(crate) fn ask_to_end(_child: &Child) -> bool {
    false
}

pub(crate) fn kill_group(child: &mut Child) {
    let _ = child.kill();
}

pub(crate) fn reap(child: &mut Child) -> Exit {
    Exit { code: child.wait().ok().and_then(|status| status.code()), ..Exit::default() }
}

pub(crate) fn limit_own_data(_bytes: u64) {}

pub(crate) fn forbid_own_core_dump() {}

pub(crate) fn clock_tick() -> Duration {
    Duration::ZERO
}

pub(crate) fn remove_segment(_id: i32) {}

pub(crate) fn file_use(_path: &Path) -> Option<FileUse> {
    None
}

/// Windows keeps links for administrators.
pub(crate) fn link(_target: &Path, _link: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

pub(crate) fn give_all_rights(_path: &Path) -> io::Result<()> {
    Ok(())
}

pub(crate) fn may_write(_path: &Path) -> bool {
    true
}

pub(crate) fn free_bytes(_folder: &Path) -> u64 {
    0
}

/// A worker still ends when its stdin closes, but a command outlives a parent that is killed.
#[derive(Debug)]
pub(crate) struct Guardian;

impl Guardian {
    pub(crate) fn start(_mark: &str) -> Option<Self> {
        None
    }

    pub(crate) fn watch(&mut self, _group: u32, _members: &BTreeSet<u32>) {}

    pub(crate) fn watch_shared_memory(&mut self, _path: &Path) {}
}

#[derive(Debug)]
pub(crate) struct Sweeper;

impl Sweeper {
    pub(crate) fn start(_folder: &Path) -> Option<Self> {
        None
    }
}
