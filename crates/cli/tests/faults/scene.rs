//! One run of batchfit, and the folder in which its workload notes its processes and what it did.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use crate::stage::{Files, PYTHON, Stage};
use crate::support::Ran;

/// Far longer than anything here takes, and shorter than the programs hang for.
const HANG_GUARD: Duration = Duration::from_secs(120);
pub(crate) const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/faults/programs");

/// In the working folder of every scene, for workloads to overwrite and delete.
const CHECKPOINT: &str = "run/checkpoint";

pub(crate) struct Scene {
    stage: Stage,
    notes: PathBuf,
    files_before: Files,
    batchfit: Child,
}

impl Scene {
    /// Starts `find` on `program`, whose next argument is the folder for its notes, followed by `args`.
    pub(crate) fn start(flags: &str, program: &[&str], args: &[&str]) -> Self {
        let stage = Stage::new();
        stage.write(CHECKPOINT, "the real run's");
        let notes = stage.beside("notes");
        let file = |name| File::create(notes.join(name)).unwrap();
        let mut command =
            stage.command(&format!("find --host-memory 1GiB --writable {} {flags} --", notes.display()), program);
        command.arg(&notes).args(args).stdin(Stdio::null()).stdout(file("stdout")).stderr(file("stderr"));
        Self { batchfit: command.process_group(0).spawn().unwrap(), files_before: stage.files(), notes, stage }
    }

    /// `fault` names a function of `programs/worker.py`.
    pub(crate) fn worker(flags: &str, fault: &str) -> Self {
        Self::start(&format!("--worker {flags}"), &[&PYTHON, "-SB", &format!("{PROGRAMS}/worker.py")], &[fault])
    }

    /// `fault` names a function of `programs/command.py`.
    pub(crate) fn command(flags: &str, fault: &str) -> Self {
        Self::start(flags, &[&PYTHON, "-SB", &format!("{PROGRAMS}/command.py")], &[fault])
    }

    /// The numbers that the workload has written to the file `name`.
    pub(crate) fn notes(&self, name: &str) -> Vec<u64> {
        self.read(name).lines().map(|line| line.parse().unwrap()).collect()
    }

    /// Waits until the workload has noted `count` numbers under `name`, or batchfit has ended.
    pub(crate) fn await_notes(&mut self, name: &str, count: usize) {
        let noted = eventually(|| self.notes(name).len() >= count || self.has_ended());
        assert!(noted, "no `{name}` was noted\n{}", self.read("stderr"));
    }

    pub(crate) fn signal(&mut self, signal: &str) {
        if !self.has_ended() {
            send(signal, self.batchfit.id().into());
        }
    }

    /// As a terminal does.
    pub(crate) fn signal_group(&mut self, signal: &str) {
        if !self.has_ended() {
            send(signal, -i64::from(self.batchfit.id()));
        }
    }

    /// Waits for batchfit, and checks that it left nothing behind. Only if it was killed may that take a moment.
    #[track_caller]
    pub(crate) fn finish(&mut self) -> Ran {
        assert!(eventually(|| self.has_ended()), "batchfit hangs\n{}", self.read("stderr"));
        let code = self.batchfit.wait().unwrap().code();
        if code.is_none() {
            eventually(|| self.survivors().is_empty() && self.leftovers().is_empty());
        }
        let survivors = self.survivors();
        assert!(survivors.is_empty(), "{survivors:?} outlived batchfit\n{}", self.read("stderr"));
        assert_eq!(self.leftovers(), [""; 0].map(PathBuf::from), "{}", self.read("stderr"));
        assert_eq!(self.stage.files(), self.files_before);
        Ran { code, stdout: self.read("stdout"), stderr: self.read("stderr") }
    }

    /// The noted processes that still run. The folder among their arguments tells them from heirs to their ids.
    pub(crate) fn survivors(&self) -> Vec<u64> {
        let folder = self.notes.to_str().unwrap();
        self.notes("pids").into_iter().filter(|&pid| arguments(pid).contains(folder)).collect()
    }

    /// Scratch folders, and the shared memory that the workload has noted.
    fn leftovers(&self) -> Vec<PathBuf> {
        let shared =
            self.notes("shared").into_iter().map(|number| PathBuf::from(format!("/dev/shm/batchfit_test_{number}")));
        shared.filter(|path| path.exists()).chain(self.stage.scratch_folders()).collect()
    }

    fn has_ended(&mut self) -> bool {
        self.batchfit.try_wait().unwrap().is_some()
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.notes.join(name)).unwrap_or_default()
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        let _ = self.batchfit.kill();
        let _ = self.batchfit.wait();
        self.survivors().into_iter().for_each(|pid| send("KILL", pid.cast_signed()));
    }
}

pub(crate) fn send(signal: &str, target: i64) {
    Command::new("sh").args(["-c", &format!("kill -s {signal} -- {target}")]).output().unwrap();
}

/// Empty for a process that has ended, even if nothing has reaped it.
fn arguments(pid: u64) -> String {
    let bytes = if cfg!(target_os = "linux") {
        fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default()
    } else {
        Command::new("ps").args(["-ww", "-o", "args=", "-p", &pid.to_string()]).output().unwrap().stdout
    };
    String::from_utf8_lossy(&bytes).into_owned()
}

pub(crate) fn eventually(mut holds: impl FnMut() -> bool) -> bool {
    let began = Instant::now();
    while !holds() {
        if began.elapsed() > HANG_GUARD {
            return false;
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    true
}
