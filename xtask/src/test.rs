//! The test matrix.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::bench::{self, Bench};
use crate::system::{CHROMIUM, Dependency, VULKAN};
use crate::{downstream, layers, tools};

/// One set for every row that needs the frameworks, because each change of features rebuilds them.
pub(crate) const EVERY_BACKEND: [&str; 3] = ["--workspace", "--features", "batchfit-cli/tch,batchfit-cli/burn"];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Run only these rows
    #[arg(value_parser = ROWS.iter().map(|row| row.name).collect::<Vec<_>>())]
    rows: Vec<String>,
}

struct Row {
    name: &'static str,
    check: fn(&Shell) -> Result<()>,
    runs: Runs,
}

enum Runs {
    Always,
    /// Where this is present or can be installed. Elsewhere the row is skipped, or in CI fails.
    With(Dependency),
    /// Only when it is named, for this reason.
    OnRequest(&'static str),
}

const ROWS: &[Row] = &[
    Row { name: "format", check: format, runs: Runs::Always },
    Row { name: "layers", check: layers::check, runs: Runs::Always },
    Row { name: "python-lint", check: python_lint, runs: Runs::Always },
    Row { name: "clippy", check: clippy, runs: Runs::Always },
    Row { name: "rustdoc", check: rustdoc, runs: Runs::Always },
    Row { name: "default", check: default_features, runs: Runs::Always },
    Row { name: "formats", check: |shell| pytest_on_binary(shell, "formats"), runs: Runs::Always },
    Row { name: "browser", check: |shell| pytest_on_binary(shell, "browser"), runs: Runs::With(CHROMIUM) },
    Row { name: "backends", check: every_backend, runs: Runs::Always },
    Row { name: "wgpu", check: wgpu, runs: Runs::With(VULKAN) },
    Row { name: "python", check: python, runs: Runs::Always },
    Row { name: "trial-counts", check: |_| bench::run(&Bench::Search { seed: 1 }), runs: Runs::Always },
    Row { name: "downstream", check: downstream::check, runs: Runs::Always },
    Row { name: "cuda", check: cuda, runs: Runs::OnRequest("needs nvcc, and a quarter of an hour of CPU") },
    Row { name: "metal", check: metal, runs: Runs::OnRequest("needs macOS") },
];

pub(crate) fn run(shell: &Shell, args: &Args) -> Result<()> {
    let mut summary = Vec::new();
    let mut all_passed = true;
    for row in ROWS {
        // A row's environment is its own, so it gets a copy of the shell.
        let verdict = run_row(&shell.clone(), row, &args.rows).unwrap_or_else(|error| {
            all_passed = false;
            format!("FAILED: {error:#}")
        });
        summary.push(format!("{:<14}{verdict}", row.name));
    }
    println!("\n{}", summary.join("\n"));
    ensure!(all_passed, "some checks failed");
    Ok(())
}

/// Returns what the summary says of a row that passed or was skipped.
fn run_row(shell: &Shell, row: &Row, named: &[String]) -> Result<String> {
    if !named.is_empty() && !named.iter().any(|name| name == row.name) {
        return Ok("skipped: not named".into());
    }
    match &row.runs {
        Runs::OnRequest(reason) if named.is_empty() => return Ok(format!("skipped: {reason}")),
        Runs::With(dependency) => match dependency.provide(shell) {
            Err(error) if shell.var_os("CI").is_none() => return Ok(format!("skipped: {error:#}")),
            provided => provided?,
        },
        _ => {}
    }
    let began = Instant::now();
    (row.check)(shell)?;
    Ok(format!("passed in {} s", began.elapsed().as_secs()))
}

fn format(shell: &Shell) -> Result<()> {
    Ok(cmd!(shell, "cargo fmt --all --check").run()?)
}

fn python_lint(shell: &Shell) -> Result<()> {
    let python = tools::python_with(shell, "lint")?;
    cmd!(shell, "{python} -m ruff check --no-cache").run()?;
    cmd!(shell, "{python} -m ruff format --check --no-cache").run()?;
    let cache = tools::cache()?.join("mypy");
    Ok(cmd!(shell, "{python} -m mypy --cache-dir {cache}").run()?)
}

fn clippy(shell: &Shell) -> Result<()> {
    tools::use_libtorch(shell)?;
    Ok(cmd!(shell, "cargo clippy --locked {EVERY_BACKEND...} --all-targets -- --deny warnings").run()?)
}

fn rustdoc(shell: &Shell) -> Result<()> {
    tools::use_libtorch(shell)?;
    let document = cmd!(shell, "cargo doc --locked {EVERY_BACKEND...} --lib --no-deps");
    Ok(document.env("RUSTDOCFLAGS", "--deny warnings").run()?)
}

/// What a fresh clone has: Candle, and no libtorch.
fn default_features(shell: &Shell) -> Result<()> {
    cmd!(shell, "cargo test --locked --no-fail-fast").env_remove("LIBTORCH").run()?;
    // Without the hub's client, which every other build has.
    Ok(cmd!(shell, "cargo check --locked --package batchfit-model --no-default-features").run()?)
}

/// The command's tests that need a Python package: a validator of JSON Schemas, or a driver for Chromium.
fn pytest_on_binary(shell: &Shell, name: &str) -> Result<()> {
    let python = tools::python_with(shell, name)?;
    // The binary that `default` tests. `cargo build` would give the frameworks other features, and rebuild them.
    cmd!(shell, "cargo test --locked --no-run --test=cli").env_remove("LIBTORCH").run()?;
    let binary = tools::target(shell).join("debug/batchfit").with_extension(std::env::consts::EXE_EXTENSION);
    let tests = cmd!(shell, "{python} -m pytest --quiet -p no:cacheprovider crates/cli/tests/{name}");
    Ok(tests.env("BATCHFIT_BINARY", binary).run()?)
}

/// What `default` cannot run.
fn every_backend(shell: &Shell) -> Result<()> {
    tools::use_libtorch(shell)?;
    let selections: [&[&str]; 3] = [
        &["--test=tch_backend", "--test=burn_backend", "--test=conformance", "--bin=custom-backend", "--"],
        &["--test=cli", "--", "backends::"],
        &["--doc", "--"],
    ];
    for selection in selections {
        let tests = cmd!(shell, "cargo test --locked {EVERY_BACKEND...} --no-fail-fast {selection...}");
        tests.args(["--skip=candle_on_the_cpu", "--skip=wgpu"]).run()?;
    }
    Ok(())
}

/// The tests that need an adapter, which all have `wgpu` in their names.
fn wgpu(shell: &Shell) -> Result<()> {
    tools::use_libtorch(shell)?;
    let targets = ["--test=burn_backend", "--test=conformance", "--test=cli"];
    Ok(cmd!(shell, "cargo test --locked {EVERY_BACKEND...} --no-fail-fast {targets...} -- wgpu").run()?)
}

/// Tests the wheel as it is installed, not the source folder.
fn python(shell: &Shell) -> Result<()> {
    let python = tools::python_with(shell, "python")?;
    let (wheel, installed) = (tools::wheel(shell)?, tools::cache()?.join("wheel"));
    shell.remove_path(&installed)?;
    cmd!(shell, "{python} -m pip install --quiet --no-deps --target {installed} {wheel}").run()?;
    Ok(cmd!(shell, "{python} -m pytest --quiet --numprocesses=2 --dist=worksteal --durations=5")
        .env("PYTHONPATH", installed)
        .run()?)
}

fn cuda(shell: &Shell) -> Result<()> {
    cmd!(shell, "nvcc --version").read().context("install the CUDA toolkit, or conda-forge's cuda-nvcc-impl")?;
    // Without a GPU to ask, Candle's build has to be told which one to compile for.
    let capability = shell.var("CUDA_COMPUTE_CAP").unwrap_or("90".into());
    Ok(cmd!(shell, "cargo check --locked --release --features cuda").env("CUDA_COMPUTE_CAP", capability).run()?)
}

fn metal(shell: &Shell) -> Result<()> {
    Ok(cmd!(shell, "cargo clippy --locked --features metal -- --deny warnings").run()?)
}
