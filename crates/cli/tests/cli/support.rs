//! Runs the binary and reads what it printed.

use std::process::{Command, Output};

use serde_json::Value;

pub(crate) const PYTHON: &str = if cfg!(windows) { "python" } else { "python3" };

/// A budget of `room` mebibytes above what this build's worker holds before it does anything. libtorch's libraries
/// alone are several hundred.
#[allow(dead_code, reason = "not every test binary uses it")]
pub(crate) fn budget_with_room(backend: &str, room: u64) -> String {
    let idle =
        batchfit(&format!("find --json --backend {backend} --memory 2GiB --seq-len 2 --max 1 --no-confirm"), &[]);
    format!("--memory {}", number(&idle.json(0)["memory"][0]["loaded_bytes"]) + (room << 20))
}

pub(crate) struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).expect("batchfit prints UTF-8");
        Self { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

impl Ran {
    /// The JSON result of a run that must have ended with `code`.
    #[track_caller]
    pub(crate) fn json(&self, code: i32) -> Value {
        assert_eq!(self.code, Some(code), "{}{}", self.stdout, self.stderr);
        serde_json::from_str(&self.stdout).unwrap()
    }

    #[track_caller]
    pub(crate) fn failed_saying(&self, code: i32, words: &str) {
        assert!(
            self.code == Some(code) && self.stderr.contains(words),
            "{:?}\n{}{}",
            self.code,
            self.stdout,
            self.stderr
        );
    }

    /// Everything that a user sees, without what differs from run to run.
    pub(crate) fn transcript(&self) -> String {
        let text = format!("exit {}\n--- stderr\n{}--- stdout\n{}", self.code.unwrap(), self.stderr, self.stdout);
        let mask = |text: &str, pattern, with| regex::Regex::new(pattern).unwrap().replace_all(text, with).into_owned();
        mask(&mask(&text, r" +\d+\.\d s", " [time]"), r"host, [\d.]+ MiB", "host, [size]")
    }
}

/// `words` are split at spaces, and `more` are not.
pub(crate) fn command(words: &str, more: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_batchfit"));
    command
        .args(words.split_whitespace())
        .args(more)
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs"));
    // No folder can be made inside a file, so no test starts from another's result.
    command.env("HF_HUB_OFFLINE", "1").env("BATCHFIT_CACHE_DIR", env!("CARGO_BIN_EXE_batchfit"));
    command
}

pub(crate) fn batchfit(words: &str, more: &[&str]) -> Ran {
    command(words, more).output().unwrap().into()
}

/// `find` on a Python program, with the host's budget kept small.
pub(crate) fn find_python(flags: &str, program: &[&str]) -> Ran {
    batchfit(&format!("find --host-memory 1GiB {flags} -- {PYTHON}"), program)
}

pub(crate) fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("{value} is not a whole number"))
}

pub(crate) fn trials(report: &Value) -> &[Value] {
    report["trials"].as_array().unwrap()
}
