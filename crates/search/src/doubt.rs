//! Notices trials that cannot be taken at their word.

use batchfit_backend::{Outcome, Pool, Purpose};

use crate::guide::Guide;
use crate::{Search, TrialRecord, creep};

/// Readings that foresee less than this share at a size do not explain its running out of memory.
const EXPLAINED_SHARE: f64 = 0.8;
/// Runs that differ by less than this share of a pool differ by their allocator's whims.
const DISAGREEMENT: f64 = 0.05;

/// Whether the failure at `size`, on which the limit rests, should be run again in a fresh process. Another job may have
/// filled the device for a moment, or an earlier failure may have stranded memory in the worker.
pub(crate) fn needs_second_run(search: &Search, trials: &[TrialRecord], pools: &[Pool], size: u64) -> bool {
    let mut runs = trials.iter().filter(|trial| trial.size == size);
    let (Some(Outcome::OutOfMemory(failure)), None) = (runs.next().map(|trial| &trial.outcome), runs.next()) else {
        return false;
    };
    let explains =
        |trials| Guide::new(search, trials, pools, None).size_at(EXPLAINED_SHARE).map(|at| at <= size as f64);
    if failure.doubtful {
        // What was stranded is in the later readings too.
        let before_any_failure = trials.iter().take_while(|trial| trial.fits()).count();
        return explains(&trials[..before_any_failure]) != Some(true);
    }
    explains(trials) == Some(false)
}

pub(crate) fn is_doubtful(trial: &TrialRecord) -> bool {
    trial.outcome.failure().is_some_and(|failure| failure.doubtful)
}

/// Whether steps of one size take different memory, as with inputs of random size. A few of them then prove little.
pub(crate) fn runs_disagree(search: &Search, trials: &[TrialRecord], pools: &[Pool]) -> bool {
    let (searched, confirmations): (Vec<_>, Vec<_>) = trials.iter().partition(|it| it.purpose == Purpose::Search);
    let strays_in = |pool: &Pool| {
        confirmations.iter().any(|long| {
            let baseline = trials.windows(2).find(|pair| pair[0] == **long && creep::is_baseline(&pair[1], long));
            let others = baseline.map_or(&trials[..searched.len()], |pair| &pair[1..]);
            let short = creep::in_a_shorter_run(search, others, long, |it| it.share_of(pool));
            short.zip(long.share_of(pool)).is_some_and(|((_, short), long)| long - short > DISAGREEMENT)
        })
    };
    let fills_host = |trial: &&TrialRecord| trial.is_fullest_on_host() && trial.peak_share >= Some(EXPLAINED_SHARE);
    // The host's allocator holds more in any longer run, and then settles.
    readings_are_random(trials, pools)
        || pools.iter().filter(|pool| pool.name != Pool::HOST).any(strays_in)
        || (confirmations.iter().any(|trial| trial.ran_out_of_memory()) && !searched.iter().any(fills_host))
}

/// Whether a size took clearly less than a smaller one, in as many steps.
pub(crate) fn readings_are_random(trials: &[TrialRecord], pools: &[Pool]) -> bool {
    let searched = || trials.iter().filter(|trial| trial.purpose == Purpose::Search);
    let falls = |small: &TrialRecord, large: &TrialRecord, pool| {
        let fall = small.share_of(pool).zip(large.share_of(pool)).map(|(small, large)| small - large);
        small.size <= large.size && small.steps <= large.steps && fall > Some(DISAGREEMENT)
    };
    pools.iter().any(|pool| searched().any(|small| searched().any(|large| falls(small, large, pool))))
}
