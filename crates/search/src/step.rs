//! Chooses the next size of a search that is not over.

use crate::bounds::Bounds;
use crate::guide::Guide;
use crate::{Search, TrialRecord};

pub(crate) const DEFAULT_START: u64 = 4;
const DEFAULT_MAX_GROWTH: f64 = 16.0;
/// After a failure that the readings did not foresee, so much of the memory is taken to be out of their sight.
const HIDDEN_SHARE: f64 = 0.1;
/// How many trials the guide gets once the limit is bracketed. Then bisection takes over, which bounds the worst case.
const PATIENCE: usize = 5;
/// After a first reading above this share, the usual factor would mostly fail.
const NEARLY_FULL: f64 = 0.85;
/// A pass that gains less than this was meant to fail.
const SMALL_GAIN: f64 = 1.02;

/// How far above `passed` a failure may lie for the search to be over.
pub(crate) fn resolution(search: &Search, passed: u64) -> u64 {
    ((passed as f64 * search.tolerance) as u64).max(1)
}

/// A size strictly between the bounds, and at most `max`. There has been a trial.
pub(crate) fn next_size(search: &Search, trials: &[TrialRecord], bounds: Bounds, guide: &Guide<'_>, max: u64) -> u64 {
    let (lowest, highest) = bounds.untried(max);
    let size = match (bounds.passed, bounds.failed) {
        (None, None) => (bounds.floor - 1) as f64 * search.factor_up(),
        (None, Some(failed)) if bounds.floor > search.min => midpoint(bounds.floor, failed),
        (None, Some(failed)) => failed as f64 / search.factor_down,
        (Some(passed), failed) => guided(search, trials, passed, failed, guide).unwrap_or_else(|| match failed {
            Some(failed) => midpoint(passed, failed),
            None => passed as f64 * unguided_growth(search, trials, guide).min(search.max_growth.unwrap_or(f64::MAX)),
        }),
    };
    (size as u64).clamp(lowest, highest)
}

fn guided(search: &Search, trials: &[TrialRecord], passed: u64, failed: Option<u64>, guide: &Guide<'_>) -> Option<f64> {
    let bracketed = trials.iter().skip_while(|trial| !trial.fits()).skip_while(|trial| trial.fits()).count();
    if !search.memory_guide || bracketed > PATIENCE {
        return None;
    }
    // One small gain may be the guide's last correction. From the second on it is too low, and the steps grow: faster
    // where they start from one.
    let small_gains = trials.windows(2).rev().take_while(|pair| is_small_gain(&pair[0], &pair[1])).count();
    let gallop = if search.tolerance == 0.0 { 8.0_f64 } else { 3.0 };
    let nearest = passed as f64 + resolution(search, passed) as f64 * gallop.powi(small_gains.saturating_sub(1) as i32);

    let limit = guide.size_at(search.memory_target).filter(|&size| size > nearest).or_else(|| guide.size_at(1.0))?;
    // Just below the limit, so that a pass there and a failure as far above it end the search.
    let aim = (limit - (resolution(search, limit as u64) - 1) as f64 / 2.0).max(nearest);
    let aim = aim.min(passed as f64 * max_growth(search, guide));
    let Some(failed) = failed else {
        // A forecast would leap to the limit, and leave no size near it to recommend if the time then ran out.
        let spare = limit * (1.0 - search.headroom - 2.0 * search.tolerance);
        let may_be_cut = guide.has_forecast() && search.time_limit.is_some() && search.headroom > 0.0;
        return Some(if may_be_cut && 2.0 * (passed as f64) < spare { aim.min(spare) } else { aim });
    };

    let (middle, closing) = (midpoint(passed, failed), (failed as f64 / (1.0 + search.tolerance)).ceil());
    if limit >= failed as f64 {
        // A forecast is rarely off by much, so the steps down from its failure start small.
        if guide.has_forecast() {
            let step = (failed as f64 - closing).max(1.0) * 3_f64.powi(bracketed.saturating_sub(2) as i32);
            return Some((failed as f64 - step).max(middle));
        }
        return guide.size_at(1.0 - HIDDEN_SHARE).filter(|&size| size > middle && size < closing);
    }
    Some(if small_gains > 1 { aim.min(middle) } else { aim.min(closing.max(nearest)) })
}

/// The factor after a pass, while no reading rises with the size.
fn unguided_growth(search: &Search, trials: &[TrialRecord], guide: &Guide<'_>) -> f64 {
    let share = trials.last().and_then(|last| last.peak_share);
    match share.filter(|_| search.memory_guide && search.factor_up.is_none()) {
        // Several sizes have taken the same, so the limit is far off.
        Some(_) if guide.has_readings() => DEFAULT_MAX_GROWTH,
        // The factor that fills the memory if half of this reading is the size's.
        Some(share) if share > NEARLY_FULL => (2.0 - share) / share,
        _ => search.factor_up(),
    }
}

/// A forecast is no extrapolation, but it says nothing of how long a step will take.
fn max_growth(search: &Search, guide: &Guide<'_>) -> f64 {
    let minds_time = search.max_step_time.or(search.trial_timeout).or(search.time_limit).is_some();
    search.max_growth.unwrap_or(if guide.has_forecast() && !minds_time { f64::MAX } else { DEFAULT_MAX_GROWTH })
}

fn is_small_gain(before: &TrialRecord, after: &TrialRecord) -> bool {
    before.fits() && after.fits() && after.size as f64 <= before.size as f64 * SMALL_GAIN
}

/// Halves the ratio between the bounds, because the tolerance is a ratio too.
pub(crate) fn midpoint(low: u64, high: u64) -> f64 {
    (low as f64 * high as f64).sqrt().round()
}
