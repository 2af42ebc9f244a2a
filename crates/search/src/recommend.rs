//! Chooses the size to recommend, and steps down when it does not hold.

use batchfit_backend::{Outcome, Purpose, StopReason};

use crate::bounds::Bounds;
use crate::guide::Guide;
use crate::{Search, TrialRecord};

/// The first step down after a failed confirmation, where the headroom is smaller. Each further step doubles.
const SMALLEST_STEP_DOWN: f64 = 0.05;

/// The size that the next confirmation should try, if any is left. `knee` is a size above which there is no more speed.
pub(crate) fn candidate(search: &Search, trials: &[TrialRecord], guide: &Guide<'_>, knee: Option<u64>) -> Option<u64> {
    let bounds = Bounds::of(trials, search.min);
    let too_large = |trial: &&TrialRecord| {
        trial.purpose == Purpose::Confirm && trial.outcome.failure().is_some() && trial.size >= bounds.floor
    };
    let misses = bounds.failed.map_or(0, |_| trials.iter().filter(too_large).count());
    let (target, ceiling) = match bounds.failed {
        Some(failed) if misses > 0 => {
            let step = search.headroom.max(SMALLEST_STEP_DOWN) * 2_f64.powi(misses.min(8) as i32 - 1);
            (below(failed, step.min(0.5)), failed - 1)
        }
        _ => (with_headroom(search, trials, guide, bounds)?, bounds.passed?),
    };
    // After "too small", creeping up one size at a time could take thousands of trials.
    let overshot = |trial: &TrialRecord| trial.purpose == Purpose::Confirm && trial.size < bounds.floor;
    let floor = match trials.iter().any(overshot) {
        true => trials.iter().filter(|trial| trial.fits()).map(|trial| trial.size).min()?,
        false => bounds.floor,
    };
    let target = knee.and_then(|knee| search.allowed_from(knee)).map_or(target, |knee| knee.min(target));
    // Where no allowed size leaves the headroom, the smallest that fits is still an answer.
    let size = search.allowed_up_to(target).filter(|&size| size >= floor).or_else(|| search.allowed_from(floor))?;
    (size <= ceiling).then_some(size)
}

/// The next size to confirm after `size` passed too narrowly, if a smaller one is allowed.
pub(crate) fn step_below(search: &Search, trials: &[TrialRecord], size: u64) -> Option<u64> {
    let (floor, wanted) = (Bounds::of(trials, search.min).floor, below(size, search.headroom.max(SMALLEST_STEP_DOWN)));
    search.allowed_near(wanted, floor, size - 1)
}

/// Without a confirmation: the best size up to `target` that has passed. If none was asked for and no size that low has
/// run, as after a hit in the cache, the nearest above it.
pub(crate) fn best_passed(search: &Search, trials: &[TrialRecord], target: u64) -> Option<u64> {
    let largest = Bounds::of(trials, search.min).passed;
    let held = |trial: &&TrialRecord| trial.fits() && trial.stop_reason() != Some(StopReason::TooTight);
    let passes = || trials.iter().filter(held).map(|trial| trial.size).filter(|&size| Some(size) <= largest);
    passes().filter(|&size| size <= target).max().or_else(|| passes().min().filter(|_| !search.confirm))
}

/// The largest size that passed if the headroom is already there, and otherwise a size below it.
fn with_headroom(search: &Search, trials: &[TrialRecord], guide: &Guide<'_>, bounds: Bounds) -> Option<u64> {
    let largest = bounds.passed?;
    let at = |size: u64| trials.iter().find(|trial| trial.size == size);
    let share = at(largest)?.peak_share;
    let hinted = share.zip(search.hinted_slope()).map(|(share, slope)| largest as f64 + (1.0 - share) / slope);
    // `None` if no reading grows with the size: the readings then miss the memory that the size fills.
    let full_at = guide.size_at(1.0).or(hinted);
    let is_roomy = share.is_some_and(|share| share <= 1.0 - search.headroom);
    let hard_limit = bounds.failed.and_then(at).is_none_or(|trial| matches!(trial.outcome, Outcome::SizeLimit(_)));

    // Where allowed sizes lie further apart than the headroom, stepping down one would give up more than was asked for.
    // So `largest` stays, unless the readings show that it is tight.
    let leaves_headroom = |limit: u64| below(limit, search.headroom) >= largest;
    let is_far_apart = search.allowed_from(largest + 1).is_none_or(|next| leaves_headroom(next - 1));
    let is_tight = full_at.map_or(share.is_some() && !is_roomy, |limit| !leaves_headroom(limit as u64));
    let has_headroom = (hard_limit && is_roomy && full_at.is_some()) || (is_far_apart && !is_tight);
    Some(if has_headroom { largest } else { below(largest, search.headroom) })
}

pub(crate) fn below(size: u64, share: f64) -> u64 {
    // The nudge keeps 10% of 30 from being 3.0000000000000004, and so 4.
    size - ((size as f64 * share - 1e-9).ceil() as u64).min(size)
}
