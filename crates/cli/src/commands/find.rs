//! `batchfit find`.

use batchfit::{Given, HtmlReport, Report, Search, Stopped};

use crate::context::Context;
use crate::error::{Error, Status};
use crate::flags::config::ConfigFlags;
use crate::flags::report::ReportFlag;
use crate::flags::search::SearchFlags;
use crate::flags::values::parse_positive;
use crate::flags::workload::WorkloadFlags;
use crate::output::progress::Progress;
use crate::output::{Answer, find as summary};

const EXAMPLES: &str = "\
Examples:
  batchfit find                                     a built-in model under a small budget
  batchfit find --model gpt2 --seq-len 128          a preset, a config.json, a folder or a hub id
  batchfit find -- python train.py --bs {batch}     any command; the size is also in $BATCHFIT_SIZE
  batchfit find --ok-steps 3 --config c.yaml --key train.bs -- python train.py
  batchfit find --worker -- PROGRAM ARGS            a program that speaks the worker protocol";

/// Measure the largest size that fits, in isolated trials
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    #[command(flatten)]
    workload: WorkloadFlags,
    #[command(flatten)]
    config: ConfigFlags,
    #[command(flatten)]
    search: SearchFlags,
    /// Only check, in one confirmation, that this size still fits; the exit code is 1 if not
    #[arg(long, value_name = "N", value_parser = parse_positive, help_heading = "The answer")]
    require: Option<u64>,
    #[command(flatten)]
    page: ReportFlag,
}

pub(super) fn run(args: &Args, context: &Context<'_>) -> Result<Answer, Error> {
    args.page.check(&[args.workload.inputs(), vec![("--config", args.config.file.as_deref())]].concat())?;
    if args.workload.trial.program.hides_steps() && args.search.needs_step_times() {
        return Err(Error::bad_input(
            "a command's steps cannot be told from its start-up, so they cannot be timed; count a PyTorch script's with \
             --ok-steps, bound the whole run with --trial-timeout, or report step_seconds from a --worker",
        ));
    }
    let search = args.search.apply(Search::new());
    let search = search.given(args.require, Search::with_require);
    let (mut backend, search) = args.workload.prepare(search, context, |command| args.config.apply(command))?;
    let mut progress = Progress::start(context);
    let result = args.search.cache().run_with(&search, &mut backend, |event| progress.show(&event));
    drop((backend, progress));

    let report = match result {
        Ok(report) => report,
        Err(error) => {
            let Some(report) = error.report().cloned() else { return Err(error.into()) };
            let so_far =
                Answer::new(context, &report, summary::so_far(&report).unwrap_or_default()).with_error(error.into());
            return Ok(args.page.write(so_far, context, || Ok(HtmlReport::search(&report))));
        }
    };
    let text = args.require.map_or_else(|| summary::of(&report), |size| summary::of_required(&report, size));
    let mut answer = Answer::new(context, &report, text.clone()).with_warnings(&report.warnings);
    if context.json && report.largest.is_none() {
        answer = answer.with_aside(text);
    }
    let answer = answer.with_status(status(&report, args.search.confirms()));
    Ok(args.page.write(answer, context, || Ok(HtmlReport::search(&report))))
}

fn status(report: &Report, confirms: bool) -> Status {
    match report.stopped {
        Stopped::Interrupted => Status::Interrupted,
        _ if report.largest.is_none() => Status::NoAnswer,
        Stopped::Converged | Stopped::MaxSize if confirms && report.recommended.is_none() => Status::NoAnswer,
        _ => Status::Answer,
    }
}
