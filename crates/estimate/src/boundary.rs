//! Finds where a cost that is close to linear crosses its limit.

/// A size, and how far its cost is above the limit.
type Point = (u64, f64);

/// A size with no excess, between `low`, which has none, and `high`. One that is larger by the share `tolerance`, or by 1,
/// has some.
pub(crate) fn last_within(mut low: Point, mut high: Point, tolerance: f64, excess: impl Fn(u64) -> f64) -> u64 {
    // Interpolation needs a few tries where bisection needs a dozen. An end that stays put twice brings bisection in,
    // which bounds the bad cases.
    let (mut last_fitted, mut is_stuck) = (None, false);
    while high.0.saturating_sub(low.0) > ((low.0 as f64 * tolerance) as u64).max(1) {
        let share = if is_stuck { 0.5 } else { low.1 / (low.1 - high.1) };
        let size = (low.0 + ((high.0 - low.0) as f64 * share) as u64).clamp(low.0 + 1, high.0 - 1);
        let point = (size, excess(size));
        let fitted = point.1 <= 0.0;
        *(if fitted { &mut low } else { &mut high }) = point;
        is_stuck = last_fitted.replace(fitted) == Some(fitted);
    }
    low.0
}
