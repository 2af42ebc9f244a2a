//! `batchfit selftest`.

use std::ffi::OsString;
use std::path::PathBuf;

use batchfit::{Check, CheckOutcome, Device, Given, SelfTest, SelfTestReport, ShapeSpec};

use crate::context::Context;
use crate::error::{Error, Status};
use crate::flags::values::{parse_budget, path_parser};
use crate::output::Answer;
use crate::output::text::table;

const WORKER: &str = "A worker of your own";
const EXAMPLES: &str = "\
Examples:
  batchfit selftest                       every backend that is present, on the first GPU
  batchfit selftest --device cpu --json
  batchfit selftest --worker -- PROGRAM   a program that speaks the worker protocol";
/// A library's message can fill a screen. JSON has the whole of it.
const WIDEST_CELL: usize = 160;

/// Check batchfit on this machine against known answers, in under five minutes and with no network
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// auto, cpu, cuda:N, metal or wgpu
    #[arg(long, default_value_t)]
    device: Device,
    /// The interpreter that has torch [default: $BATCHFIT_PYTHON, or python3]
    #[arg(long, value_name = "PATH", value_parser = path_parser(), conflicts_with = "worker")]
    python: Option<PathBuf>,
    /// Check the program after `--`, in place of batchfit's own backends
    #[arg(long, requires = "command", help_heading = WORKER)]
    worker: bool,
    /// Its inputs, such as '(-1, 256)', where it declares none
    #[arg(long, value_name = "SPEC", requires = "worker", help_heading = WORKER)]
    shapes: Option<String>,
    /// The most that its trials may use
    #[arg(long, value_name = "SIZE", value_parser = parse_budget, requires = "worker", help_heading = WORKER)]
    memory: Option<u64>,
    /// The program and its arguments. No shell reads them
    #[arg(last = true, requires = "worker", help_heading = WORKER)]
    command: Vec<OsString>,
}

pub(super) fn run(args: &Args, context: &Context<'_>) -> Result<Answer, Error> {
    let test = SelfTest::new()
        .with_device(args.device)
        .with_interrupt(context.interrupt.clone())
        .given(args.python.as_ref(), SelfTest::with_python)
        .given(args.worker.then_some(&args.command), SelfTest::with_worker)
        .given(args.shapes.as_deref().map(ShapeSpec::parse).transpose()?, SelfTest::with_shapes)
        .given(args.memory, SelfTest::with_memory);
    let show = |check: &Check| (context.progress)(&format!("{:<9}{}", word(check.outcome), check.name));
    let report = test.run(context.launcher, show)?;
    let status = match report.passed {
        _ if context.interrupt.is_raised() => Status::Interrupted,
        true => Status::Answer,
        false => Status::NoAnswer,
    };
    Ok(Answer::new(context, &report, summary(&report)).with_status(status))
}

fn word(outcome: CheckOutcome) -> &'static str {
    match outcome {
        CheckOutcome::Passed => "passed",
        CheckOutcome::Failed => "FAILED",
        CheckOutcome::Skipped => "skipped",
    }
}

fn summary(report: &SelfTestReport) -> String {
    let cell = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ").chars().take(WIDEST_CELL).collect();
    let row = |it: &Check| [it.name.as_str(), word(it.outcome), &it.expected, &it.measured].map(cell);
    let header = ["check", "outcome", "expected", "measured"].map(str::to_owned);
    let checks = table([header].into_iter().chain(report.checks.iter().map(row)));
    let count = |outcome| report.checks.iter().filter(|check| check.outcome == outcome).count();
    let [passed, failed, skipped] = [CheckOutcome::Passed, CheckOutcome::Failed, CheckOutcome::Skipped].map(count);
    let SelfTestReport { version, machine, .. } = report;
    format!("batchfit {version} on {machine}\n\n{checks}\n\n{passed} passed, {failed} failed, {skipped} skipped")
}
