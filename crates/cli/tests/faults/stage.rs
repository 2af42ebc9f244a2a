//! A working folder that the test made, with a home and a folder for temporary files of its own.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::SystemTime;

use tempfile::TempDir;

use crate::support::{self, Ran};

/// The interpreter itself, as `python3` may be a slow wrapper.
pub(crate) static PYTHON: LazyLock<String> = LazyLock::new(|| {
    let output = Command::new(support::PYTHON).args(["-c", "import sys; print(sys.executable)"]).output();
    Ran::from(output.expect("these tests need `python3`")).stdout.trim().to_owned()
});

/// What a script in these tests starts with. It fits up to 20 samples, and asserts what it needs before that.
const PRELUDE: &str = "import json, os, shutil, sys, time
from pathlib import Path
SIZE = int(os.environ.get('BATCHFIT_SIZE', 0))
def step(size=SIZE):
    if size > 20:
        sys.exit('RuntimeError: CUDA error: out of memory')
";

/// Each entry's length and time, and the start of what it holds.
pub(crate) type Files = BTreeMap<PathBuf, (u64, SystemTime, String)>;

pub(crate) struct Stage(TempDir);

impl Stage {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    /// A folder beside the working folder, made when it is first named.
    pub(crate) fn beside(&self, name: &str) -> PathBuf {
        let folder = self.0.path().canonicalize().unwrap().join(name);
        fs::create_dir_all(&folder).unwrap();
        folder
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.beside("work").join(name)
    }

    pub(crate) fn write(&self, name: &str, text: &str) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
        self
    }

    /// Writes `train.py`.
    pub(crate) fn script(&self, text: &str) -> &Self {
        self.write("train.py", &format!("{PRELUDE}{text}\n"))
    }

    pub(crate) fn command(&self, words: &str, more: &[&str]) -> Command {
        let mut command = support::command(words, more);
        command.current_dir(self.beside("work")).env("TMPDIR", self.beside("tmp")).env("HOME", self.beside("home"));
        command.env_remove("XDG_CACHE_HOME");
        command
    }

    /// The search of `train.py` with `args`, not yet started.
    pub(crate) fn search(&self, flags: &str, args: &[&str]) -> Command {
        let mut command =
            self.command(&format!("find --json --host-memory 1GiB {flags} --"), &[&PYTHON, "-B", "train.py"]);
        command.args(args);
        command
    }

    /// Searches `train.py`, and checks that the working folder is as it was and that no scratch folder is left.
    #[track_caller]
    pub(crate) fn find(&self, flags: &str, args: &[&str]) -> Ran {
        let before = self.files();
        let ran = Ran::from(self.search(flags, args).output().unwrap());
        assert!(self.files() == before && self.scratch_folders().is_empty(), "{}", ran.stderr);
        ran
    }

    pub(crate) fn scratch_folders(&self) -> Vec<PathBuf> {
        fs::read_dir(self.beside("tmp")).unwrap().map(|entry| entry.unwrap().path()).collect()
    }

    pub(crate) fn files(&self) -> Files {
        let mut files = Files::new();
        list(&self.beside("work"), &mut files);
        files
    }
}

fn list(path: &Path, files: &mut Files) {
    let found = path.symlink_metadata().unwrap();
    let text = if found.len() < 1 << 16 { fs::read_to_string(path).unwrap_or_default() } else { String::new() };
    files.insert(path.to_owned(), (found.len(), found.modified().unwrap(), text));
    if found.is_dir() {
        fs::read_dir(path).unwrap().for_each(|entry| list(&entry.unwrap().path(), files));
    }
}
