//! Linux and macOS.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, ExitStatus};
use std::time::Duration;
use std::{fs, io};

use rustix::process::{self, Pid, Resource, Rlimit, WaitId, WaitIdOptions};

use super::{Exit, FileUse, Signal};

/// Gives the child a process group of its own, which Ctrl-C does not reach and which can be ended as one.
pub(crate) fn detach(command: &mut Command) {
    command.process_group(0);
}

/// Leaves the child unreaped, so that its id cannot be reused before its group is killed.
pub(crate) fn has_exited(child: &mut Child) -> bool {
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    !matches!(process::waitid(WaitId::Pid(Pid::from_child(child)), options), Ok(None) | Err(rustix::io::Errno::INTR))
}

/// Lets a launcher such as `srun` end what it started on other machines.
pub(crate) fn ask_to_end(child: &Child) -> bool {
    process::kill_process_group(Pid::from_child(child), process::Signal::TERM).is_ok()
}

pub(crate) fn kill_group(child: &mut Child) {
    let _ = process::kill_process_group(Pid::from_child(child), process::Signal::KILL);
    let _ = child.kill();
}

#[allow(unsafe_code)]
pub(crate) fn reap(child: &mut Child) -> Exit {
    let mut status = 0;
    // SAFETY: `rusage` is plain integers, for which zeroes are valid.
    let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
    // SAFETY: both pointers are to live locals. Neither std nor rustix offers `wait4`, the only source of the peak of
    // a process that has ended.
    while unsafe { libc::wait4(child.id().cast_signed(), &mut status, 0, &mut usage) } < 0 {
        if io::Error::last_os_error().kind() != io::ErrorKind::Interrupted {
            return Exit::default();
        }
    }
    let status = ExitStatus::from_raw(status);
    let unit = if cfg!(target_os = "macos") { 1 } else { 1024 };
    Exit {
        code: status.code(),
        signal: status.signal().map(|number| Signal { number, name: signal_name(number) }),
        inherited_peak_bytes: u64::try_from(usage.ru_maxrss).ok().map(|size| size * unit),
    }
}

fn signal_name(number: i32) -> Option<&'static str> {
    Some(match number {
        libc::SIGABRT => "SIGABRT",
        libc::SIGBUS => "SIGBUS",
        libc::SIGFPE => "SIGFPE",
        libc::SIGILL => "SIGILL",
        libc::SIGINT => "SIGINT",
        libc::SIGKILL => "SIGKILL",
        libc::SIGSEGV => "SIGSEGV, a segmentation fault",
        libc::SIGTERM => "SIGTERM",
        _ => return None,
    })
}

/// Makes allocations beyond `bytes` of data fail. A limit that is already lower stays.
pub(crate) fn limit_own_data(bytes: u64) {
    lower_own_limit(Resource::Data, bytes);
}

/// Running out of memory aborts a Rust program, and each abort would write gigabytes.
pub(crate) fn forbid_own_core_dump() {
    lower_own_limit(Resource::Core, 0);
}

fn lower_own_limit(resource: Resource, value: u64) {
    let limit = process::getrlimit(resource);
    let current = Some(limit.current.map_or(value, |current| current.min(value)));
    // Where this fails, the watchdog alone enforces the budget.
    let _ = process::setrlimit(resource, Rlimit { current, ..limit });
}

/// The unit of the processor times in `/proc`.
pub(crate) fn clock_tick() -> Duration {
    Duration::from_secs(1) / rustix::param::clock_ticks_per_second().max(1) as u32
}

#[allow(unsafe_code)]
pub(crate) fn remove_segment(id: i32) {
    // SAFETY: this command reads no buffer, so a null pointer is allowed. Neither std nor rustix offers `shmctl`.
    unsafe { libc::shmctl(id, libc::IPC_RMID, std::ptr::null_mut()) };
}

/// `None` unless `path` leads to an ordinary file.
pub(crate) fn file_use(path: &Path) -> Option<FileUse> {
    let file = fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
    Some(FileUse { inode: file.ino(), bytes: file.blocks() * 512 })
}

pub(crate) fn link(target: &Path, link: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(target, link)
}

/// Lets the owner run a file, or empty a folder.
pub(crate) fn give_all_rights(path: &Path) -> io::Result<()> {
    fs::set_permissions(path, fs::Permissions::from_mode(0o700))
}

/// Whether this process, which no guard binds, may write at `path`.
pub(crate) fn may_write(path: &Path) -> bool {
    rustix::fs::access(path, rustix::fs::Access::WRITE_OK).is_ok()
}

pub(crate) fn free_bytes(folder: &Path) -> u64 {
    rustix::fs::statvfs(folder).map_or(0, |disk| disk.f_bavail.saturating_mul(disk.f_frsize))
}
