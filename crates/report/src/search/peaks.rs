//! The peak against the size.

use batchfit_backend::Pool;
use batchfit_search::{LimitedBy, Report, TrialRecord};
use maud::{Markup, html};

use super::fit::Line;
use super::{axis_name, outcome};
use crate::chart::{Axis, Chart, Mark, Stroke};
use crate::units::{bytes, known_capacity};

/// A failure this many times the largest pass would crowd every pass into a corner of a linear axis.
const FAR_FAILURE: u64 = 5;
/// Readings below this share of their pool do not explain a failure.
const LOW_SHARE: f64 = 0.1;
/// Enough for a line to look smooth on a logarithmic axis.
const LINE_SEGMENTS: u32 = 48;

pub(super) fn section(report: &Report) -> Markup {
    let trials: Vec<_> =
        report.trials.iter().filter(|trial| trial.fits() || trial.outcome.failure().is_some()).collect();
    let Some(widest) = trials.iter().map(|trial| trial.size).max() else { return html! {} };
    let sizes = if widest / FAR_FAILURE >= report.largest.unwrap_or(1) {
        Axis::logarithmic(axis_name(report), trials.iter().map(|trial| trial.size))
    } else {
        Axis::whole(axis_name(report), widest)
    };
    html! {
        section #peaks {
            @if let Some(pool) = tightest_pool(report) {
                h2 { "Peak memory against size" }
                (peaks(report, &trials, pool, sizes, widest))
            } @else {
                h2 { "Outcome against size" }
                (outcomes(report, &trials, sizes))
                p .muted { "No trial gave a reading of its memory." }
            }
        }
    }
}

/// The pool that the trials came nearest to filling.
fn tightest_pool(report: &Report) -> Option<&Pool> {
    let fullest = |pool| {
        let highest = report.trials.iter().filter_map(|trial| peak(trial, pool)).reduce(f64::max)?;
        Some((pool, highest / pool.capacity_bytes as f64))
    };
    report.memory.iter().filter_map(fullest).max_by(|a, b| a.1.total_cmp(&b.1)).map(|(pool, _)| pool)
}

fn peak(trial: &TrialRecord, pool: &Pool) -> Option<f64> {
    Some(trial.outcome.measurement()?.peak_bytes(&pool.name)? as f64)
}

fn peaks(report: &Report, trials: &[&TrialRecord], pool: &Pool, sizes: Axis, widest: u64) -> Markup {
    let capacity = known_capacity(pool).map(|bytes| bytes as f64);
    let mut passes: Vec<_> = trials.iter().filter_map(|trial| Some((trial.size as f64, peak(trial, pool)?))).collect();
    passes.sort_by(|a, b| a.0.total_cmp(&b.0));
    let highest = passes.iter().map(|pass| pass.1).fold(capacity.unwrap_or(1.0), f64::max);
    let mut chart = Chart::new(sizes, Axis::bytes(&format!("Peak in {}", pool.name), highest));
    if let Some(capacity) = capacity {
        chart.level(&format!("Capacity: {}", bytes(pool.capacity_bytes)), capacity);
    }
    let stays_low = capacity.is_some_and(|capacity| passes.iter().all(|pass| pass.1 < capacity * LOW_SHARE));
    let fit = Line::through(&passes);
    if let Some(line) = fit {
        let growth = line.size_at(highest).min(widest as f64).max(line.from) / line.from;
        let sizes = (0..=LINE_SEGMENTS).map(|step| line.from * growth.powf(f64::from(step) / f64::from(LINE_SEGMENTS)));
        chart.line(Stroke::Dashed, "Fit", &sizes.map(|size| (size, line.at(size))).collect::<Vec<_>>());
    }
    let (failed_at, place) = capacity.map_or((highest, "highest peak"), |capacity| (capacity, "capacity"));
    mark_trials(&mut chart, report, trials, |trial| if trial.fits() { peak(trial, pool) } else { Some(failed_at) });
    html! {
        (chart.draw("The peak of each trial against its size; the table of trials has the figures"))
        p .muted {
            @if let Some(line) = fit {
                "From size " (line.from) " on, each further one adds about " (bytes(line.slope.round() as u64)) ". "
            }
            @if stays_low && report.limited_by == Some(LimitedBy::Memory) {
                "These readings stay far below the capacity, so some other memory may have run out. "
            }
            @if trials.iter().any(|trial| !trial.fits()) { "A failed trial has no peak, and stands at the " (place) "." }
        }
    }
}

fn outcomes(report: &Report, trials: &[&TrialRecord], sizes: Axis) -> Markup {
    let mut chart = Chart::new(sizes, Axis::rows("Outcome", &["passed", "failed"]));
    mark_trials(&mut chart, report, trials, |trial| Some(if trial.fits() { 1.0 } else { 2.0 }));
    chart.draw("The outcome of each trial against its size; the table of trials has the figures")
}

fn mark_trials(chart: &mut Chart, report: &Report, trials: &[&TrialRecord], y: impl Fn(&TrialRecord) -> Option<f64>) {
    let kind = |trial: &TrialRecord| match trial.fits() {
        true if Some(trial.size) == report.recommended => (Mark::Diamond, "Recommended"),
        true => (Mark::Dot, "Passed"),
        false => (Mark::Cross, "Failed"),
    };
    // Near the limit the marks overlap, and the later kind lies on top.
    for layer in [Mark::Dot, Mark::Cross, Mark::Diamond] {
        for trial in trials.iter().filter(|trial| kind(trial).0 == layer) {
            let tip = format!("{}: {}", trial.size, outcome(trial));
            y(trial).into_iter().for_each(|y| chart.mark(layer, kind(trial).1, (trial.size as f64, y), &tip));
        }
    }
}
