//! Predicts from the trials that passed where memory will be full.

use batchfit_backend::{Measurement, Pool};

use crate::forecast::Forecast;
use crate::report::share;
use crate::{Search, TrialRecord};

/// A smaller difference, as a share of the pool, says more about the reading than about the model.
const SMALLEST_RISE: f64 = 0.002;
/// Readings lie on a floor if they rise by less than this part of the latest slope.
const FLAT: f64 = 0.05;
/// A forecast is given up if a measured rise differs from its own by more than this share of the pool and this part of
/// the rise together.
const FORECAST_MISS: (f64, f64) = (0.03, 0.3);
/// Over a rise of this share of the pool, the readings tell how far off a forecast's scale is.
const TELLING_RISE: f64 = 0.1;
/// Until then, what a device's caching allocator is taken to reserve for each byte of tensors.
const RESERVED_PER_BYTE: f64 = 1.1;
/// No size is forecast beyond this.
const FARTHEST: f64 = 1e12;

/// A size, and the share of something limited that it took.
type Point = (f64, f64);

/// One limit's readings, by rising size.
struct Curve<'a> {
    points: Vec<Point>,
    /// The share taken before any trial, if that is known.
    loaded: Option<f64>,
    /// A forecast that the readings bear out, and the share that each of its bytes takes.
    forecast: Option<(&'a Forecast, f64)>,
}

/// The readings of every pool, and of the step time where that is limited.
pub(crate) struct Guide<'a> {
    memory: Vec<Curve<'a>>,
    time: Option<Curve<'a>>,
}

impl<'a> Guide<'a> {
    pub(crate) fn new(search: &Search, trials: &[TrialRecord], pools: &[Pool], forecast: Option<&'a Forecast>) -> Self {
        let curve = |loaded, share: &dyn Fn(&Measurement) -> Option<f64>| {
            let point = |trial: &TrialRecord| Some((trial.size as f64, share(trial.outcome.measurement()?)?));
            let mut points: Vec<_> = trials.iter().filter_map(point).collect();
            points.sort_by(|a, b| a.0.total_cmp(&b.0));
            Curve { points, loaded, forecast: None }
        };
        let memory = pools.iter().map(|pool| {
            let mut curve = curve(pool.loaded_bytes.map(|bytes| share(pool, bytes)), &|pass| {
                Some(share(pool, pass.peak_bytes(&pool.name)?))
            });
            let reserved = if pool.name == Pool::HOST { 1.0 } else { RESERVED_PER_BYTE };
            let per_byte = share(pool, search.concurrency) * reserved;
            let own = forecast.filter(|forecast| forecast.allocations.pool == pool.name);
            curve.forecast = own.and_then(|forecast| Some((forecast, curve.scale_of(forecast, per_byte)?)));
            curve
        });
        let time =
            search.max_step_time.map(|most| curve(None, &|pass| Some(pass.step_seconds()? / most.as_secs_f64())));
        Self { memory: memory.collect(), time }
    }

    /// The size at which the first limit is taken up to `share`, unless none is seen to grow.
    pub(crate) fn size_at(&self, share: f64) -> Option<f64> {
        // Beside a forecast, one reading of another pool shows only what the libraries took as they started.
        let tells = |curve: &&Curve<'_>| curve.forecast.is_some() || curve.points.len() > 1 || !self.has_forecast();
        let curves = self.memory.iter().filter(tells).chain(&self.time);
        curves.filter_map(|curve| curve.size_at(share)).min_by(f64::total_cmp)
    }

    /// The share of the fullest pool that a search trial of `size` would take, for a size that is no larger than one
    /// that has passed. `slope` stands in for readings at other sizes.
    pub(crate) fn share_at(&self, size: u64, slope: Option<f64>) -> Option<f64> {
        let last_share = |curve: &&Curve<'_>| curve.points.last().map_or(0.0, |last| last.1);
        self.memory.iter().max_by(|a, b| last_share(a).total_cmp(&last_share(b)))?.share_at(size as f64, slope)
    }

    /// The share that glibc's fragmentation is forecast to add to that.
    pub(crate) fn drift_at(&self, size: u64) -> f64 {
        let forecasts = self.memory.iter().filter_map(|curve| curve.forecast);
        forecasts.map(|(forecast, scale)| scale * forecast.drift_bytes(size as f64)).sum()
    }

    pub(crate) fn has_forecast(&self) -> bool {
        self.memory.iter().any(|curve| curve.forecast.is_some())
    }

    pub(crate) fn has_readings(&self) -> bool {
        self.memory.iter().chain(&self.time).any(|curve| curve.points.len() > 1)
    }
}

impl Curve<'_> {
    /// The share that each of the forecast's bytes takes, unless it shows no growth or the readings contradict it.
    fn scale_of(&self, forecast: &Forecast, per_byte: f64) -> Option<f64> {
        let (first, last) = (self.points.first()?, self.points.last()?);
        let foreseen = per_byte * (forecast.peak_bytes(last.0) - forecast.peak_bytes(first.0));
        let measured = last.1 - first.1;
        let holds = (measured - foreseen).abs() <= FORECAST_MISS.0 + FORECAST_MISS.1 * foreseen;
        let grows = forecast.peak_bytes(FARTHEST) * per_byte > 1.0;
        (holds && grows).then(|| if foreseen > TELLING_RISE { per_byte * measured / foreseen } else { per_byte })
    }

    fn share_at(&self, size: f64, hinted_slope: Option<f64>) -> Option<f64> {
        let &last = self.points.last()?;
        if let Some((forecast, scale)) = self.forecast {
            return Some(last.1 + scale * (forecast.peak_bytes(size) - forecast.peak_bytes(last.0)));
        }
        let above = self.points.iter().copied().find(|point| point.0 >= size).unwrap_or(last);
        let below = self.points.iter().rfind(|point| point.0 < size).map(|&below| slope(below, above));
        let from_loaded = || Some(slope((0.0, self.loaded?), above));
        let slope = below.filter(|slope| slope.is_finite()).or(hinted_slope).or_else(from_loaded)?;
        Some(above.1 + slope * (size - above.0))
    }

    fn size_at(&self, share: f64) -> Option<f64> {
        if self.forecast.is_none() {
            return self.extrapolate(share);
        }
        let (mut within, mut beyond) = (0.5, FARTHEST);
        while beyond / within > 1.0 + 1e-9 {
            let size = (within * beyond).sqrt();
            *(if self.share_at(size, None)? <= share { &mut within } else { &mut beyond }) = size;
        }
        Some(within)
    }

    /// Follows the last readings on: along a line, or a parabola where three of them bend upward.
    fn extrapolate(&self, share: f64) -> Option<f64> {
        let (&last, earlier) = self.points.split_last()?;
        // With one reading, all that it adds to the loaded model is put down to the size, which errs on the low side.
        let loaded = self.loaded.filter(|_| earlier.is_empty()).map(|loaded| (0.0, loaded));
        let base = earlier.iter().copied().chain(loaded).rfind(|point| last.1 - point.1 >= SMALLEST_RISE)?;
        // Readings on a flat floor say nothing of the curve above it.
        let is_on_floor = |point: Point| {
            let lowest = earlier[0];
            point.0 > lowest.0 && slope(lowest, point).abs() < FLAT * slope(base, last)
        };
        let is_past_floor = |first: &&Point| is_on_floor(**first) && !is_on_floor(base);
        let first = earlier.iter().rfind(|point| point.0 < base.0).filter(|first| !is_past_floor(first));
        let bend = first.map_or(0.0, |&first| bend(first, base, last));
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
