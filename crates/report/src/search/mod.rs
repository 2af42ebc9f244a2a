//! A search.

mod fit;
mod peaks;
mod throughput;

use batchfit_backend::{Outcome, Purpose};
use batchfit_search::{LimitedBy, Report, Stopped, TooMuch, TrialRecord};
use maud::{Markup, html};

use crate::HtmlReport;
use crate::parts::{self, Fact, number, tile};
use crate::text::printable;
use crate::units::{bytes, count, percent, pool};

impl HtmlReport {
    /// The answer, the peak against the size, the throughput if it was measured, and every trial.
    pub fn search(report: &Report) -> Self {
        let body = html! {
            (verdict(report))
            @if let Some(error) = &report.error { pre { code #error { (printable(error)) } } }
            (tiles(report))
            (parts::warnings(&report.warnings))
            (peaks::section(report))
            (throughput::section(report))
            (trials(report))
        };
        Self::new("find", report.model.as_deref().unwrap_or("Your program"), body, facts(report))
    }
}

fn verdict(report: &Report) -> Markup {
    let size = report.axis.as_deref().unwrap_or("size");
    let (headline, proof) = match (report.recommended, report.largest) {
        _ if report.error.is_some() => ("The search failed".to_owned(), ""),
        (Some(chosen), _) if report.confirmed => {
            (format!("Use {size} {chosen}"), "It passed again in a fresh process. ")
        }
        (Some(chosen), _) => (format!("Use {size} {chosen}"), "It passed in the search, and was not confirmed. "),
        (None, Some(largest)) => (format!("The largest {size} that passed is {largest}"), "None is recommended. "),
        (None, None) if report.limited_by == Some(LimitedBy::Memory) => match report.smallest_failed {
            Some(failed @ 2..) => (format!("Nothing fits at {size} {failed}"), "No smaller one was tried. "),
            _ => ("Nothing fits".to_owned(), ""),
        },
        (None, None) => ("Nothing passed".to_owned(), ""),
    };
    let ending = match (report.stopped, report.too_much) {
        (Stopped::Failed, _) => "The trials until then are below.",
        (_, Some(TooMuch::Weights)) => "The weights alone are too much.",
        (_, Some(TooMuch::Leak)) => "Short trials passed, but no size holds in longer runs: memory may leak.",
        (_, Some(_)) => "A step at the smallest size allowed is too much.",
        (Stopped::Converged, _) => "The search converged.",
        (Stopped::MaxSize, _) => "The search reached the largest size allowed.",
        (Stopped::MaxTrials, _) => "The search used up its trials, so a larger size may fit.",
        (Stopped::TimeLimit, _) => "The search used up its time, so a larger size may fit.",
        (Stopped::NothingFits, _) => "No size that is allowed works.",
        _ => "The search was interrupted, so a larger size may fit.",
    };
    let good =
        if report.largest.is_none() || report.error.is_some() { Some(false) } else { report.recommended.map(|_| true) };
    parts::verdict(good, headline, format!("{proof}{ending}{}", why_below_the_largest(report)))
}

fn why_below_the_largest(report: &Report) -> String {
    let (Some(chosen), Some(largest)) = (report.recommended, report.largest) else { return String::new() };
    if chosen >= largest {
        return String::new();
    }
    let is_refused = |trial: &&TrialRecord| trial.purpose == Purpose::Confirm && trial.outcome.failure().is_some();
    let why = match report.trials.iter().rfind(is_refused) {
        Some(trial) => format!("{} did not hold in a longer run", trial.size),
        None if !report.throughput.is_empty() => "no size with room to spare is clearly faster".to_owned(),
        None => "some memory is left free as headroom, since a long run needs more than a short trial".to_owned(),
    };
    format!(" Less than the largest, {largest}, is recommended: {why}.")
}

fn tiles(report: &Report) -> Markup {
    let bound = |label, key, size: Option<u64>, fits| {
        let trial = report.trials.iter().rfind(|trial| Some(trial.size) == size && trial.fits() == fits);
        let note = trial.map(|trial| peak(trial).map_or_else(|| outcome(trial), |peak| format!("peak {peak}")));
        html! { @if let Some(size) = size { (tile(label, number(key, size), note.unwrap_or_default())) } }
    };
    let seconds: f64 = report.trials.iter().map(|trial| trial.seconds).sum();
    html! {
        dl .tiles {
            (bound("Recommended", "recommended", report.recommended, true))
            (bound("Largest", "largest", report.largest, true))
            (bound("Smallest failed", "smallest_failed", report.smallest_failed, false))
            @if let Some(way) = report.accumulation {
                (tile("Accumulation", number("accumulation.steps", way.steps), way.to_string()))
            }
            (tile("Trials", report.trials.len(), format!("in {seconds:.1} s")))
        }
    }
}

fn trials(report: &Report) -> Markup {
    let trials = &report.trials;
    let rows = html! {
        @for trial in trials {
            tr {
                td .figure { (trial.size) }
                td {
                    @if trial.outcome == Outcome::Cancelled { (outcome(trial)) }
                    @else { (parts::badge(trial.fits(), &outcome(trial))) }
                    @if trial.purpose == Purpose::Confirm { span .muted { " confirmation" } }
                    @if let Some(failure) = trial.outcome.failure() { p .message.muted { (printable(&failure.message)) } }
                }
                td .figure { (peak(trial).unwrap_or("–".to_owned())) }
                td .figure { (format!("{:.1} s", trial.seconds)) }
            }
        }
    };
    html! {
        @if !trials.is_empty() {
            section #trials {
                h2 { "Trials, in order" }
                (parts::table("Trials", &["#Size", "Outcome", "#Peak", "#Time"], rows))
            }
        }
    }
}

fn facts(report: &Report) -> Vec<Fact> {
    let list = |items: Vec<String>| Some(items.join("\n")).filter(|list| !list.is_empty());
    parts::known([
        ("Model", report.model.clone()),
        ("Parameters", report.parameters.map(count)),
        parts::measured(report.framework.as_deref(), report.mode),
        parts::in_flight(report.concurrency),
        ("Device", report.device.clone()),
        ("Memory", list(report.memory.iter().map(pool).collect())),
        ("Inputs", list(report.inputs.iter().map(ToString::to_string).collect())),
    ])
}

fn axis_name(report: &Report) -> &str {
    report.axis.as_deref().unwrap_or("Size")
}

fn outcome(trial: &TrialRecord) -> String {
    let suspected = trial.outcome.failure().is_some_and(|failure| failure.suspected);
    format!("{}{}", trial.outcome.name().replace('_', " "), if suspected { " (suspected)" } else { "" })
}

/// The peak, with its share of the pool if the pool's size is known.
fn peak(trial: &TrialRecord) -> Option<String> {
    let share = trial.peak_share.map(|share| format!(", {}", percent(share))).unwrap_or_default();
    Some(bytes(trial.peak_bytes?) + &share)
}
