//! The test matrix.

use std::ffi::OsStr;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::bench::{self, Bench};
use crate::system::{CHROMIUM, Dependency, MPI, SLURM, VULKAN};
use crate::{downstream, layers, tools};

/// One set for every row that needs the frameworks, because each change of features rebuilds them.
pub(crate) const EVERY_BACKEND: [&str; 3] = ["--workspace", "--features", "batchfit-cli/tch,batchfit-cli/burn"];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Run only these rows
    #[arg(value_parser = ROWS.iter().map(|row| row.name).collect::<Vec<_>>())]
    rows: Vec<String>,
    /// Also run the long tests, as before a release
    #[arg(long)]
    long: bool,
}

/// Set under `--long`, for the rows and for pytest.
const LONG_TESTS: &str = "BATCHFIT_LONG_TESTS";

struct Row {
    name: &'static str,
    check: fn(&Shell) -> Result<()>,
    runs: Runs,
}

enum Runs {
    Always,
    /// Where this is present or can be installed. Elsewhere the row is skipped, or in CI fails.
    With(Dependency),
    /// Under `--long`, or when it is named.
    Long,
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
    Row { name: "oldest", check: oldest, runs: Runs::Long },
    Row { name: "mpirun", check: mpirun, runs: Runs::With(MPI) },
    Row { name: "trial-counts", check: |_| bench::run(&Bench::Search { seed: 1 }), runs: Runs::Always },
    Row { name: "downstream", check: downstream::with_candle, runs: Runs::Always },
    Row { name: "downstream-all", check: downstream::with_each_framework, runs: Runs::Long },
    Row { name: "slurm", check: slurm, runs: Runs::OnRequest("needs root, and starts a Slurm cluster on loopback") },
    Row { name: "cuda", check: cuda, runs: Runs::OnRequest("needs nvcc, and a quarter of an hour of CPU") },
    Row { name: "metal", check: metal, runs: Runs::OnRequest("needs macOS") },
];

pub(crate) fn run(shell: &Shell, args: &Args) -> Result<()> {
    if args.long {
        shell.set_var(LONG_TESTS, "1");
    }
    let mut summary = Vec::new();
    let mut all_passed = true;
    for row in ROWS {
        // A row's environment is its own, so it gets a copy of the shell.
        let verdict = run_row(&shell.clone(), row, &args.rows).unwrap_or_else(|error| {
            all_passed = false;
            format!("FAILED: {error:#}")
        });
        summary.push(format!("{:<16}{verdict}", row.name));
    }
    if !is_long(shell) {
        summary.push(format!("{:<16}skipped: give --long", "long tests"));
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
        Runs::Long if named.is_empty() && !is_long(shell) => return Ok("skipped: give --long".into()),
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

fn is_long(shell: &Shell) -> bool {
    shell.var_os(LONG_TESTS).is_some()
}

/// For Rust's test harness, in which the long tests are ignored ones. One other is ignored because it needs a download.
fn with_long_tests(shell: &Shell) -> &'static [&'static str] {
    if is_long(shell) { &["--include-ignored", "--skip=minilm_fills"] } else { &[] }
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
    cmd!(shell, "cargo test --locked --no-fail-fast --").args(with_long_tests(shell)).env_remove("LIBTORCH").run()?;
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
        tests.args(["--skip=candle_on_the_cpu", "--skip=wgpu"]).args(with_long_tests(shell)).run()?;
    }
    Ok(())
}

/// The tests that need an adapter, which all have `wgpu` in their names.
fn wgpu(shell: &Shell) -> Result<()> {
    tools::use_libtorch(shell)?;
    let targets = ["--test=burn_backend", "--test=conformance", "--test=cli"];
    let tests = cmd!(shell, "cargo test --locked {EVERY_BACKEND...} --no-fail-fast {targets...} -- wgpu");
    Ok(tests.args(with_long_tests(shell)).run()?)
}

fn python(shell: &Shell) -> Result<()> {
    let python = tools::python_with(shell, "python")?;
    pytest_on_wheel(shell, &[], &python, &["--durations=5", "-k", "not mpirun and not srun"])
}

/// The tests that lean most on torch and transformers, with the oldest of those that are supported.
fn oldest(shell: &Shell) -> Result<()> {
    shell.set_var(LONG_TESTS, "1");
    let python = tools::separate_python_with(shell, "oldest")?;
    let tests = "test_twin.py::test_a_twin_has_the_ties_the_buffers_and_random_weights \
                 test_twin.py::test_a_twin_records_the_outputs_that_its_original_does \
                 test_twin.py::test_a_sharded_model_never_has_to_fit_whole \
                 test_ranks.py::test_one_rank_holds_buckets_under_ddp_and_shards_under_fsdp \
                 test_card.py::test_an_unedited_script_tells_its_allocators_peak \
                 test_too_large.py::test_what_else_the_arguments_ask_for_is_run_or_refused \
                 test_trainer.py::test_evaluation_generates_with_its_beams_and_piles_up_every_prediction \
                 test_trace.py::test_a_shape_that_depends_on_data_is_bounded_and_a_branch_is_refused \
                 test_tasks.py";
    let paths: Vec<_> = tests.split_whitespace().map(|test| format!("python/tests/{test}")).collect();
    pytest_on_wheel(shell, &[], &python, &paths.iter().map(String::as_str).collect::<Vec<_>>())
}

fn mpirun(shell: &Shell) -> Result<()> {
    pytest_on_wheel(shell, &[], &tools::python_with(shell, "python")?, &["python/tests/test_ranks.py", "-k", "mpirun"])
}

fn slurm(shell: &Shell) -> Result<()> {
    SLURM.provide(shell)?;
    let (cluster, python) =
        (["unshare", "--net", "sh", "xtask/scripts/with_slurm.sh"], tools::python_with(shell, "python")?);
    // One after the other, because the cluster has one node.
    pytest_on_wheel(shell, &cluster, &python, &["python/tests/test_ranks.py", "-k", "srun", "--numprocesses=0"])
}

/// Tests the wheel as it is installed, not the source folder. `wrapper` is a command that runs pytest, if any.
fn pytest_on_wheel(shell: &Shell, wrapper: &[&str], python: &Path, selection: &[&str]) -> Result<()> {
    let installed = tools::installed_wheel(shell, tools::Profile::Dev)?;
    let mut words = wrapper.iter().map(OsStr::new).chain([python.as_os_str()]);
    let pytest = shell.cmd(words.next().unwrap_or_default()).args(words).args(["-m", "pytest", "--quiet"]);
    let pytest = pytest.args(["--numprocesses=2", "--dist=worksteal"]).args(selection);
    Ok(pytest.env("PYTHONPATH", installed).run()?)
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
