//! An epoch whose batches are made, and the order that they are put in.

use std::cmp::Reverse;
use std::ops::Range;

use fastrand::Rng;

use crate::capacity::Capacity;
use crate::lengths::{Example, Shape, Slot};
use crate::mix::{ranges, shuffle};

/// Loads that differ by less are equal, whatever rounding made of them.
const LOAD_RESOLUTION: f64 = 1e-9;

#[derive(Default)]
pub(crate) struct Draft {
    pub examples: Vec<Example>,
    /// The number of examples in each packed row.
    pub packs: Vec<usize>,
    pub slots: Vec<Slot>,
}

impl Draft {
    pub(crate) fn padded(examples: Vec<Example>, sizes: &[usize], capacity: &Capacity) -> Self {
        let slot = |rows: Range<usize>| Slot {
            shape: capacity.padded(Shape::around(&examples[rows.clone()])),
            rows,
            packs: 0..0,
        };
        Self { slots: ranges(sizes).map(slot).collect(), examples, packs: Vec::new() }
    }

    /// Each batch takes `sizes` of the `packs`, which all have this `shape`.
    pub(crate) fn packed(examples: Vec<Example>, packs: Vec<usize>, sizes: &[usize], shape: Shape) -> Self {
        let counts: Vec<usize> = ranges(sizes).map(|range| packs[range].iter().sum()).collect();
        let slots = ranges(&counts).zip(ranges(sizes)).map(|(rows, packs)| Slot { rows, packs, shape }).collect();
        Self { examples, packs, slots }
    }

    pub(crate) fn append(&mut self, later: Self) {
        let shifted = |range: Range<usize>, by: usize| range.start + by..range.end + by;
        for Slot { rows, packs, shape } in later.slots {
            let (rows, packs) = (shifted(rows, self.examples.len()), shifted(packs, self.packs.len()));
            self.slots.push(Slot { rows, packs, shape });
        }
        self.examples.extend(later.examples);
        self.packs.extend(later.packs);
    }

    /// Shuffles runs of batches that belong together, and brings the hardest forward. `runs` has their lengths, and is
    /// put in the same order. Batches after the last run stay where they are.
    pub(crate) fn reorder(&mut self, runs: &mut [usize], capacity: &Capacity, rng: Option<&mut Rng>) {
        let slots = &self.slots;
        let mut places: Vec<_> = ranges(runs).collect();
        match rng {
            Some(rng) => shuffle(&mut places, rng),
            None => places.sort_by_key(|run| Reverse(slots[run.clone()].iter().map(|it| it.shape.tokens()).max())),
        }
        let load = |slot: &Slot| (capacity.load(slot.size(), slot.shape) / LOAD_RESOLUTION).round() as u64;
        let mut placed = bring_forward(&mut places, 0, slots, |slot| (load(slot), slot.shape));
        placed = bring_forward(&mut places, placed, slots, |slot| slot.shape.source);
        bring_forward(&mut places, placed, slots, |slot| slot.shape.target);

        runs.iter_mut().zip(&places).for_each(|(length, run)| *length = run.len());
        let unmoved = runs.iter().sum()..slots.len();
        self.slots = places.into_iter().flatten().chain(unmoved).map(|at| slots[at].clone()).collect();
    }
}

/// Makes sure that the first run with the greatest `key` is among the `placed` ones, or next after them. Returns how
/// many are placed then.
fn bring_forward<K: Ord>(runs: &mut [Range<usize>], placed: usize, slots: &[Slot], key: impl Fn(&Slot) -> K) -> usize {
    match (0..runs.len()).min_by_key(|&at| Reverse(slots[runs[at].clone()].iter().map(&key).max())) {
        Some(at) if at >= placed => {
            runs[placed..=at].rotate_right(1);
            placed + 1
        }
        _ => placed,
    }
}
