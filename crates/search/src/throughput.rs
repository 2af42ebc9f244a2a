//! Finds the smallest size that is about as fast as any.

use batchfit_backend::Purpose;

use crate::{Search, Throughput, TrialRecord, step};

/// A size is as good as the best if it has this share of its samples per second.
pub(crate) const AS_GOOD: f64 = 0.95;
/// Halving goes on down to this share of the best, in case a smaller size is faster again, as caches can make it.
const CLEARLY_SLOWER: f64 = 0.8;
/// Timings cannot tell closer sizes apart.
const RESOLUTION: f64 = 1.1;
/// One to warm up, and five to time.
pub(crate) const STEPS: u32 = 6;

/// The sizes that were timed, the smallest first.
pub(crate) fn curve(timed: &[TrialRecord]) -> Vec<Throughput> {
    let point = |trial: &TrialRecord| {
        let measurement = trial.outcome.measurement()?;
        let seconds = measurement.step_seconds().filter(|&seconds| seconds > 0.0)?;
        let times = &measurement.step_times;
        let variance = times.iter().map(|time| (time - seconds).powi(2)).sum::<f64>() / (times.len() as f64 - 1.0);
        let noise = (times.len() > 1).then(|| variance.sqrt() / seconds);
        Some(Throughput { size: trial.size, samples_per_second: trial.size as f64 / seconds, noise })
    };
    let mut curve: Vec<_> = timed.iter().filter(|trial| trial.purpose == Purpose::Search).filter_map(point).collect();
    curve.sort_by_key(|point| point.size);
    curve
}

/// The smallest timed size that is as good as the best.
pub(crate) fn knee(curve: &[Throughput]) -> Option<u64> {
    curve.iter().find(|point| point.samples_per_second >= AS_GOOD * best(curve)).map(|point| point.size)
}

/// The next size to time: `ceiling`, then halves of it until they are clearly slower, then sizes just below the knee.
pub(crate) fn next_size(search: &Search, timed: &[TrialRecord], floor: u64, ceiling: u64) -> Option<u64> {
    let Some(last) = timed.last() else { return Some(ceiling) };
    let curve = curve(timed);
    // A failure, or a pass without a time, ends the timing.
    curve.iter().find(|point| point.size == last.size)?;
    let smallest = curve.first()?;
    let half = search.allowed_near(smallest.size / 2, floor, smallest.size - 1);
    if smallest.samples_per_second >= CLEARLY_SLOWER * best(&curve) && half.is_some() {
        return half;
    }
    let knee = knee(&curve)?;
    let slower = curve.iter().rfind(|point| point.size < knee)?.size;
    let between = search.allowed_near(step::midpoint(slower, knee) as u64, slower + 1, knee - 1);
    between.filter(|_| knee as f64 > slower as f64 * RESOLUTION)
}

fn best(curve: &[Throughput]) -> f64 {
    curve.iter().map(|point| point.samples_per_second).fold(0.0, f64::max)
}
