//! `batchfit find`.

mod config_flags;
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
  batchfit find --ok-steps 3 --config c.yaml --key train.bs -- python train.py {config}
  batchfit find --worker -- PROGRAM ARGS            a program that speaks the worker protocol";

/// Measure the largest size that fits, in isolated trials
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(flatten)]
    workload: WorkloadFlags,
    #[command(flatten)]
    config: config_flags::ConfigFlags,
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
    args.page.check(&[args.workload.inputs(), vec![("--config", args.config.file.as_deref())]].concat())?;
    if args.workload.program.hides_steps() && args.search.needs_step_times() {
        return Err(Error::bad_input(
            "a command's steps cannot be told from its start-up, so they cannot be timed; count a PyTorch script's with \
             --ok-steps, bound the whole run with --trial-timeout, or report step_seconds from a --worker",
        ));
    }
    let search = args.search.apply(Search::new());
    let (mut backend, search) = args.workload.prepare(launcher, search, |command| args.config.apply(command))?;
    let search = search.given(args.require, Search::with_require).with_interrupt(signals::interrupt()?);
    let progress = Progress::start();
    let result = args.cache.cache().run_with(&search, &mut backend, |event| progress.show(&event));
    drop((backend, progress));

    let report = match result {
        Ok(report) => report,
        Err(error) => {
            if let Some(report) = error.report() {
                // The workload's error matters more than any in keeping what came before it.
                let kept =
                    if json { output::json(report) } else { summary::so_far(report).map_or(Ok(()), output::result) };
                let drawn = args.page.write(typed, || Ok(HtmlReport::search(report)));
                [kept, drawn].iter().filter_map(|result| result.as_ref().err()).for_each(|error| _ = error.print());
            }
            return Err(error.into());
        }
    };
    output::warnings(&report.warnings);
    let text = args.require.map_or_else(|| summary::of(&report), |size| summary::of_required(&report, size));
    if json && report.largest.is_none() {
        output::progress(&text);
    }
    // A terminal that has closed does not cost the page.
    let printed = output::answer(json, &report, &text);
    args.page.write(typed, || Ok(HtmlReport::search(&report))).and(printed)?;
    Ok(status(&report, args.search.confirms()))
}

fn status(report: &Report, confirms: bool) -> Status {
    match report.stopped {
        Stopped::Interrupted => Status::Interrupted,
        _ if report.largest.is_none() => Status::NoAnswer,
        Stopped::Converged | Stopped::MaxSize if confirms && report.recommended.is_none() => Status::NoAnswer,
        _ => Status::Answer,
    }
}
