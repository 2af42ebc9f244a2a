//! Chooses the next size of a search that is not over.

use crate::bounds::Bounds;
use crate::guide::Guide;
use crate::{Search, TrialRecord};

const DEFAULT_START: u64 = 4;
const DEFAULT_MAX_GROWTH: f64 = 16.0;

/// How far above `passed` a failure may lie for the search to be over.
pub(crate) fn resolution(search: &Search, passed: u64) -> u64 {
    ((passed as f64 * search.tolerance) as u64).max(1)
}

/// A size strictly between the bounds, and at most `max`.
pub(crate) fn next_size(search: &Search, trials: &[TrialRecord], bounds: Bounds, guide: &Guide, max: u64) -> u64 {
    let lowest = bounds.passed.map_or(bounds.floor, |passed| passed + 1);
    let highest = bounds.failed.map_or(max, |failed| failed - 1);
    let size = match (bounds.passed, bounds.failed) {
        (None, None) if trials.is_empty() => search.start.unwrap_or(DEFAULT_START) as f64,
        (None, None) => (bounds.floor - 1) as f64 * search.factor_up,
        (None, Some(failed)) if bounds.floor > search.min => midpoint(bounds.floor, failed),
        (None, Some(failed)) => failed as f64 / search.factor_down,
        (Some(passed), failed) => guided(search, trials, passed, failed, guide).unwrap_or_else(|| match failed {
            Some(failed) => midpoint(passed, failed),
            None => passed as f64 * search.factor_up.min(search.max_growth.unwrap_or(f64::MAX)),
        }),
    };
    (size as u64).clamp(lowest, highest)
}

fn guided(search: &Search, trials: &[TrialRecord], passed: u64, failed: Option<u64>, guide: &Guide) -> Option<f64> {
    if !search.memory_guide || trials.len() > 16 {
        return None;
    }
    let closing = (passed + resolution(search, passed)) as f64;
    let limit = guide.size_at(search.memory_target).filter(|&size| size > closing).or_else(|| guide.size_at(1.0))?;
    if failed.is_some_and(|failed| limit >= failed as f64) {
        return None;
    }
    Some(
        (limit * (1.0 - search.tolerance / 2.0))
            .max(closing)
            .min(passed as f64 * search.max_growth.unwrap_or(DEFAULT_MAX_GROWTH)),
    )
}

/// Halves the ratio between the bounds, because the tolerance is a ratio too.
fn midpoint(low: u64, high: u64) -> f64 {
    (low as f64 * high as f64).sqrt().round()
}
