//! From the limits at a few lengths to a fit that is safe between them too.

use batchfit_plan::Fit;

use super::{Anchor, Lengths, SHORTEST};

/// The two fits below may differ by this much from noise alone.
const NOISE: f64 = 1.03;

/// `more` are limits beside the anchors'. The first anchor has the longest lengths.
pub(super) fn fit(anchors: &[Anchor], more: &[(Lengths, f64)], capacity: f64, fixed: f64) -> Fit {
    let longest = anchors[0].lengths;
    // A length at which `max` fits says nothing of where its limit is.
    let telling = || anchors.iter().filter(|anchor| anchor.lengths == longest || !anchor.reached_max);
    let limit = |at: Lengths, examples| (at.source, at.target.unwrap_or(0), examples);
    let passed = telling().map(|anchor| (anchor.lengths, anchor.examples)).chain(more.iter().copied());
    let mut limits: Vec<_> = passed.map(|(at, examples)| limit(at, examples)).collect();
    let steep = Fit::through(&limits, capacity, fixed);

    // Where 1 example passed and 2 failed, the true limit may be 1.9. Taking it for 1 overstates the quadratic terms and
    // understates the linear ones, which makes the fit too bold at short lengths. So it also has to stay below the
    // flattest curve that the trials allow.
    let is_long = |at: Lengths| at.source == longest.source || (at.target.is_some() && at.target == longest.target);
    let flattest = |it: &Anchor| limit(it.lengths, if is_long(it.lengths) { it.at_most } else { it.examples });
    let flat = Fit::through(&telling().map(flattest).collect::<Vec<_>>(), capacity, fixed);
    let targets = longest.target.map_or(vec![0], |target| halvings(target).collect());
    let grid = halvings(longest.source).flat_map(|source| targets.iter().map(move |&target| (source, target)));
    let too_bold =
        grid.filter(|&(source, target)| steep.examples(source, target) > flat.examples(source, target) * NOISE);
    limits.extend(too_bold.map(|(source, target)| (source, target, flat.examples(source, target))));
    Fit::through(&limits, capacity, fixed)
}

fn halvings(longest: u32) -> impl Iterator<Item = u32> {
    std::iter::successors(Some(longest), |&length| (length > SHORTEST).then(|| (length / 2).max(SHORTEST)))
}
