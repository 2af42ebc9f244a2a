//! From the limits at a few lengths to a fit that is safe between them too.

use batchfit_plan::Fit;

use super::{Lengths, MeasuredLimit, SHORTEST};

/// The two fits below may differ by this much from noise alone.
const NOISE: f64 = 1.03;

/// Fits the `measured` limits, the first of which has the longest lengths, and the assumed ones in `more`.
pub(super) fn fit(measured: &[MeasuredLimit], more: &[(Lengths, f64)], capacity: f64, fixed: f64) -> Fit {
    let longest = measured[0].lengths;
    // A length at which `max` fits says nothing of where its limit is.
    let telling = || measured.iter().filter(|limit| limit.lengths == longest || !limit.reached_max);
    let point = |at: Lengths, examples| (at.source, at.target.unwrap_or(0), examples);
    let passed = telling().map(|limit| (limit.lengths, limit.examples)).chain(more.iter().copied());
    let mut points: Vec<_> = passed.map(|(at, examples)| point(at, examples)).collect();
    let steep = Fit::through(&points, capacity, fixed);

    // Where 1 example passed and 2 failed, the true limit may be 1.9. Taking it for 1 overstates the quadratic terms and
    // understates the linear ones, which makes the fit too bold at short lengths. So it also has to stay below the
    // flattest curve that the trials allow.
    let is_long = |at: Lengths| at.source == longest.source || (at.target.is_some() && at.target == longest.target);
    let flattest = |it: &MeasuredLimit| point(it.lengths, if is_long(it.lengths) { it.at_most } else { it.examples });
    let flat = Fit::through(&telling().map(flattest).collect::<Vec<_>>(), capacity, fixed);
    let targets = longest.target.map_or(vec![0], |target| halvings(target).collect());
    let grid = halvings(longest.source).flat_map(|source| targets.iter().map(move |&target| (source, target)));
    let too_bold =
        grid.filter(|&(source, target)| steep.examples(source, target) > flat.examples(source, target) * NOISE);
    points.extend(too_bold.map(|(source, target)| (source, target, flat.examples(source, target))));
    Fit::through(&points, capacity, fixed)
}

fn halvings(longest: u32) -> impl Iterator<Item = u32> {
    std::iter::successors(Some(longest), |&length| (length > SHORTEST).then(|| (length / 2).max(SHORTEST)))
}
