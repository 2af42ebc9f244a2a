//! How the batch trades against the length.

use crate::CurvePoint;
use crate::footprint::Footprint;
use crate::room::{Room, last_that_fits};
use crate::setup::Setup;

const SHORTEST_ON_CURVE: u64 = 128;
/// Where the curve ends for a model that names no limit.
const LONGEST_ON_CURVE: u64 = 1 << 20;

/// The largest batch at each power of two up to the model's limit, and the longest input at which `batch` fits.
pub(crate) fn explore(setup: &Setup<'_>, batch: u64, max_batch: u64, room: Room) -> (Vec<CurvePoint>, u64) {
    let at = |seq_len| Footprint::of(&Setup { seq_len, ..setup.clone() });
    let longest = setup.longest_input().min(LONGEST_ON_CURVE).max(setup.seq_len);
    let doubling = std::iter::successors(Some(SHORTEST_ON_CURVE), |length| Some(length * 2));

    let mut curve = Vec::new();
    for seq_len in doubling.take_while(|&length| length < longest).chain([longest]) {
        let max_batch = if seq_len == setup.seq_len { max_batch } else { room.max_batch(&at(seq_len)) };
        curve.push(CurvePoint { seq_len, max_batch });
        if max_batch == 0 {
            break;
        }
    }
    let known = || curve.iter().map(|point| (point.seq_len, point.max_batch)).chain([(setup.seq_len, max_batch)]);
    let Some(fails) = known().filter(|&(_, most)| most < batch).map(|(length, _)| length).min() else {
        return (curve, longest);
    };
    let fits =
        known().filter(|&(length, most)| length < fails && most >= batch).map(|(length, _)| length).max().unwrap_or(0);
    let beyond = last_that_fits(fails - fits - 1, |more| {
        let footprint = at(fits + more);
        let (needed, peak) = (room.needed(&footprint, batch), footprint.peak(batch).total);
        // What grows with the batch grows with the length too, about in proportion.
        let share = 1.0 - (needed - room.bytes) / (peak.per_sample * batch as f64).max(1.0);
        (needed > room.bytes).then(|| (((fits + more) as f64 * share) as u64).saturating_sub(fits))
    });
    (curve, fits + beyond)
}
