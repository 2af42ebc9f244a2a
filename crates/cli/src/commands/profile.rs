//! `batchfit profile`.

use std::path::PathBuf;
use std::time::Duration;

use batchfit::{Event, Given, HtmlReport, ProfileFile, Search, SearchError, Stopped};
use batchfit_plan::ProfileDocument;

use crate::context::Context;
use crate::error::{Error, Status};
use crate::flags::distinct;
use crate::flags::report::ReportFlag;
use crate::flags::values::{parse_duration, parse_whole, path_parser};
use crate::flags::workload::WorkloadFlags;
use crate::output::json::{NoProfile, versioned};
use crate::output::progress::Progress;
use crate::output::{Answer, profile as summary};

const PROFILE: &str = "The profile";
const EXAMPLES: &str = "\
Examples:
  batchfit profile --model gpt2 --seq-len 512 --out profile.json
  batchfit profile --backend pytorch --model t5-small --seq-len 512 --target-len 256 --out t5.json
  batchfit profile --seq-len 1024 --out profile.json --worker -- PROGRAM ARGS";

/// Measure the largest batch at every length, for `batchfit plan`
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(mut_arg("seq_len", |flag| flag.help("The longest source to measure [default: the model's limit up to 2048, or 1024]")))]
#[command(mut_arg("target_len", |flag| flag.help("The longest target to measure, for an encoder-decoder [default: as the source]")))]
#[command(mut_arg("axis", |flag| flag.help("The model's axis for the source's length [default: seq_len]")))]
#[command(mut_arg("shapes", |flag| flag.help("The inputs at their longest, such as '(-1, 512)': the second dimension varies")))]
#[command(mut_arg("set", |flag| flag.help("Fix another axis of the model")))]
#[command(mut_arg("ok_pattern", |flag| flag.hide(true)), mut_arg("ok_after", |flag| flag.hide(true)))]
#[command(mut_arg("ok_steps", |flag| flag.hide(true)))]
#[command(mut_arg("command", |flag| flag.help("The worker and its arguments. No shell reads them")))]
pub(super) struct Args {
    #[command(flatten)]
    workload: WorkloadFlags,
    /// Save the profile here
    #[arg(long, value_name = "FILE", value_parser = path_parser(), help_heading = PROFILE)]
    out: Option<PathBuf>,
    /// The largest batch to try [default: 16777216]
    #[arg(long, value_name = "N", value_parser = parse_whole::<u64>, visible_alias = "max", help_heading = PROFILE)]
    max_batch: Option<u64>,
    /// Give up after this long
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, help_heading = PROFILE)]
    time_limit: Option<Duration>,
    /// End a trial after this long, and count its batch as too large
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, help_heading = PROFILE)]
    trial_timeout: Option<Duration>,
    #[command(flatten)]
    page: ReportFlag,
}

pub(super) fn run(args: &Args, context: &Context<'_>) -> Result<Answer, Error> {
    let (out, inputs) = (("--out", args.out.as_deref()), args.workload.inputs());
    args.page.check(&[&inputs[..], &[out]].concat())?;
    distinct::check(out, &inputs)?;
    if args.workload.trial.program.is_command() {
        return Err(Error::bad_input(
            "a command makes its own inputs, so their lengths cannot be varied; add --worker if it speaks the worker protocol",
        ));
    }
    args.out.iter().try_for_each(|path| ProfileFile::new(path).check())?;
    let search = Search::new()
        .given(args.max_batch, Search::with_max)
        .given(args.time_limit, Search::with_time_limit)
        .given(args.trial_timeout, Search::with_trial_timeout);
    let (mut backend, search) = args.workload.prepare(search, context, |command| command)?;
    let (mut trials, mut progress) = (Vec::new(), Progress::start(context));
    let result = search.profile_with(&mut backend, |event| {
        progress.show(&event);
        if let Event::Profiled(trial) = event {
            trials.push(trial.clone());
        }
    });
    drop((backend, progress));

    let so_far = |stopped, message: &str| {
        Answer::new(context, &versioned(NoProfile { stopped, message, fit: (), trials: Some(&trials) }), String::new())
    };
    let profile = match result {
        Ok(profile) => profile,
        Err(SearchError::NoProfile { stopped, message, .. }) => {
            let status = if stopped == Stopped::Interrupted { Status::Interrupted } else { Status::NoAnswer };
            return Ok(so_far(stopped, &message).with_aside(format!("No profile: {message}.")).with_status(status));
        }
        Err(ref whole @ SearchError::Backend { ref error, .. }) if !trials.is_empty() => {
            return Ok(so_far(Stopped::Failed, error.shareable()).with_error(whole.clone().into()));
        }
        Err(error) => return Err(error.into()),
    };
    let answer =
        Answer::new(context, &ProfileDocument::of(&profile), summary::of(&profile)).with_warnings(&profile.warnings);
    // A file that cannot be written does not cost the answer.
    let answer = match args.out.as_ref().map(|path| (path, ProfileFile::new(path).save(&profile))) {
        Some((path, Ok(()))) => answer.with_aside(format!("Saved {}.", path.display())),
        Some((_, Err(error))) => answer.with_error(error.into()),
        None => answer,
    };
    Ok(args.page.write(answer, context, || Ok(HtmlReport::profile(&profile))))
}
