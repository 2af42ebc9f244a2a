//! A search's report, for people.

use batchfit::{LimitedBy, Mode, Pool, Purpose, Report, Stopped, TooMuch, TrialRecord};
use batchfit_report::units;

use super::plot;
use super::text::labelled;

pub(crate) fn of(report: &Report) -> String {
    let Some(largest) = report.largest else { return no_answer(report).unwrap_or_default() };
    let mut rows = Vec::new();
    if let Some(size) = report.recommended {
        let proof = match report.confirmation() {
            Some(trial) => format!("confirmed in a fresh process{}", peak(trial)),
            None => "passed the search, not confirmed".to_owned(),
        };
        rows.push(("recommended", format!("{size}  ({proof})")));
    }
    rows.extend(report.confirmation().and_then(step).map(|step| ("each step", step)));
    if report.concurrency > 1 {
        rows.push(("in flight", format!("{} batches of that size; each peak counts them all", report.concurrency)));
    }
    rows.extend(report.accumulation.map(|accumulation| ("effective batch", accumulation.to_string())));
    let at_largest = report.trials.iter().find(|trial| trial.size == largest && trial.fits());
    rows.push(("largest", format!("{largest}  (passed{})", at_largest.map(peak).unwrap_or_default())));
    if let Some(trial) = limiting_trial(report) {
        rows.push(("smallest failed", format!("{}  ({})", trial.size, cause(trial))));
    }
    rows.push(("stopped", stopped(report).to_owned()));
    rows.push(("run", report.run.to_string()));
    rows.push(("measured", measured(report)));
    let sections = [plot::peaks(report), plot::throughput(report), Some(labelled(rows))];
    sections.into_iter().flatten().map(|section| format!("\n{section}")).collect::<Vec<_>>().join("\n")
}

/// The bounds of a search that has failed, if it had found any.
pub(crate) fn so_far(report: &Report) -> Option<String> {
    let bounds = [("largest so far", report.largest), ("smallest failed", report.smallest_failed)];
    let rows: Vec<_> = bounds.into_iter().filter_map(|(label, size)| Some((label, size?.to_string()))).collect();
    (!rows.is_empty()).then(|| format!("\n{}\n", labelled(rows)))
}

/// Whether the size of `--require` fits.
pub(crate) fn of_required(report: &Report, size: u64) -> String {
    match report.trials.last() {
        Some(trial) if trial.fits() => {
            format!("{size} fits  (confirmed in a fresh process{})\nrun  {}", peak(trial), report.run)
        }
        Some(trial) if trial.outcome.failure().is_some() => {
            format!("{size} does not fit  ({})\nrun  {}", cause(trial), report.run)
        }
        _ => no_answer(report).unwrap_or_default(),
    }
}

/// Why there is no size to give, if there is none.
pub(crate) fn no_answer(report: &Report) -> Option<String> {
    const SMALLER: &str = "a lower precision, a smaller model or more memory";
    if report.largest.is_some() {
        return None;
    }
    let last = limiting_trial(report).or(report.trials.last()).filter(|trial| trial.outcome.failure().is_some());
    let evidence = last.map(|trial| format!("\nAt size {}: {}", trial.size, cause(trial))).unwrap_or_default();
    let explanation = match (report.stopped, report.too_much, report.limited_by) {
        (_, Some(TooMuch::Weights), _) => format!("Nothing fits: the weights alone are too much. Try {SMALLER}."),
        (_, Some(TooMuch::Leak), _) => {
            "Nothing holds: short trials passed, but no size lasts in a longer run. Memory that grows with each \
             step is a leak; look for tensors that the loop keeps."
                .into()
        }
        (_, Some(_), _) => {
            let sample = match report.smallest_failed {
                Some(size) if size > 1 => format!("the smallest size allowed, {size},"),
                _ => "the first sample".to_owned(),
            };
            let with = if report.mode == Mode::Train { " with its gradients and optimizer state" } else { "" };
            let weights = match report.memory.first().and_then(loaded) {
                Some(loaded) => format!("The weights fit ({loaded}), but a step"),
                None => "A step".to_owned(),
            };
            format!("Nothing fits. {weights} on {sample}{with} is too much. Try shorter inputs, {SMALLER}.")
        }
        (Stopped::NothingFits, _, Some(LimitedBy::Timeout)) => {
            "Nothing passed in time. Raise --trial-timeout or --max-step-time; a command's loading counts towards the \
             first, unless --ok-steps tells where that ends."
                .into()
        }
        (Stopped::NothingFits, ..) => "Nothing fits: no size that is allowed works. Check --min and --max.".into(),
        (Stopped::TimeLimit, ..) => "Nothing passed in time. Raise --time-limit, or lower --start.".into(),
        (Stopped::MaxTrials, ..) => {
            "Nothing passed in the trials allowed. Raise --max-trials, or lower --start.".into()
        }
        _ => "Interrupted before any size passed.".into(),
    };
    Some(format!("{explanation}{evidence}\nrun  {}", report.run))
}

