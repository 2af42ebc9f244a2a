//! Linux and macOS.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{self, Pid, Resource, Rlimit, WaitId, WaitIdOptions};

use super::{Exit, Signal};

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

/// A shell that kills a trial's processes if this process dies first, even by SIGKILL. A parent-death signal would
/// reach only the direct child, and only on Linux.
#[derive(Debug)]
pub(crate) struct Guardian(Child);

impl Guardian {
    /// `mark` is the entry in the environment of the trial's processes.
    pub(crate) fn start(mark: &str) -> Option<Self> {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", include_str!("guardian.sh"), "batchfit-guardian", mark]);
        shell.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        shell.process_group(0).spawn().ok().map(Self)
    }

    pub(crate) fn watch(&mut self, group: u32, members: &BTreeSet<u32>) {
        let line = members.iter().fold(format!("-{group}"), |line, pid| format!("{line} {pid}")) + "\n";
        if let Some(stdin) = &mut self.0.stdin {
            let _ = stdin.write_all(line.as_bytes());
        }
    }
}

impl Drop for Guardian {
    /// Killed before its stdin closes, so that it signals no id that has since been reused.
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
