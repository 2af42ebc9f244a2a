//! Small shells that do what this process cannot, because it has been killed or stopped. No signal handler could: none
//! runs on SIGKILL or SIGSTOP, and the process may be the user's own.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::process::{self, Pid, Signal};

/// A script in a process group of its own, where the terminal's signals do not reach it.
#[derive(Debug)]
struct Shell {
    child: Child,
    ending: Signal,
}

impl Shell {
    fn start(name: &str, script: &str, args: &[&OsStr], ending: Signal) -> Option<Self> {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", script, name]).args(args);
        shell.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        shell.process_group(0).spawn().ok().map(|child| Self { child, ending })
    }

    fn send(&mut self, line: &str) {
        if let Some(stdin) = &mut self.child.stdin {
            let _ = stdin.write_all(format!("{line}\n").as_bytes());
        }
    }
}

impl Drop for Shell {
    /// Ended before its stdin closes, which would tell it that this process has died.
    fn drop(&mut self) {
        let _ = process::kill_process_group(Pid::from_child(&self.child), self.ending);
        let _ = self.child.wait();
    }
}

/// Stops a trial's processes while this process is stopped, and kills them if it dies. A parent-death signal would
/// reach only the direct child, and only on Linux.
#[derive(Debug)]
pub(crate) struct Guardian {
    mark: String,
    killer: Shell,
    follower: Option<Shell>,
    shared_memory: BTreeSet<PathBuf>,
}

impl Guardian {
    /// `mark` is the entry in the environment of the trial's processes.
    pub(crate) fn start(mark: &str) -> Option<Self> {
        let killer = Shell::start("batchfit-guardian", include_str!("guardian.sh"), &[mark.as_ref()], Signal::KILL)?;
        Some(Self { mark: mark.to_owned(), killer, follower: None, shared_memory: BTreeSet::new() })
    }

    pub(crate) fn watch(&mut self, group: u32, members: &BTreeSet<u32>) {
        self.killer.send(&members.iter().fold(format!("-{group}"), |line, pid| format!("{line} {pid}")));
        if self.follower.is_none() {
            let group = group.to_string();
            let parent = std::process::id().to_string();
            let args = [self.mark.as_ref(), group.as_ref(), parent.as_ref()];
            // It is asked to end, so that it can wait for its own child.
            self.follower = Shell::start("batchfit-follower", include_str!("follower.sh"), &args, Signal::TERM);
        }
    }

    pub(crate) fn watch_shared_memory(&mut self, path: &Path) {
        if let Some(line) = path.to_str().filter(|line| !line.contains('\n'))
            && !self.shared_memory.contains(path)
        {
            self.shared_memory.insert(path.to_owned());
            self.killer.send(line);
        }
    }
}

/// Removes a folder if this process dies before it can.
#[derive(Debug)]
pub(crate) struct Sweeper {
    _shell: Shell,
}

impl Sweeper {
    pub(crate) fn start(folder: &Path) -> Option<Self> {
        let shell = Shell::start("batchfit-sweeper", include_str!("sweeper.sh"), &[folder.as_ref()], Signal::KILL)?;
        Some(Self { _shell: shell })
    }
}
