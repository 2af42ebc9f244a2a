//! What the trials at one length teach about the readings at the next.

use batchfit_backend::Pool;

use crate::bounds::Bounds;
use crate::guide::Guide;
use crate::report::share;
use crate::{Search, TrialRecord};

/// Readings that never get this high do not show what runs out.
const TELLING_SHARE: f64 = 0.7;
/// Two sizes this far apart give a slope that noise does not swamp.
const APART: f64 = 1.25;

pub(super) struct Readings {
    /// Each with its fixed memory in place of what the loaded model takes, once that is known.
    pools: Vec<Pool>,
    /// The highest share that each pool was seen at.
    highest: Vec<f64>,
    ceiling: f64,
}

pub(super) struct LimitingPool {
    pub name: String,
    pub usable_bytes: f64,
    pub fixed_bytes: f64,
}

impl Readings {
    pub(super) fn new(pools: Vec<Pool>) -> Self {
        Self { highest: vec![0.0; pools.len()], pools, ceiling: 1.0 }
    }

    pub(super) fn pools(&self) -> &[Pool] {
        &self.pools
    }

    /// The share that the readings show when memory runs out.
    pub(super) fn ceiling(&self) -> f64 {
        self.ceiling
    }

    pub(super) fn limiting_pool(&self) -> Option<LimitingPool> {
        let telling = self.pools.iter().zip(&self.highest).filter(|&(_, &highest)| highest >= TELLING_SHARE);
        let (pool, _) = telling.max_by(|a, b| a.1.total_cmp(b.1))?;
        let usable_bytes = pool.capacity_bytes as f64 * self.ceiling;
        let fixed_bytes = pool.loaded_bytes.unwrap_or(0) as f64;
        (fixed_bytes < usable_bytes).then(|| LimitingPool { name: pool.name.clone(), usable_bytes, fixed_bytes })
    }

    /// Takes in the trials at one length.
    pub(super) fn learn(&mut self, search: &Search, trials: &[TrialRecord]) {
        self.lower_ceiling(search, trials);
        for (pool, highest) in self.pools.iter_mut().zip(&mut self.highest) {
            let peak =
                |trial: &TrialRecord| Some((trial.size as f64, trial.outcome.measurement()?.peak_bytes(&pool.name)?));
            let mut peaks: Vec<_> = trials.iter().filter_map(peak).collect();
            peaks.sort_by(|a, b| a.0.total_cmp(&b.0));
            let Some(&(size, top)) = peaks.last() else { continue };
            *highest = highest.max(share(pool, top));
            if let Some(&(smaller, lower)) = peaks.iter().rfind(|&&(other, lower)| other * APART <= size && lower < top)
            {
                let each = (top - lower) as f64 / (size - smaller);
                pool.loaded_bytes = Some((lower as f64 - each * smaller) as u64);
            }
        }
    }

    /// If memory ran out just above a pass although the readings showed room, they miss some of it, and will at every
    /// length. So the share at that pass becomes the ceiling.
    fn lower_ceiling(&mut self, search: &Search, trials: &[TrialRecord]) {
        let Bounds { passed: Some(passed), failed: Some(failed), .. } = Bounds::of(trials, 1) else { return };
        let at = |size| trials.iter().find(|trial| trial.size == size);
        let ran_out = at(failed).is_some_and(TrialRecord::ran_out_of_memory);
        let unforeseen = Guide::new(search, trials, &self.pools, None).size_at(self.ceiling) > Some(failed as f64);
        let seen = at(passed).and_then(|trial| trial.peak_share).filter(|&share| share >= TELLING_SHARE);
        if let Some(seen) = seen.filter(|_| ran_out && unforeseen && (failed as f64) < passed as f64 * APART) {
            self.ceiling = seen;
        }
    }
}
