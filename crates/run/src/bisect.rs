//! The bisection that every crate needs for a size or a length.

/// The last number before `beyond` that `holds`, where all before it do. `within` is taken to hold, and is never asked about.
///
/// ```
/// assert_eq!(batchfit_run::last_that(0, 1000, |number| number * number <= 50), 7);
/// assert_eq!(batchfit_run::last_that(3, 1000, |_| false), 3);
/// ```
pub fn last_that(mut within: u64, mut beyond: u64, mut holds: impl FnMut(u64) -> bool) -> u64 {
    while beyond.saturating_sub(within) > 1 {
        let middle = within.midpoint(beyond);
        if holds(middle) { within = middle } else { beyond = middle }
    }
    within
}
