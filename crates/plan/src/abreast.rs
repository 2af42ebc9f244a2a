//! Packs for several ranks at once, so that in each step they have the same work.
//!
//! Attention costs the square of each example's length, so equally full rows are not equal work. The examples are
//! therefore packed in bundles, which hold one of nearly the same length for each rank. Every rank's row then has the
//! same make-up. The room that this wastes adds up to less than the longest example on each rank, in a whole epoch.

use std::cmp::Reverse;

use fastrand::Rng;

use crate::draft::Draft;
use crate::lengths::{Example, Shape};
use crate::mix::{ranges, shuffle_equals};
use crate::pack::Packs;

#[derive(Clone, Debug)]
pub(crate) struct Abreast {
    /// The longest first.
    examples: Vec<Example>,
    /// Each stands there as one example, whose row is the bundle's number.
    bundles: Packs,
    world_size: usize,
}

/// What one rank gets in a step.
#[derive(Clone, Default)]
struct Share {
    examples: Vec<Example>,
    packs: Vec<usize>,
    squares: u128,
}

impl Abreast {
    /// `None` if there are too few examples for a bundle, or the last one is longer than a row.
    pub(crate) fn fill(examples: &[Example], length: u32, world_size: usize) -> Option<Self> {
        let mut examples = examples.to_vec();
        examples.sort_unstable_by_key(|example| (Reverse(example.shape.source), example.row));
        let bundle = |number: usize| {
            let rounds = members(&examples, number, world_size).chunks(world_size);
            let source = rounds.map(|round| round[0].shape.source).try_fold(0, u32::checked_add)?;
            (source <= length).then_some(Example { row: number as u32, shape: Shape { source, target: 0 } })
        };
        let bundles: Vec<_> = (0..examples.len() / world_size).map(bundle).collect::<Option<_>>()?;
        (!bundles.is_empty()).then(|| Self { bundles: Packs::fill(bundles, length), examples, world_size })
    }

    /// The packed rows of each rank.
    pub(crate) fn count(&self) -> usize {
        self.bundles.count()
    }

    pub(crate) fn mix(&mut self, rng: &mut Rng) {
        shuffle_equals(&mut self.examples, rng);
        self.bundles.mix(rng);
    }

    /// In each step, every rank gets so many rows as `sizes` says.
    pub(crate) fn draft(self, sizes: &[usize], shape: Shape) -> Draft {
        let (bundles, in_each_row) = self.bundles.into_order();
        let mut rows = ranges(&in_each_row).map(|range| &bundles[range]);
        let mut draft = Draft::default();
        for &size in sizes {
            let mut shares = vec![Share::default(); self.world_size];
            for (place, row) in rows.by_ref().take(size).enumerate() {
                shares.iter_mut().for_each(|share| share.packs.push(0));
                let of_row = row.iter().map(|bundle| members(&self.examples, bundle.row as usize, self.world_size));
                for round in of_row.flat_map(|members| members.chunks(self.world_size)) {
                    // The longest goes to the rank that has the least so far.
                    shares.sort_by_key(|share| share.squares);
                    for (share, &example) in shares.iter_mut().zip(round) {
                        share.examples.push(example);
                        share.packs[place] += 1;
                        share.squares += u128::from(example.shape.source).pow(2);
                    }
                }
            }
            shares.into_iter().for_each(|it| draft.append(Draft::packed(it.examples, it.packs, &[size], shape)));
        }
        draft
    }
}

/// The last bundle also takes the examples that are too few to go round, so that no rank has an empty row.
fn members(examples: &[Example], bundle: usize, world_size: usize) -> &[Example] {
    let rest = &examples[bundle * world_size..];
    if rest.len() < 2 * world_size { rest } else { &rest[..world_size] }
}
