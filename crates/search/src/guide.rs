//! Predicts from the trials that passed where memory will be full.

use batchfit_backend::{Measurement, Pool};

use crate::report::share;
use crate::{Search, TrialRecord};

/// A smaller difference, as a share of the pool, says more about the reading than about the model.
const SMALLEST_RISE: f64 = 0.002;

/// A size, and the share of something limited that it took.
type Point = (f64, f64);

/// One limit's readings, by rising size.
struct Curve {
    points: Vec<Point>,
    /// The share taken before any trial, if that is known.
    loaded: Option<f64>,
}

/// The readings of every pool, and of the step time where that is limited.
pub(crate) struct Guide(Vec<Curve>);

impl Guide {
    pub(crate) fn new(search: &Search, trials: &[TrialRecord], pools: &[Pool]) -> Self {
        let curve = |loaded, share: &dyn Fn(&Measurement) -> Option<f64>| {
            let point = |trial: &TrialRecord| Some((trial.size as f64, share(trial.outcome.measurement()?)?));
            let mut points: Vec<_> = trials.iter().filter_map(point).collect();
            points.sort_by(|a, b| a.0.total_cmp(&b.0));
            Curve { points, loaded }
        };
        let memory = pools.iter().map(|pool| {
            curve(pool.loaded_bytes.map(|bytes| share(pool, bytes)), &|pass| {
                Some(share(pool, pass.peak_bytes(&pool.name)?))
            })
        });
        let time =
            search.max_step_time.map(|most| curve(None, &|pass| Some(pass.step_seconds()? / most.as_secs_f64())));
        Self(memory.chain(time).collect())
    }

    /// The size at which the first limit is taken up to `share`, unless none is seen to grow.
    pub(crate) fn size_at(&self, share: f64) -> Option<f64> {
        self.0.iter().filter_map(|curve| curve.size_at(share)).min_by(f64::total_cmp)
    }

    pub(crate) fn has_readings(&self) -> bool {
        self.0.iter().any(|curve| curve.points.len() > 1)
    }
}

impl Curve {
    /// Follows the last readings on: along a line, or a parabola where three of them bend upward.
    fn size_at(&self, share: f64) -> Option<f64> {
        let (&last, earlier) = self.points.split_last()?;
        // With one reading, all that it adds to the loaded model is put down to the size, which errs on the low side.
        let loaded = self.loaded.filter(|_| earlier.is_empty()).map(|loaded| (0.0, loaded));
        let base = earlier.iter().copied().chain(loaded).rfind(|point| last.1 - point.1 >= SMALLEST_RISE)?;
        let bend = earlier.iter().rfind(|point| point.0 < base.0).map_or(0.0, |&first| bend(first, base, last));
        let (slope, rest) = (slope(base, last) + bend * (last.0 - base.0), share - last.1);
        Some(last.0 + 2.0 * rest / (slope + (slope * slope + 4.0 * bend * rest).max(0.0).sqrt()))
    }
}

fn slope(from: Point, to: Point) -> f64 {
    (to.1 - from.1) / (to.0 - from.0)
}

/// The square term of the parabola through three points, or 0 if a line through the last two fits better.
fn bend(first: Point, middle: Point, last: Point) -> f64 {
    let bend = (slope(middle, last) - slope(first, middle)) / (last.0 - first.0);
    let sag = bend * (middle.0 - first.0) * (last.0 - middle.0);
    // A parabola that first falls is a corner instead: a flat floor, set by the optimizer's step, and then a line. Once
    // two points lie on that line it is known; until then the parabola keeps the prediction low.
    let is_corner = slope(first, middle) < bend * (first.0 + middle.0);
    let past_the_corner = is_corner && middle.1 - first.1 >= 2.0 * SMALLEST_RISE;
    if sag >= SMALLEST_RISE / 2.0 && !past_the_corner { bend } else { 0.0 }
}
