//! How the batch trades against the length.

use crate::CurvePoint;
use crate::boundary::last_within;
use crate::footprint::Footprint;
use crate::room::Room;
use crate::setup::Setup;

const SHORTEST_ON_CURVE: u64 = 128;
/// Where the curve ends for a model that names no limit.
const LONGEST_ON_CURVE: u64 = 1 << 20;

/// The largest batch at each power of two up to the model's limit, and the longest input at which `batch` fits.
pub(crate) fn explore(
    setup: &Setup<'_>,
    own: &Footprint,
    batch: u64,
    max_batch: u64,
    room: Room,
) -> (Vec<CurvePoint>, u64) {
    let at = |seq_len| Footprint::of(&Setup { seq_len, ..setup.clone() });
    let longest = setup.longest_input().min(LONGEST_ON_CURVE).max(setup.seq_len);
    let doubling = std::iter::successors(Some(SHORTEST_ON_CURVE), |length| Some(length * 2));

    let (mut curve, mut others) = (Vec::new(), Vec::new());
    for seq_len in doubling.take_while(|&length| length < longest).chain([longest]) {
        let mut point = CurvePoint { seq_len, max_batch };
        if seq_len != setup.seq_len {
            let footprint = at(seq_len);
            point.max_batch = room.nearly_max_batch(&footprint, room.waste(own, max_batch));
            others.push((point, footprint));
        }
        curve.push(point);
        if point.max_batch == 0 {
            break;
        }
    }

    // The answer lies on the side of the run's own length that its verdict says, between two lengths that are known.
    let given = (setup.seq_len, room.excess(own, batch));
    let judged = |(point, footprint): &(CurvePoint, Footprint)| (point.seq_len, room.excess(footprint, batch));
    let (shorter, longer) = others.split_at(others.partition_point(|(point, _)| point.seq_len < setup.seq_len));
    let (low, high) = if given.1 <= 0.0 {
        let mut failing = longer.iter().filter(|(point, _)| point.max_batch < batch).map(judged);
        let Some(high) = failing.find(|point| point.1 > 0.0) else { return (curve, longest) };
        let before =
            longer.iter().rev().filter(|(point, _)| point.seq_len < high.0).map(judged).find(|point| point.1 <= 0.0);
        (before.unwrap_or(given), high)
    } else {
        let low = shorter.iter().rev().map(judged).find(|point| point.1 <= 0.0);
        (low.unwrap_or_else(|| (1, room.excess(&at(1), batch))), given)
    };
    (curve, if low.1 > 0.0 { 0 } else { last_within(low, high, 0.0, |seq_len| room.excess(&at(seq_len), batch)) })
}
