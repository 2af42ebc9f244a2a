//! Chooses the size to recommend, and steps down when it does not hold.

use batchfit_backend::{Accumulation, Outcome, Purpose};

use crate::bounds::Bounds;
use crate::guide::Guide;
use crate::{Search, TrialRecord};

/// The first step down after a failed confirmation, where the headroom is smaller. Each further step doubles.
const SMALLEST_STEP_DOWN: f64 = 0.05;

/// The size that the next confirmation should try, if any is left. `knee` is a size above which there is no more speed.
pub(crate) fn candidate(search: &Search, trials: &[TrialRecord], guide: &Guide, knee: Option<u64>) -> Option<u64> {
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
        // A size between the bounds may be the only one allowed, and a confirmation would show whether it fits.
        failed => (with_headroom(search, trials, guide, bounds)?, failed.map_or(bounds.passed?, |failed| failed - 1)),
    };
    // After "too small", creeping up one size at a time could take thousands of trials.
    let overshot = |trial: &TrialRecord| trial.purpose == Purpose::Confirm && trial.size < bounds.floor;
    let floor = match trials.iter().any(overshot) {
        true => trials.iter().filter(|trial| trial.fits()).map(|trial| trial.size).min()?,
        false => bounds.floor,
    };
    let target = knee.and_then(|knee| allowed_from(search, knee)).map_or(target, |knee| knee.min(target));
    // Where no allowed size leaves the headroom, the smallest that fits is still an answer.
    let size = allowed_up_to(search, target).filter(|&size| size >= floor).or_else(|| allowed_from(search, floor))?;
    (size <= ceiling).then_some(size)
}

/// The next size to confirm after `size` passed too narrowly, if a smaller one is allowed.
pub(crate) fn step_below(search: &Search, trials: &[TrialRecord], size: u64) -> Option<u64> {
    let smaller = allowed_up_to(search, below(size, search.headroom.max(SMALLEST_STEP_DOWN)))?;
    (smaller >= Bounds::of(trials, search.min).floor).then_some(smaller)
}

/// Without a confirmation: the best size up to `target` that has passed. If none was asked for and no size that low has
/// run, as after a hit in the cache, the nearest above it.
pub(crate) fn best_passed(search: &Search, trials: &[TrialRecord], target: u64) -> Option<u64> {
    let largest = Bounds::of(trials, search.min).passed;
    let is_allowed = |&size: &u64| Some(size) <= largest && allowed_from(search, size) == Some(size);
    let passes = || trials.iter().filter(|trial| trial.fits()).map(|trial| trial.size).filter(is_allowed);
    passes().filter(|&size| size <= target).max().or_else(|| passes().min().filter(|_| !search.confirm))
}

/// The micro-batches that make the effective batch, the largest first.
fn micro_batches(search: &Search) -> Option<impl Iterator<Item = u64>> {
    let ways = Accumulation::ways_to(search.effective_batch?, search.gpus).into_iter();
    Some(ways.map(|way| way.micro_batch).filter(|size| size.is_multiple_of(search.multiple_of)))
}

fn allowed_up_to(search: &Search, most: u64) -> Option<u64> {
    micro_batches(search).map_or(Some(most - most % search.multiple_of), |mut sizes| sizes.find(|&size| size <= most))
}

pub(crate) fn allowed_from(search: &Search, least: u64) -> Option<u64> {
    match micro_batches(search) {
        Some(sizes) => sizes.filter(|&size| size >= least).last(),
        None => least.checked_next_multiple_of(search.multiple_of),
    }
}

/// Where memory is not the limit and the readings show room to spare, the headroom is already there.
fn with_headroom(search: &Search, trials: &[TrialRecord], guide: &Guide, bounds: Bounds) -> Option<u64> {
    let largest = bounds.passed?;
    let at = |size: u64| trials.iter().find(|trial| trial.size == size);
    let hard_limit = bounds.failed.and_then(at).is_none_or(|trial| matches!(trial.outcome, Outcome::SizeLimit(_)));
    // Readings that do not grow with the size are not of the memory that it fills.
    let grows = guide.size_at(1.0).is_some() || search.remembered_slope().is_some();
    let roomy = grows && at(largest)?.peak_share.is_some_and(|share| share <= 1.0 - search.headroom);
    Some(if hard_limit && roomy { largest } else { below(largest, search.headroom) })
}

pub(crate) fn below(size: u64, share: f64) -> u64 {
    // The nudge keeps 10% of 30 from being 3.0000000000000004, and so 4.
    size - ((size as f64 * share - 1e-9).ceil() as u64).min(size)
}
