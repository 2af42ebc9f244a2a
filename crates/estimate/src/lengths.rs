//! How the batch trades against the length.

use crate::CurvePoint;
use crate::footprint::Footprint;
use crate::setup::Setup;

const SHORTEST_ON_CURVE: u64 = 128;
/// Where the curve ends for a model that names no limit.
const LONGEST_ON_CURVE: u64 = 1 << 20;

/// The largest batch at each power of two up to the model's limit, and the longest input at which `batch` fits.
pub(crate) fn explore(setup: &Setup<'_>, batch: u64, room: f64) -> (Vec<CurvePoint>, u64) {
    let at = |seq_len| Footprint::of(&Setup { seq_len, ..setup.clone() });
    let excess = |footprint: &Footprint| footprint.peak(batch).total.at(batch) - room;
    let longest = setup.longest_input().min(LONGEST_ON_CURVE).max(setup.seq_len);
    let doubling = std::iter::successors(Some(SHORTEST_ON_CURVE), |length| Some(length * 2));

    let (mut curve, mut fits, mut fails) = (Vec::new(), None, None);
    for seq_len in doubling.take_while(|&length| length < longest).chain([longest]) {
        let footprint = at(seq_len);
        let point = CurvePoint { seq_len, max_batch: footprint.max_batch(room) };
        curve.push(point);
        match excess(&footprint) {
            excess if excess > 0.0 => fails = fails.or(Some((seq_len, excess))),
            excess if fails.is_none() => fits = Some((seq_len, excess)),
            _ => {}
        }
        if point.max_batch == 0 {
            break;
        }
    }
    let Some(mut high) = fails else { return (curve, longest) };
    let mut low = fits.unwrap_or_else(|| (1, excess(&at(1))));
    if low.1 > 0.0 {
        return (curve, 0);
    }
    // Memory is close to linear in the length, so interpolation needs a few passes where bisection needs a dozen. An end
    // that stays put has its weight halved, which bounds the bad cases.
    let mut last_fitted = None;
    while high.0 - low.0 > 1 {
        let guess = low.0 + ((high.0 - low.0) as f64 * low.1 / (low.1 - high.1)) as u64;
        let seq_len = guess.clamp(low.0 + 1, high.0 - 1);
        let point = (seq_len, excess(&at(seq_len)));
        let fitted = point.1 <= 0.0;
        let (moved, other) = if fitted { (&mut low, &mut high) } else { (&mut high, &mut low) };
        *moved = point;
        if last_fitted.replace(fitted) == Some(fitted) {
            other.1 /= 2.0;
        }
    }
    (curve, low.0)
}
