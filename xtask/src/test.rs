//! The test matrix.

use std::time::Instant;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::tools;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Run only these rows
    #[arg(value_parser = ROWS.iter().map(|row| row.0).collect::<Vec<_>>())]
    rows: Vec<String>,
}

type Row = (&'static str, fn(&Shell) -> Result<()>);

const ROWS: &[Row] = &[("format", format), ("python-lint", python_lint), ("clippy", clippy), ("rust", rust)];

pub(crate) fn run(shell: &Shell, args: &Args) -> Result<()> {
    let mut summary = Vec::new();
    let mut all_passed = true;
    for (name, check) in ROWS {
        let began = Instant::now();
        let wanted = args.rows.is_empty() || args.rows.iter().any(|row| row == name);
        let verdict = match wanted.then(|| check(shell)) {
            None => "skipped: not asked for".to_owned(),
            Some(Ok(())) => format!("passed in {} s", began.elapsed().as_secs()),
            Some(Err(error)) => {
                all_passed = false;
                format!("FAILED: {error:#}")
            }
        };
        summary.push(format!("{name:<14}{verdict}"));
    }
    println!("\n{}", summary.join("\n"));
    ensure!(all_passed, "some checks failed");
    Ok(())
}

fn format(shell: &Shell) -> Result<()> {
    Ok(cmd!(shell, "cargo fmt --all --check").run()?)
}

fn python_lint(shell: &Shell) -> Result<()> {
    let python = tools::python_with(shell, "lint")?;
    cmd!(shell, "{python} -m ruff check --no-cache").run()?;
    Ok(cmd!(shell, "{python} -m ruff format --check --no-cache").run()?)
}

fn clippy(shell: &Shell) -> Result<()> {
    Ok(cmd!(shell, "cargo clippy --locked --workspace --all-targets -- --deny warnings").run()?)
}

fn rust(shell: &Shell) -> Result<()> {
    Ok(cmd!(shell, "cargo test --locked --workspace --no-fail-fast").run()?)
}
