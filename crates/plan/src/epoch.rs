//! One pass over the data.

use std::iter::StepBy;
use std::ops::Range;

use fastrand::Rng;
use serde::Serialize;

use crate::draft::Draft;
use crate::group::Groups;
use crate::lengths::{Example, Slot};
use crate::mix::{mix, ranges, shuffle};
use crate::plan::Layout;
use crate::{Plan, PlanError, PlanSummary};

/// The batches of one epoch, for all ranks. The hardest is first, so that a failure shows at once; the longest source and
/// the longest target follow it. Random groups keep the order in which they were drawn.
#[derive(Clone, Debug)]
pub struct Epoch {
    rows: Vec<usize>,
    /// The number of examples in each packed row.
    packs: Vec<usize>,
    /// The tokens of each of `rows` that a loss counts.
    loss_tokens: Vec<u32>,
    slots: Vec<Slot>,
    /// The optimizer step of each of those.
    step_of: Vec<usize>,
    /// The tokens that each optimizer step's loss counts, on all ranks.
    step_tokens: Vec<u64>,
    summary: PlanSummary,
}

/// The examples of one forward pass on one rank.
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
    /// The optimizer step that it belongs to, from 0. With an effective batch, several batches of a rank share one.
    pub step: usize,
    pub(crate) loss_tokens: &'a [u32],
    pub(crate) step_tokens: u64,
    pub(crate) world_size: usize,
}

impl Batch<'_> {
    /// What to multiply the batch's mean loss by, so that the gradients of its step, averaged over the ranks, are those
    /// of one batch. It goes by the targets' tokens, or without targets by all.
    pub fn weight(&self) -> f64 {
        self.tokens() as f64 * self.world_size as f64 / self.step_tokens.max(1) as f64
    }

    pub(crate) fn tokens(&self) -> u64 {
        self.loss_tokens.iter().copied().map(u64::from).sum()
    }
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
    /// With an effective batch, how many of `batches`, in turn, make each optimizer step.
    groups: Option<Vec<usize>>,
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

    /// The same, as a list for each optimizer step. To resume in mid-epoch, skip the steps that are done.
    pub fn steps_for(&self, rank: usize) -> Result<impl Iterator<Item = Vec<Batch<'_>>>, PlanError> {
        let mut batches = self.batches_for(rank)?.peekable();
        let take_step = move |step| std::iter::from_fn(|| batches.next_if(|batch| batch.step == step)).collect();
        Ok((0..self.step_tokens.len()).map(take_step))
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
            groups: (self.summary.effective_batch)
                .map(|_| batches.chunk_by(|one, next| one.step == next.step).map(<[_]>::len).collect()),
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
        let place = self.places.nth(skipped)?;
        let (Slot { rows, packs, shape }, step) = (&self.epoch.slots[place], self.epoch.step_of[place]);
        Some(Batch {
            rows: &self.epoch.rows[rows.clone()],
            seq_len: shape.source,
            target_len: shape.target,
            packs: &self.epoch.packs[packs.clone()],
            step,
            loss_tokens: &self.epoch.loss_tokens[rows.clone()],
            step_tokens: self.epoch.step_tokens[step],
            world_size: self.epoch.summary.world_size,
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
        let mixed = |groups: &Groups, rng: Option<&mut Rng>| {
            let mut examples = groups.examples.clone();
            rng.into_iter().for_each(|rng| mix(&mut examples, &groups.sizes, &self.capacity, rng));
            Draft::padded(examples, &groups.sizes, &self.capacity)
        };
        let (mut draft, mut runs) = match &self.layout {
            Layout::Padded(groups) => (mixed(groups, rng.as_mut()), vec![1; groups.sizes.len()]),
            Layout::Packed(packing) => packing.clone().draft(rng.as_mut()),
            Layout::Similar { groups, batches, whole_steps } => {
                let (mut draft, mut batches) = (mixed(groups, rng.as_mut()), batches.clone());
                draft.reorder(&mut batches[..*whole_steps], &self.capacity, rng.as_mut());
                return self.finish(epoch, (draft, batches));
            }
            Layout::Drawn(drawn) => {
                let mut order = drawn.examples.clone();
                rng.iter_mut().for_each(|rng| shuffle(&mut order, rng));
                return self.finish(epoch, drawn.draft(order));
            }
        };
        draft.reorder(&mut runs, &self.capacity, rng.as_mut());
        self.finish(epoch, (draft, vec![self.planner.world_size; self.steps()]))
    }

    /// For [random groups](crate::Planner::with_random_groups): the epoch whose steps take the examples in the order of
    /// `rows`, as a sampler of your own draws them. It names each row once, and is the same on every rank.
    pub fn epoch_in_order(&self, epoch: u64, rows: &[usize]) -> Result<Epoch, PlanError> {
        let Layout::Drawn(drawn) = &self.layout else {
            return Err(PlanError::Settings("an order of rows is for --random-groups; set that too".into()));
        };
        let problem = "the order of rows must name each example once; draw them without replacement, and for all ranks";
        let order = drawn.in_order(rows).ok_or_else(|| PlanError::Settings(problem.into()))?;
        Ok(self.finish(epoch, drawn.draft(order)))
    }

    /// `steps` says how many of the draft's batches each optimizer step takes.
    fn finish(&self, epoch: u64, (draft, steps): (Draft, Vec<usize>)) -> Epoch {
        let Draft { examples, packs, slots } = draft;
        let loss_tokens = |example: &Example| if self.has_target { example.shape.target } else { example.shape.source };
        let loss_tokens: Vec<_> = examples.iter().map(loss_tokens).collect();
        let tokens_of = |slot: &Slot| loss_tokens[slot.rows.clone()].iter().copied().map(u64::from).sum::<u64>();
        Epoch {
            summary: PlanSummary::new(self, epoch, &examples, &slots),
            rows: examples.iter().map(|example| example.row as usize).collect(),
            step_of: steps.iter().enumerate().flat_map(|(step, &batches)| std::iter::repeat_n(step, batches)).collect(),
            step_tokens: ranges(&steps).map(|step| slots[step].iter().map(tokens_of).sum()).collect(),
            loss_tokens,
            packs,
            slots,
        }
    }
}
