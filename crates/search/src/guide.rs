//! Predicts from measured peaks where memory will be full.

use batchfit_backend::Pool;

use crate::TrialRecord;

/// A smaller rise, as a share of the pool, says more about the reading than about the model.
const SMALLEST_RISE: f64 = 0.002;

/// One pool's use as a share of its capacity, by rising size.
struct Curve(Vec<(f64, f64)>);

/// The readings of every pool.
pub(crate) struct Guide(Vec<Curve>);

impl Guide {
    pub(crate) fn new(trials: &[TrialRecord], pools: &[Pool]) -> Self {
        let curve = |pool: &Pool| {
            let reading = |trial: &TrialRecord| {
                let peak = trial.outcome.measurement()?.peak_bytes(&pool.name)?;
                Some((trial.size as f64, peak as f64 / pool.capacity_bytes.max(1) as f64))
            };
            let mut points: Vec<_> = trials.iter().filter_map(reading).collect();
            points.sort_by(|a, b| a.0.total_cmp(&b.0));
            Curve(points)
        };
        Self(pools.iter().map(curve).collect())
    }

    /// The size at which the first pool reaches `share`, unless no pool's use is seen to grow.
    pub(crate) fn size_at(&self, share: f64) -> Option<f64> {
        self.0.iter().filter_map(|curve| curve.size_at(share)).min_by(f64::total_cmp)
    }

    pub(crate) fn has_readings(&self) -> bool {
        self.0.iter().any(|curve| curve.0.len() > 1)
    }
}

impl Curve {
    fn size_at(&self, share: f64) -> Option<f64> {
        let (&(size, used), earlier) = self.0.split_last()?;
        let &(base_size, base_used) = earlier.iter().rfind(|point| used - point.1 >= SMALLEST_RISE)?;
        Some(size + (share - used) * (size - base_size) / (used - base_used))
    }
}
