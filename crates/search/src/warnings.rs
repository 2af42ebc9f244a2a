//! What a user should know before relying on a report.

use batchfit_backend::{Mode, Purpose};

use crate::guide::Guide;
use crate::{Report, Search, Stopped, recommend};

pub(crate) fn about(report: &Report, search: &Search, guide: &Guide) -> Vec<String> {
    let checks = [
        never_failed(report, guide),
        suspected_limit(report),
        stepped_down(report),
        short_of_target(report, search),
        single_step(search),
    ];
    checks.into_iter().flatten().collect()
}

fn never_failed(report: &Report, guide: &Guide) -> Option<String> {
    if report.stopped != Stopped::MaxSize || report.limited_by.is_some() || guide.size_at(1.0).is_some() {
        return None;
    }
    let mut searched = report.trials.iter().filter(|trial| trial.purpose == Purpose::Search);
    searched.nth(1)?;
    let evidence = if guide.has_readings() { " and memory hardly grew" } else { "" };
    Some(format!(
        "nothing failed up to {}{evidence}: the size may not reach the model. If it does, raise max",
        report.largest?
    ))
}

fn suspected_limit(report: &Report) -> Option<String> {
    let size = report.smallest_failed?;
    let failure = report.trials.iter().filter(|trial| trial.size == size).find_map(|trial| trial.outcome.failure())?;
    failure
        .suspected
        .then(|| format!("the cause of the failure at {size} is suspected, not certain: {}", failure.message))
}

fn stepped_down(report: &Report) -> Option<String> {
    let size = report.smallest_failed?;
    report.trials.iter().find(|trial| trial.purpose == Purpose::Confirm && trial.size == size)?.outcome.failure()?;
    let passed = report.trials.iter().filter(|trial| trial.fits()).map(|trial| trial.size).max()?;
    Some(format!(
        "{passed} passed the search, but {size} failed its confirmation: memory creeps up over steps, differs between \
         runs, or does not rise steadily with the size"
    ))
}

fn short_of_target(report: &Report, search: &Search) -> Option<String> {
    let largest = report.largest.filter(|_| !report.confirmed)?;
    match recommend::candidate(search, &report.trials) {
        None if search.multiple_of > 1 => {
            Some(format!("no multiple of {} fits: the largest size is {largest}", search.multiple_of))
        }
        Some(target) if Some(target) != report.recommended => Some(format!(
            "{target} would leave the headroom, but it was not confirmed, and only a size that ran is recommended"
        )),
        _ => None,
    }
}

fn single_step(search: &Search) -> Option<String> {
    (search.mode == Mode::Train && search.steps == 1)
        .then(|| "a trial of one step misses the optimizer's state, so the largest size may be too high".to_owned())
}
