//! `batchfit profile`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use batchfit::{Event, Given, HtmlReport, Launcher, Profile, ProfileTrial, Purpose, Search, SearchError, Stopped};
use batchfit_plan::ProfileDocument;

use crate::answers::{NoProfile, versioned};
use crate::error::{Error, Status};
use crate::progress::{LOADING, awaited, peak_cell};
use crate::report_flag::ReportFlag;
use crate::units::{self, parse_duration, parse_whole, path_parser};
use crate::waiting::Waiting;
use crate::workload_flags::WorkloadFlags;
use crate::{distinct, output, profile_file, signals};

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
pub(crate) struct Args {
    #[command(flatten)]
    workload: WorkloadFlags,
    /// Save the profile here
    #[arg(long, value_name = "FILE", value_parser = path_parser(), help_heading = PROFILE)]
    out: Option<PathBuf>,
    /// Hold the buffers of data parallelism among so many GPUs [default: 1]
    #[arg(long, value_name = "N", value_parser = parse_whole::<u64>, help_heading = PROFILE)]
    gpus: Option<u64>,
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

pub(crate) fn run(args: &Args, launcher: &Launcher, json: bool, typed: &[OsString]) -> Result<Status, Error> {
    let (out, inputs) = (("--out", args.out.as_deref()), args.workload.inputs());
    args.page.check(&[&inputs[..], &[out]].concat())?;
    distinct::check(out, &inputs)?;
    if args.workload.program.is_command() {
        return Err(Error::bad_input(
            "a command makes its own inputs, so their lengths cannot be varied; add --worker if it speaks the worker protocol",
        ));
    }
    // Found out before the trials, not after them.
    args.out.as_deref().map(profile_file::draft).transpose()?;
    let search = Search::new()
        .given(args.gpus, Search::with_gpus)
        .given(args.max_batch, Search::with_max)
        .given(args.time_limit, Search::with_time_limit)
        .given(args.trial_timeout, Search::with_trial_timeout);
    let (mut backend, search) = args.workload.prepare(launcher, search, |command| command)?;
    let (mut trials, mut waiting) = (Vec::new(), Waiting::begin(LOADING.to_owned()));
    let result = search.with_interrupt(signals::interrupt()?).profile_with(&mut backend, |event| {
        match event {
            Event::Trying(trial) => waiting = Waiting::begin(awaited(trial)),
            Event::Profiled(trial) => trials.push(trial.clone()),
            _ => {}
        }
        show(event);
    });
    drop(waiting);
    let so_far = |stopped, message: &str| match json {
        true => output::json(&versioned(NoProfile { stopped, message, fit: (), trials: Some(&trials) })),
        false => Ok(()),
    };
    let profile = match result {
        Ok(profile) => profile,
        Err(SearchError::NoProfile { stopped, message, .. }) => {
            output::progress(format_args!("No profile: {message}."));
            so_far(stopped, &message)?;
            return Ok(if stopped == Stopped::Interrupted { Status::Interrupted } else { Status::NoAnswer });
        }
        Err(error) => {
            if let SearchError::Backend { error, .. } = &error
                && !trials.is_empty()
            {
                so_far(Stopped::Failed, error.shareable())?;
            }
            return Err(error.into());
        }
    };
    drop(backend);
    output::warnings(&profile.warnings);
    let saved = args.out.as_deref().map(|path| profile_file::save(&profile, path)).transpose();
    let printed = output::answer(json, &ProfileDocument::of(&profile), &summary(&profile));
    saved.and(args.page.write(typed, || Ok(HtmlReport::profile(&profile)))).and(printed).map(|_| Status::Answer)
}

fn show(event: Event<'_>) {
    match event {
        Event::Ready { .. } => {
            output::progress(format_args!(
                "{:>15}  {:>13}  {:<13}  {:>16}  {:>7}",
                "batch", "length", "outcome", "peak", "time"
            ));
        }
        Event::Profiled(&ProfileTrial {
            size,
            seq_len,
            target_len,
            purpose,
            ref outcome,
            peak_bytes,
            peak_share,
            seconds,
            ..
        }) => {
            let purpose = if purpose == Purpose::Confirm { "check" } else { "try" };
            let lengths = format!("{seq_len}{}", target_len.map(|length| format!(" + {length}")).unwrap_or_default());
            let (outcome, peak) = (outcome.replace('_', " "), peak_cell(peak_bytes, peak_share));
            output::progress(format_args!(
                "{purpose:<7}{size:>8}  {lengths:>13}  {outcome:<13}  {peak:>16}  {seconds:>5.1} s"
            ));
        }
        _ => {}
    }
}

/// The largest batch for each source length, and across for each target length.
fn summary(profile: &Profile) -> String {
    let curve = profile.curve();
    let rows: Vec<_> = curve.chunk_by(|a, b| a.seq_len == b.seq_len).collect();
    let line = |first: &dyn ToString, cells: Vec<String>| {
        cells.iter().fold(format!("{:>7}", first.to_string()), |line, cell| format!("{line} {cell:>9}"))
    };
    let heads = rows[0].iter().map(|point| point.target_len.map_or("batch".to_owned(), |length| length.to_string()));
    let body =
        rows.iter().map(|row| line(&row[0].seq_len, row.iter().map(|point| point.max_batch.to_string()).collect()));
    let table = [line(&"seq_len", heads.collect())].into_iter().chain(body).collect::<Vec<_>>().join("\n");
    let across = if profile.target_len.is_some() { ", with target_len across" } else { "" };

    let facts = [("of", &profile.model), ("with", &profile.framework), ("on", &profile.device)];
    let facts: String = facts.iter().filter_map(|(word, fact)| Some(format!(" {word} {}", fact.as_ref()?))).collect();
    let checked = if profile.confirmed { "passed" } else { "did not pass" };
    format!(
        "\nThe largest batch by the fit{across}:\n\n{table}\n\nFitted to {} trials{facts}.\nAt the longest and the shortest \
         lengths, the {} of it that a plan fills {checked} in a fresh process.",
        profile.trials.len(),
        units::percent(Profile::DEFAULT_THRESHOLD),
    )
}
