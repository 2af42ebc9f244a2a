//! A machine with made-up GPUs.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{self, PYTHON, Ran, number, trials};

pub(crate) const MIB: u64 = 1 << 20;

/// The folder that holds the library, under the name that the real one has.
static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("stand-in-nvml");
    fs::create_dir_all(&folder).unwrap();
    let draft = folder.join(format!("{}.so", std::process::id()));
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/gpu/card/nvml.c");
    let status = Command::new("cc").args(["-shared", "-fPIC", source, "-o"]).arg(&draft).status();
    assert!(status.expect("these tests need a C compiler named `cc`").success());
    fs::rename(draft, folder.join("libnvidia-ml.so.1")).unwrap();
    folder
});

pub(crate) struct Machine {
    folder: TempDir,
    env: Vec<(&'static str, &'static str)>,
}

impl Machine {
    /// Cards of one model with these sizes, whose UUIDs begin `GPU-c0`, `GPU-c1` and so on.
    pub(crate) fn with_cards(mib: &[u64]) -> Self {
        let cards: String = mib.iter().enumerate().map(|(line, mib)| format!("GPU-c{line}de {mib} 100 -1\n")).collect();
        Self { folder: tempfile::tempdir().unwrap(), env: Vec::new() }.with_file("cards", &cards)
    }

    /// Writes one of the files that `nvml.c` describes.
    pub(crate) fn with_file(self, name: &str, text: &str) -> Self {
        fs::write(self.folder.path().join(name), text).unwrap();
        self
    }

    /// Lets the test's own process hold part of a card.
    pub(crate) fn with_neighbour(self, card: usize, mib: u64) -> Self {
        self.with_file(&format!("held-{card}-neighbour"), &format!("{card} {} {mib} 0", std::process::id()))
    }

    pub(crate) fn with_env(mut self, name: &'static str, value: &'static str) -> Self {
        self.env.push((name, value));
        self
    }

    pub(crate) fn has_file(&self, name: &str) -> bool {
        self.folder.path().join(name).exists()
    }

    pub(crate) fn batchfit(&self, words: &str) -> Ran {
        let inherited = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        let path = std::env::join_paths([LIBRARY.clone()].into_iter().chain(std::env::split_paths(&inherited)));
        let mut command = support::command(words, &[]);
        command.env("LD_LIBRARY_PATH", path.unwrap()).env("STAND_IN_GPUS", self.folder.path());
        command.env_remove("CUDA_VISIBLE_DEVICES").env_remove("CUDA_DEVICE_ORDER").envs(self.env.iter().copied());
        command.output().unwrap().into()
    }

    /// Searches a Python program for its exact limit.
    pub(crate) fn find(&self, flags: &str, program: &str) -> Ran {
        let cards = self.folder.path().display();
        self.batchfit(&format!(
            "find --json --host-memory 1GiB --tolerance 0 --writable {cards} {flags} -- {PYTHON} {program}"
        ))
    }
}

/// A figure of one of a report's pools.
#[track_caller]
pub(crate) fn pool_mib(report: &Value, pool: &str, key: &str) -> u64 {
    let found = report["memory"].as_array().unwrap().iter().find(|candidate| candidate["pool"] == pool);
    number(&found.unwrap_or_else(|| panic!("no pool {pool} in {report}"))[key]) / MIB
}

/// The peak of the largest size in `pool`, if it has one there.
pub(crate) fn peak_mib(report: &Value, pool: &str) -> Option<u64> {
    let largest = trials(report).iter().find(|trial| trial["size"] == report["largest"])?;
    let peak = largest["memory"].as_array()?.iter().find(|peak| peak["pool"] == pool)?;
    Some(number(&peak["peak_bytes"]) / MIB)
}

pub(crate) fn warns(report: &Value, words: &str) -> bool {
    report["warnings"].to_string().contains(words)
}
