//! One pass over the data.

use std::cmp::Reverse;
use std::iter::StepBy;
use std::ops::Range;

use fastrand::Rng;
use serde::Serialize;

use crate::capacity::Capacity;
use crate::group::Groups;
use crate::lengths::{Example, Shape, Slot};
use crate::mix::{mix, ranges, shuffle};
use crate::pack::Packs;
use crate::plan::Layout;
use crate::{Plan, PlanError, PlanSummary};

/// Loads that differ by less are equal, whatever rounding made of them.
const LOAD_RESOLUTION: f64 = 1e-9;

/// The batches of one epoch, for all ranks. The hardest is first, so that a failure shows at once; the longest source and
/// the longest target follow it.
#[derive(Clone, Debug)]
pub struct Epoch {
    rows: Vec<usize>,
    /// The number of examples in each packed row.
    packs: Vec<usize>,
    /// The tokens of each of `rows` that a loss counts.
    loss_tokens: Vec<u32>,
    slots: Vec<Slot>,
    summary: PlanSummary,
}

/// The examples of one step on one rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Batch<'a> {
    /// The examples' rows in the data, from 0.
    pub rows: &'a [usize],
    /// The length to pad the sources to, and to cut a truncated one at.
    pub seq_len: u32,
    /// The same for the targets, or 0 without targets.
    pub target_len: u32,
    /// When packing, how many of `rows` each packed row takes in turn; otherwise empty.
    pub packs: &'a [usize],
    pub(crate) loss_tokens: &'a [u32],
}

/// An iterator over batches. To resume in mid-epoch, [`skip`](Iterator::skip) the steps that are done, which is free.
#[derive(Clone, Debug)]
pub struct Batches<'a> {
    epoch: &'a Epoch,
    places: StepBy<Range<usize>>,
}

/// An epoch's batches, and its figures.
#[derive(Debug, Serialize)]
#[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
pub struct PlanDocument<'a> {
    #[serde(flatten)]
    summary: &'a PlanSummary,
    /// The rows of each batch, counted from 0.
    batches: Vec<&'a [usize]>,
    /// When packing, how many of a batch's rows each packed row takes in turn.
    packs: Option<Vec<&'a [usize]>>,
}

impl Epoch {
    /// The batches of all ranks, step by step: batch `i` is for rank `i % world_size`.
    pub fn batches(&self) -> Batches<'_> {
        Batches { epoch: self, places: (0..self.slots.len()).step_by(1) }
    }

    /// The batches of one rank, counted from 0.
    pub fn batches_for(&self, rank: usize) -> Result<Batches<'_>, PlanError> {
        let world_size = self.summary.world_size;
        if rank >= world_size {
            return Err(PlanError::Settings(format!("rank must be below world-size ({world_size}), but is {rank}")));
        }
        Ok(Batches { epoch: self, places: (rank..self.slots.len()).step_by(world_size) })
    }

    /// The steps and the padding, beside those of a fixed batch.
    pub fn summary(&self) -> &PlanSummary {
        &self.summary
    }

    /// The summary and `batches` as one JSON object, which is what `batchfit plan --json` prints.
    pub fn to_json(&self, batches: &[Batch<'_>]) -> String {
        let document = PlanDocument {
            summary: &self.summary,
            batches: batches.iter().map(|batch| batch.rows).collect(),
            packs: (!self.packs.is_empty()).then(|| batches.iter().map(|batch| batch.packs).collect()),
        };
        serde_json::to_string(&document).expect("every key is a field's name")
    }
}

impl<'a> Iterator for Batches<'a> {
    type Item = Batch<'a>;

    fn next(&mut self) -> Option<Batch<'a>> {
        self.nth(0)
    }

    fn nth(&mut self, skipped: usize) -> Option<Batch<'a>> {
        let Slot { rows, packs, shape } = &self.epoch.slots[self.places.nth(skipped)?];
        Some(Batch {
            rows: &self.epoch.rows[rows.clone()],
            seq_len: shape.source,
            target_len: shape.target,
            packs: &self.epoch.packs[packs.clone()],
            loss_tokens: &self.epoch.loss_tokens[rows.clone()],
        })
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.places.size_hint()
    }
}

