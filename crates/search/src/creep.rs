//! Notices memory that grows with the number of steps.

use batchfit_backend::{Pool, Purpose};

use crate::settings::LONGER;
use crate::{Search, TrialRecord};

/// A smaller growth, as a share of the pool, is the reading's noise.
const NOISE: f64 = 0.005;
/// The host's allocator holds on to freed memory for the first few steps, and then settles.
pub(crate) const HOST_NOISE: f64 = 0.03;

/// Growth that a confirmation showed, against a shorter run at its size.
pub(crate) struct Creep<'a> {
    pub pool: &'a Pool,
    /// The step at which the pool would be full, at that pace.
    pub full_at: f64,
}

/// The most pressing growth in the confirmations of the last trial's size, if that is one that passed.
pub(crate) fn seen<'a>(search: &Search, trials: &[TrialRecord], pools: &'a [Pool]) -> Option<Creep<'a>> {
    let last = latest_confirmation(trials)?;
    let in_pool = |pool: &'a Pool| {
        let used = |trial: &TrialRecord| trial.share_of(pool);
        let (now, (steps, before)) = (used(last)?, in_a_shorter_run(search, trials, last, used)?);
        let pace = (now - before) / f64::from(last.steps - steps);
        (now - before > noise(pool)).then(|| Creep { pool, full_at: f64::from(last.steps) + (1.0 - now) / pace })
    };
    pools.iter().filter_map(in_pool).min_by(|a, b| a.full_at.total_cmp(&b.full_at))
}

/// The last trial if it is a confirmation, or the one before it if the last only gave that a baseline.
pub(crate) fn latest_confirmation(trials: &[TrialRecord]) -> Option<&TrialRecord> {
    let latest = match trials {
        [.., long, short] if is_baseline(short, long) && short.fits() => long,
        _ => trials.last()?,
    };
    Some(latest).filter(|latest| latest.purpose == Purpose::Confirm)
}

/// Whether `short` is a run that [`lacks_baseline`] asked for after `long`.
pub(crate) fn is_baseline(short: &TrialRecord, long: &TrialRecord) -> bool {
    [short.purpose, long.purpose] == [Purpose::Confirm; 2] && short.size == long.size && short.steps < long.steps
}

/// Whether the last confirmation seems to have grown on a device, but only against a line between other sizes.
///
/// What a caching allocator reserves rises in steps and not along a line, so that is often no growth at all. A short run
/// of the same size settles it, for a fraction of what a longer confirmation costs.
pub(crate) fn lacks_baseline(search: &Search, trials: &[TrialRecord], pools: &[Pool]) -> bool {
    let Some(last) = trials.last().filter(|last| last.steps > search.steps) else { return false };
    let has_one = trials.iter().any(|trial| trial.size == last.size && trial.steps < last.steps && trial.fits());
    let devices: Vec<_> = pools.iter().filter(|pool| pool.name != Pool::HOST).cloned().collect();
    !has_one && seen(search, trials, &devices).is_some_and(|creep| creep.matters(search, last.steps))
}

impl Creep<'_> {
    /// Whether a longer confirmation of so many `steps`, or one after it, could meet the end of it.
    pub(crate) fn matters(&self, search: &Search, steps: u32) -> bool {
        let horizon = if self.pool.name == Pool::HOST { steps } else { longest_steps(search) };
        self.full_at <= f64::from(horizon)
    }
}

pub(crate) fn longest_steps(search: &Search) -> u32 {
    search.steps.saturating_mul(LONGER.pow(3))
}

pub(crate) fn noise(pool: &Pool) -> f64 {
    if pool.name == Pool::HOST { HOST_NOISE } else { NOISE }
}

/// Whether the host's fragmentation took more than half of the headroom in the last trial, a confirmation that passed.
/// It differs from run to run, so such a pass is luck.
pub(crate) fn ate_the_headroom(search: &Search, trials: &[TrialRecord], pools: &[Pool]) -> bool {
    let judge = || {
        let last = latest_confirmation(trials).filter(|_| search.headroom > 0.0)?;
        let host = pools.iter().find(|pool| pool.name == Pool::HOST)?;
        let used = |trial: &TrialRecord| trial.share_of(host);
        let searched = &trials[..trials.partition_point(|trial| trial.purpose == Purpose::Search)];
        let (now, (_, before)) = (used(last)?, in_a_shorter_run(search, searched, last, used)?);
        Some(now - before > HOST_NOISE && now > 1.0 - search.headroom / 2.0)
    };
    judge().unwrap_or(false)
}

/// The steps of the next shorter run and its share at the size of `long`: measured there, or between its neighbours.
pub(crate) fn in_a_shorter_run(
    search: &Search,
    trials: &[TrialRecord],
    long: &TrialRecord,
    used: impl Fn(&TrialRecord) -> Option<f64>,
) -> Option<(u32, f64)> {
    let shorter = || trials.iter().filter(|trial| trial.steps < long.steps && used(trial).is_some());
    if let Some(same) = shorter().filter(|trial| trial.size == long.size).max_by_key(|trial| trial.steps) {
        return Some((same.steps, used(same)?));
    }
    let searched = || shorter().filter(|trial| trial.purpose == Purpose::Search);
    let above = searched().filter(|trial| trial.size > long.size).min_by_key(|trial| trial.size)?;
    let Some(below) = searched().filter(|trial| trial.size < long.size).max_by_key(|trial| trial.size) else {
        let slope = search.hinted_slope().filter(|_| used(above) == above.peak_share).unwrap_or(0.0);
        return Some((above.steps, used(above)? - slope * (above.size - long.size) as f64));
    };
    let part = (above.size - long.size) as f64 / (above.size - below.size) as f64;
    Some((above.steps, used(above)? + (used(below)? - used(above)?) * part))
}
