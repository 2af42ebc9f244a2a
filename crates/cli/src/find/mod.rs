//! `batchfit find`.

mod plot;
mod summary;

use batchfit::{Launcher, Report, Search, Stopped};

use crate::error::{Error, Status};
use crate::progress::Progress;
use crate::search_flags::SearchFlags;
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
}

pub(crate) fn run(args: &Args, launcher: &Launcher, json: bool) -> Result<Status, Error> {
    if args.workload.is_command() && args.search.needs_step_times() {
        return Err(Error::bad_input(
            "a command's steps cannot be told from its start-up, so they cannot be timed; bound the whole run with \
             --trial-timeout, or report step_seconds from a --worker",
        ));
    }
    let (mut backend, search) = args.workload.prepare(launcher, args.search.apply(Search::new()))?;
    let search = search.with_interrupt(signals::interrupt()?);
    let progress = Progress::start();
    let result = search.run_with(&mut backend, |event| progress.show(&event));
    drop((backend, progress));

    let report = result?;
    output::warnings(&report.warnings);
    summary::no_answer(&report).filter(|_| json).into_iter().for_each(output::progress);
    output::answer(json, &report, &summary::of(&report))?;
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
