//! What the shadow of the working folder costs a trial, beside the same trials unguarded.

use std::fs;
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use batchfit_backend::{Trial, TrialBackend};
use batchfit_runner::{Budget, Command};

/// As many as a short search has.
const TRIALS: u32 = 6;
/// Writes, overwrites and deletes, as a run that keeps its newest checkpoints does.
const SCRIPT: &str = "mkdir -p run/new && echo weights > run/new/model && echo step > run/log && rm -f run/old";

pub(super) fn run() -> Result<()> {
    println!("{:<46}{:>12}{:>12}{:>12}{:>10}", "seconds a trial", "unguarded", "shadow", "the first", "target");
    measure("10,000 files of 4 KiB in 100 folders", 0.5, |folder| fill(folder, 100, 100, 4096))?;
    measure("10,000 files of 4 KiB in one folder", 0.5, |folder| fill(folder, 1, 10_000, 4096))?;
    measure("beside a million files in 1,000 folders", 2.0, |folder| fill(&folder.join("data"), 1000, 1000, 0))?;
    measure("beside a million files in one folder", 2.0, |folder| fill(folder, 1, 1_000_000, 0))
}

fn fill(root: &Path, folders: u32, files: u32, bytes: usize) -> Result<()> {
    let content = vec![b'x'; bytes];
    for folder in (0..folders).map(|index| root.join(index.to_string())) {
        fs::create_dir_all(&folder)?;
        (0..files).try_for_each(|index| fs::write(folder.join(index.to_string()), &content))?;
    }
    Ok(())
}

fn measure(name: &str, target: f64, make: impl Fn(&Path) -> Result<()>) -> Result<()> {
    let (folder, started_in) = (tempfile::tempdir()?, std::env::current_dir()?);
    make(folder.path())?;
    fs::create_dir(folder.path().join("run"))?;
    fs::write(folder.path().join("run/old"), "weights")?;
    std::env::set_current_dir(&folder)?;
    let ((shadowed, first), (unguarded, _)) = (time(false)?, time(true)?);
    std::env::set_current_dir(started_in)?;
    println!("{name:<46}{unguarded:>12.3}{shadowed:>12.3}{first:>12.3}{target:>10.1}");
    Ok(())
}

/// The mean time of a trial, with the making and the removal of the shadow, and the time of the first.
fn time(unguarded: bool) -> Result<(f64, f64)> {
    let budget = Budget::new().with_memory(1 << 30);
    let mut command = Command::new("sh", ["-c", SCRIPT]).with_budget(budget).with_unguarded(unguarded);
    let (began, mut first) = (Instant::now(), None);
    for size in 1..=TRIALS {
        ensure!(command.run(&Trial::new(size.into()))?.measurement().is_some(), "a trial failed");
        first.get_or_insert(began.elapsed().as_secs_f64());
    }
    drop(command);
    Ok((began.elapsed().as_secs_f64() / f64::from(TRIALS), first.unwrap_or_default()))
}
