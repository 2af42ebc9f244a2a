//! Changes the members of batches, and keeps their sizes. So every epoch has the same number of steps.

use std::ops::Range;

use fastrand::Rng;

use crate::capacity::Capacity;
use crate::lengths::{Example, Shape};

/// A batch trades with so many that follow it.
const NEIGHBOURS: usize = 2;
/// Trading may lengthen a batch by one part in so many, where the limit allows.
const GROWTH_PARTS: u32 = 16;

/// Examples of equal lengths change places freely, and the others with those of a neighbouring batch.
pub(crate) fn mix(examples: &mut [Example], sizes: &[usize], capacity: &Capacity, rng: &mut Rng) {
    shuffle_equals(examples, rng);
    let mut batches: Vec<_> = ranges(sizes).map(|range| Trader::new(range, examples)).collect();
    for at in 0..batches.len() {
        let reach = batches[(at + NEIGHBOURS).min(batches.len() - 1)].range.end;
        let own = batches[at].range.clone();
        for here in own.clone() {
            let there = pick(own.start..reach, rng);
            let other = at + batches[at..].iter().take_while(|batch| batch.range.end <= there).count();
            if let Some(ours) = batches[at].taking(examples[there].shape, capacity)
                && let Some(theirs) = batches[other].taking(examples[here].shape, capacity)
            {
                (batches[at].shape, batches[other].shape) = (ours, theirs);
                examples.swap(here, there);
            }
        }
    }
}

struct Trader {
    range: Range<usize>,
    /// Holds every member that the batch has had.
    shape: Shape,
    longest_allowed: Shape,
}

impl Trader {
    fn new(range: Range<usize>, examples: &[Example]) -> Self {
        let shape = Shape::around(&examples[range.clone()]);
        Self { range, shape, longest_allowed: shape.map(|length| length.saturating_add(length / GROWTH_PARTS)) }
    }

    /// The batch's shape with a new member, if it may take one like that.
    fn taking(&self, member: Shape, capacity: &Capacity) -> Option<Shape> {
        let grown = self.shape.union(member);
        let fits = || self.longest_allowed.holds(grown) && capacity.most(grown) >= self.range.len();
        (grown == self.shape || fits()).then_some(grown)
    }
}

pub(crate) fn shuffle_equals(examples: &mut [Example], rng: &mut Rng) {
    examples.chunk_by_mut(|a, b| a.shape == b.shape).for_each(|equals| shuffle(equals, rng));
}

/// Not `Rng::shuffle`, whose order depends on the width of `usize`. Ranks must agree on theirs.
pub(crate) fn shuffle<T>(items: &mut [T], rng: &mut Rng) {
    (1..items.len()).for_each(|at| items.swap(at, pick(0..at + 1, rng)));
}

pub(crate) fn pick(range: Range<usize>, rng: &mut Rng) -> usize {
    rng.u64(range.start as u64..range.end as u64) as usize
}

/// The places of parts of these sizes, laid end to end.
pub(crate) fn ranges(sizes: &[usize]) -> impl Iterator<Item = Range<usize>> {
    sizes.iter().scan(0, |end, size| Some(std::mem::replace(end, *end + size)..*end))
}