impl ExactSizeIterator for Batches<'_> {}

impl Plan {
    /// The batches of one epoch, counted from 0. They depend on nothing but the lengths, the settings and this number.
    pub fn epoch(&self, epoch: u64) -> Epoch {
        // The two are scrambled, because with `seed + epoch`, seed 1 would repeat the order of seed 0's next epoch.
        let seed = Rng::with_seed(self.planner.seed).u64(..) ^ Rng::with_seed(!epoch).u64(..).rotate_left(32);
        let mut rng = self.planner.shuffle.then(|| Rng::with_seed(seed));
        let draft = match self.layout.clone() {
            Layout::Padded(Groups { mut examples, sizes }) => {
                rng.iter_mut().for_each(|rng| mix(&mut examples, &sizes, &self.capacity, rng));
                Draft::padded(examples, &sizes, &self.capacity)
            }
            Layout::Packed { mut packs, sizes } => {
                rng.iter_mut().for_each(|rng| packs.mix(rng));
                Draft::packed(packs, &sizes, &self.capacity)
            }
        };
        draft.finish(self, epoch, rng)
    }
}

/// An epoch whose batches are made, but not yet in order.
struct Draft {
    examples: Vec<Example>,
    packs: Vec<usize>,
    slots: Vec<Slot>,
}

impl Draft {
    fn padded(examples: Vec<Example>, sizes: &[usize], capacity: &Capacity) -> Self {
        let slot = |rows: Range<usize>| Slot {
            shape: capacity.padded(Shape::around(&examples[rows.clone()])),
            rows,
            packs: 0..0,
        };
        Self { slots: ranges(sizes).map(slot).collect(), examples, packs: Vec::new() }
    }

    fn packed(packs: Packs, sizes: &[usize], capacity: &Capacity) -> Self {
        let shape = capacity.padded(Shape { source: packs.length(), target: 0 });
        let (examples, packs) = packs.into_order();
        let counts: Vec<usize> = ranges(sizes).map(|range| packs[range].iter().sum()).collect();
        let slots = ranges(&counts).zip(ranges(sizes)).map(|(rows, packs)| Slot { rows, packs, shape }).collect();
        Self { examples, packs, slots }
    }

    fn finish(self, plan: &Plan, epoch: u64, rng: Option<Rng>) -> Epoch {
        let Self { examples, packs, mut slots } = self;
        match rng {
            Some(mut rng) => shuffle(&mut slots, &mut rng),
            None => slots.sort_by_key(|slot| Reverse(slot.shape.tokens())),
        }
        let load = |slot: &Slot| (plan.capacity.load(slot.size(), slot.shape) / LOAD_RESOLUTION).round() as u64;
        let mut placed = bring_forward(&mut slots, 0, |slot| (load(slot), slot.shape));
        placed = bring_forward(&mut slots, placed, |slot| slot.shape.source);
        bring_forward(&mut slots, placed, |slot| slot.shape.target);

        let loss_tokens = |example: &Example| if plan.has_target { example.shape.target } else { example.shape.source };
        Epoch {
            summary: PlanSummary::new(plan, epoch, &examples, &slots),
            rows: examples.iter().map(|example| example.row as usize).collect(),
            loss_tokens: examples.iter().map(loss_tokens).collect(),
            packs,
            slots,
        }
    }
}

/// Makes sure that the first batch with the greatest `key` is among the `placed` ones, or next after them. Returns how
/// many are placed then.
fn bring_forward<K: Ord>(slots: &mut [Slot], placed: usize, key: impl Fn(&Slot) -> K) -> usize {
    match (0..slots.len()).min_by_key(|&at| Reverse(key(&slots[at]))) {
        Some(at) if at >= placed => {
            slots[placed..=at].rotate_right(1);
            placed + 1
        }
        _ => placed,
    }
}