/// What was seen of a script's own steps.
fn step(trial: &TrialRecord) -> Option<String> {
    let batch = trial.batch_seen()?;
    let seconds = trial.outcome.measurement()?.step_seconds();
    Some(format!("a batch of {batch}{}", seconds.map(|seconds| format!(" in {seconds:.3} s")).unwrap_or_default()))
}

fn loaded(pool: &Pool) -> Option<String> {
    Some(format!("{} of {}", units::bytes(pool.loaded_bytes?), units::capacity(pool)))
}

fn limiting_trial(report: &Report) -> Option<&TrialRecord> {
    report.trials.iter().rfind(|trial| Some(trial.size) == report.smallest_failed && trial.outcome.failure().is_some())
}

fn cause(trial: &TrialRecord) -> String {
    let message = trial.outcome.failure().and_then(|failure| failure.message.lines().next()).unwrap_or_default();
    format!("{}: {message}", trial.outcome.name().replace('_', " "))
}

fn peak(trial: &TrialRecord) -> String {
    let share = trial.peak_share.map(|share| format!(", {}", units::percent(share))).unwrap_or_default();
    trial.peak_bytes.map(|bytes| format!("; peak {}{share}", units::bytes(bytes))).unwrap_or_default()
}

fn stopped(report: &Report) -> &'static str {
    match (report.stopped, report.limited_by) {
        (Stopped::Converged, _) => "converged",
        (Stopped::MaxSize, Some(LimitedBy::SizeLimit)) => "at the largest size that the model takes",
        (Stopped::MaxSize, _) => "at the largest size allowed; a larger one may fit",
        (Stopped::MaxTrials, _) => "at --max-trials; a larger size may fit",
        (Stopped::TimeLimit, _) => "at --time-limit; this is the best size so far",
        _ => "interrupted; this is the best size so far",
    }
}

fn measured(report: &Report) -> String {
    let phrase =
        |before: &str, name: &Option<String>| name.as_ref().map(|name| format!(" {before} {name}")).unwrap_or_default();
    let what = match (&report.framework, report.mode) {
        (None, _) => "your program",
        (_, Mode::Train) => "training",
        (_, Mode::Generate) => "generation",
        _ => "inference",
    };
    let searched = report.trials.iter().filter(|trial| trial.purpose == Purpose::Search).count();
    format!(
        "{} for {what}{}{}{}, in {searched} search trial{}{} and {:.1} s",
        report.axis.as_deref().unwrap_or("the size"),
        phrase("of", &report.model),
        phrase("with", &report.framework),
        phrase("on", &report.device),
        if searched == 1 { "" } else { "s" },
        if report.cached { " from a remembered result" } else { "" },
        report.trials.iter().map(|trial| trial.seconds).sum::<f64>(),
    )
}
