//! A profile's trials against its fit.

use std::collections::BTreeSet;

use batchfit_plan::{Profile, ProfileTrial};
use maud::{Markup, html};

use super::{fits, lengths, source_name};
use crate::chart::{Axis, Chart, Mark, Point, Stroke};
use crate::units::bytes;

/// A chart for each target length that was tried.
pub(super) fn limits(profile: &Profile) -> Markup {
    let targets: BTreeSet<_> =
        profile.trials.iter().map(|trial| trial.target_len).chain([profile.target_len]).collect();
    html! { @for target in targets { (limits_at(profile, target)) } }
}

fn limits_at(profile: &Profile, target: Option<u32>) -> Markup {
    let sources: BTreeSet<_> = profile.curve().iter().map(|point| point.seq_len).collect();
    let limit = |source: u32| (u64::from(source), profile.batch_size(source, target.unwrap_or(0), 1.0));
    let limits: Vec<_> = sources.into_iter().map(limit).filter(|&(_, batch)| batch > 0).collect();
    let trials: Vec<_> = profile.trials.iter().filter(|trial| trial.target_len == target).collect();
    let all = || limits.iter().copied().chain(trials.iter().map(|trial| (trial.seq_len.into(), trial.size)));
    let title = target.map_or("Batch".to_owned(), |length| format!("Batch, with targets of length {length}"));
    let mut chart = Chart::new(
        Axis::logarithmic(source_name(profile), all().map(|point| point.0)),
        Axis::logarithmic(&title, all().map(|point| point.1)),
    );
    chart.line(Stroke::Dashed, "Fit", &Vec::from_iter(limits.iter().map(|&(x, y)| (x as f64, y as f64))));
    trials.iter().for_each(|trial| mark(&mut chart, trial, (trial.seq_len.into(), trial.size as f64)));
    chart.draw("The trials and the fitted limit at each length; the tables have the figures")
}

/// Each size is a share of the limit at its own lengths, which puts the fit for every length on one line.
pub(super) fn peaks(profile: &Profile) -> Markup {
    let Some(pool) = &profile.pool else { return html! {} };
    let fit = profile.fit;
    let place = |trial: &ProfileTrial| {
        let peak = if fits(trial) { trial.peak_bytes? as f64 } else { fit.capacity };
        Some((100.0 * trial.size as f64 / fit.examples(trial.seq_len, trial.target_len.unwrap_or(0)), peak))
    };
    let placed: Vec<_> = profile.trials.iter().filter_map(|trial| Some((trial, place(trial)?))).collect();
    let (widest, highest) =
        placed.iter().fold((100.0, fit.capacity), |most: Point, (_, at)| (most.0.max(at.0), most.1.max(at.1)));
    let mut chart = Chart::new(
        Axis::linear("Batch, in % of the limit at its length", widest),
        Axis::bytes(&format!("Peak in {pool}"), highest),
    );
    chart.level(&format!("Capacity: {}", bytes(fit.capacity as u64)), fit.capacity);
    chart.line(Stroke::Dashed, "Fit", &[(0.0, fit.fixed), (100.0, fit.capacity)]);
    placed.into_iter().for_each(|(trial, point)| mark(&mut chart, trial, point));
    html! {
        section #peaks {
            h2 { "Peak memory against size" }
            (chart.draw("The peak of each trial against the fit; the table of trials has the figures"))
            @if !profile.trials.iter().all(fits) { p .muted { "A failed trial has no peak, and stands at the capacity." } }
        }
    }
}

fn mark(chart: &mut Chart, trial: &ProfileTrial, point: Point) {
    let (mark, name) = if fits(trial) { (Mark::Dot, "Passed") } else { (Mark::Cross, "Failed") };
    chart.mark(mark, name, point, &format!("{} at length {}", trial.size, lengths(trial.seq_len, trial.target_len)));
}
