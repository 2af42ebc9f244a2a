//! `batchfit find`.

mod plot;
pub(crate) mod summary;

use std::ffi::OsString;

use batchfit::{Given, HtmlReport, Launcher, Report, Search, Stopped};

use crate::cache::CacheFlag;
use crate::error::{Error, Status};
use crate::progress::Progress;
use crate::report_flag::ReportFlag;
use crate::search_flags::SearchFlags;
use crate::units::parse_positive;
use crate::workload_flags::WorkloadFlags;
use crate::{output, signals};

const EXAMPLES: &str = "\
Examples:
  batchfit find                                     a built-in model under a small budget
  batchfit find --model gpt2 --seq-len 128          a preset, a config.json, a folder or a hub id
  batchfit find -- python train.py --bs {batch}     any command; the size is also in $BATCHFIT_SIZE
  batchfit find --worker -- PROGRAM ARGS            a program that speaks the worker protocol";

/// Measure the largest size that fits, in isolated trials
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(flatten)]
    workload: WorkloadFlags,
    #[command(flatten)]
    search: SearchFlags,
    /// Only check, in one trial, that this size still fits; the exit code is 1 if not
    #[arg(long, value_name = "N", value_parser = parse_positive, help_heading = "The answer")]
    require: Option<u64>,
    #[command(flatten)]
    cache: CacheFlag,
    #[command(flatten)]
    page: ReportFlag,
}

pub(crate) fn run(args: &Args, launcher: &Launcher, json: bool, typed: &[OsString]) -> Result<Status, Error> {
    args.page.check()?;
    if args.workload.is_command() && args.search.needs_step_times() {
        return Err(Error::bad_input(
            "a command's steps cannot be told from its start-up, so they cannot be timed; bound the whole run with \
             --trial-timeout, or report step_seconds from a --worker",
        ));
    }
    let (mut backend, search) = args.workload.prepare(launcher, args.search.apply(Search::new()))?;
    let search = search.given(args.require, Search::with_require).with_interrupt(signals::interrupt()?);
    let progress = Progress::start();
    let result = args.cache.cache().run_with(&search, &mut backend, |event| progress.show(&event));
    drop((backend, progress));

    let report = result?;
    output::warnings(&report.warnings);
    let text = args.require.map_or_else(|| summary::of(&report), |size| summary::of_required(&report, size));
    if json && report.largest.is_none() {
        output::progress(&text);
    }
    output::answer(json, &report, &text)?;
    args.page.write(typed, || Ok(HtmlReport::search(&report)))?;
    Ok(status(&report, args.search.confirms()))
}

fn status(report: &Report, confirms: bool) -> Status {
    match report.stopped {
        Stopped::Interrupted => Status::Interrupted,
        _ if report.largest.is_none() => Status::NoAnswer,
        // Sizes fit, but none that --multiple-of or --effective-batch allows.
        Stopped::Converged | Stopped::MaxSize if confirms && report.recommended.is_none() => Status::NoAnswer,
        _ => Status::Answer,
    }
}
