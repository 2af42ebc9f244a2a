//! What a user should know before relying on a report.

use batchfit_backend::{Mode, Pool, Purpose};

use crate::creep::Creep;
use crate::guide::Guide;
use crate::{LimitedBy, Objective, Report, Search, Stopped, TrialRecord, creep, recommend, throughput};

pub(crate) fn about(report: &Report, search: &Search, guide: &Guide<'_>, target: Option<u64>) -> Vec<String> {
    let checks = [
        never_failed(report, guide).filter(|_| search.hinted_slope().is_none() && search.effective_batch.is_none()),
        other_batch(report),
        overruled(report),
        suspected_limit(report),
        stepped_down(report),
        still_creeping(report, search),
        short_of_target(report, target),
        no_headroom(report, search, guide),
        untimed(report, search),
        noisy(report),
        single_step(search),
    ];
    checks.into_iter().flatten().collect()
}

fn never_failed(report: &Report, guide: &Guide<'_>) -> Option<String> {
    if report.stopped != Stopped::MaxSize || report.limited_by.is_some() || guide.size_at(1.0).is_some() {
        return None;
    }
    let mut searched = report.trials.iter().filter(|trial| trial.purpose == Purpose::Search);
    searched.nth(usize::from(!report.cached))?;
    let evidence = if guide.has_readings() { " and no reading of memory grew" } else { "" };
    Some(format!(
        "nothing failed up to {}{evidence}: the size may not reach the model. If it does, raise max",
        report.largest?
    ))
}

fn other_batch(report: &Report) -> Option<String> {
    let size = report.recommended?;
    let seen = report.trials.iter().filter(|trial| trial.size == size).filter_map(TrialRecord::batch_seen).max()?;
    (seen != size).then(|| {
        format!("at size {size} the model saw a batch of {seen}: the script divides, multiplies or reshapes its batch")
    })
}

fn overruled(report: &Report) -> Option<String> {
    let passed_later = |at: usize, size| {
        report.trials[at..].iter().any(|later| later.size == size && later.fits() && later.purpose == Purpose::Search)
    };
    let failures = report.trials.iter().enumerate().filter(|(_, trial)| trial.outcome.failure().is_some());
    let size = failures.map(|(at, trial)| (at, trial.size)).find(|&(at, size)| passed_later(at, size))?.1;
    Some(format!(
        "{size} failed once, and then passed in a fresh process: another job shares the device, a failure strands \
         memory in the worker, or steps differ in size"
    ))
}

pub(crate) fn leaking(leak: &Creep<'_>) -> String {
    format!(
        "{} fills at a steady pace from step to step, and would be full by step {:.0}; if the run is shorter or the \
         growth ends, give --confirm-steps with enough steps to show that",
        leak.pool.name, leak.full_at
    )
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

fn short_of_target(report: &Report, target: Option<u64>) -> Option<String> {
    let target = target.filter(|&target| !report.confirmed && Some(target) != report.recommended)?;
    Some(format!(
        "{target} would be the size to use, but it was not confirmed, and only a size that ran is recommended"
    ))
}

fn no_headroom(report: &Report, search: &Search, guide: &Guide<'_>) -> Option<String> {
    let failed = report.smallest_failed.filter(|_| report.confirmed && report.limited_by == Some(LimitedBy::Memory))?;
    // A step down is counted from the confirmation that failed, and the headroom from the last size before a failure.
    let stepped_down = report.trials.iter().any(|trial| trial.size == failed && trial.purpose == Purpose::Confirm);
    let limit = if stepped_down { failed } else { failed - 1 };
    // Where the next size allowed is far off, only the readings tell how near the limit is.
    let is_next = search.allowed_up_to(limit) == Some(limit);
    let in_proportion = report.trials.last().and_then(|trial| Some(trial.size as f64 / trial.peak_share?));
    let limit =
        guide.size_at(1.0).or(in_proportion).filter(|_| !is_next).map_or(limit, |full_at| limit.min(full_at as u64));
    let size = report.recommended.filter(|&size| size > recommend::below(limit, search.headroom))?;
    Some(format!("{size} leaves less than the headroom, because no smaller size is allowed"))
}

fn still_creeping(report: &Report, search: &Search) -> Option<String> {
    // Growth in the longest run has been looked into, and has either settled or is a leak.
    if search.confirm_steps.is_none() && report.trials.iter().any(|trial| trial.steps == creep::longest_steps(search)) {
        return None;
    }
    let creep = creep::seen(search, &report.trials, &report.memory).filter(|creep| creep.pool.name != Pool::HOST)?;
    Some(format!(
        "{} was still filling from step to step; at that pace it is full by step {:.0}",
        creep.pool.name, creep.full_at
    ))
}

fn untimed(report: &Report, search: &Search) -> Option<String> {
    let pass = report.trials.iter().find_map(|trial| trial.outcome.measurement())?;
    (search.objective == Objective::Throughput && pass.step_seconds().is_none())
        .then(|| "the workload does not time its steps, so this is the largest size, whatever its speed".to_owned())
}

fn noisy(report: &Report) -> Option<String> {
    let noise = report.throughput.iter().filter_map(|point| point.noise).fold(0.0, f64::max);
    (noise > 1.0 - throughput::AS_GOOD).then(|| {
        format!(
            "step times vary by up to {:.0}%, more than the 5% that tells sizes apart; try a quieter machine",
            noise * 100.0
        )
    })
}

fn single_step(search: &Search) -> Option<String> {
    (search.run.mode() == Mode::Train && search.steps == 1)
        .then(|| "a trial of one step misses the optimizer's state, so the largest size may be too high".to_owned())
}
