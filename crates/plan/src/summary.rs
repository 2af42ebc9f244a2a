//! What a plan gains over a fixed batch.

use std::collections::BTreeMap;

use batchfit_run::Run;
use fastrand::Rng;
use serde::Serialize;

use crate::lengths::{Example, Shape, Slot};
use crate::mix::shuffle;
use crate::{LongExample, Plan};

/// Of more examples than this, a sample shows the fixed batch's padding.
const SAMPLE: usize = 1 << 19;

/// An epoch in figures.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct PlanSummary {
    schema: u32,
    /// The limit in words, which say whether it was measured, estimated or given.
    pub limit: String,
    /// The run that the limit was measured or estimated for, if that is known.
    pub run: Option<Run>,
    /// How many examples the epoch holds.
    pub examples: usize,
    /// The batches of each rank.
    pub steps: usize,
    /// The examples of an optimizer step, on all ranks together, if the plan keeps that number.
    pub effective_batch: Option<usize>,
    /// The optimizer's steps. Without an effective batch, each batch is one.
    pub optimizer_steps: usize,
    /// How many ranks share the epoch.
    pub world_size: usize,
    /// The seed of the shuffling.
    pub seed: u64,
    /// The epoch's number, from 0.
    pub epoch: u64,
    /// The examples' own tokens, sources and targets together.
    pub tokens: u64,
    /// The share of the batches' tokens that is padding.
    pub padding: f64,
    /// The largest fixed batch that is safe under the same limit.
    pub fixed: FixedBatch,
    /// The batches by their number of examples, the smallest first.
    pub histogram: Vec<HistogramBar>,
    /// The examples that are left out or truncated.
    pub too_long: Vec<LongExample>,
    /// What to know before relying on the plan.
    pub warnings: Vec<String>,
}

/// Batches of one size, in random order, each padded to its own longest example.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct FixedBatch {
    /// How many fit of the longest source with the longest target, and at least 1.
    pub batch_size: usize,
    /// The steps of each rank.
    pub steps: usize,
    /// The share of the batches' tokens that is padding.
    pub padding: f64,
}

/// The batches whose number of examples lies between two powers of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct HistogramBar {
    /// The fewest examples in one of them.
    pub smallest: usize,
    /// The most examples in one of them.
    pub largest: usize,
    /// How many batches there are.
    pub batches: usize,
    /// How many examples they hold together.
    pub examples: usize,
    /// The longest that their sources are padded to.
    pub seq_len: u32,
    /// The same for their targets, if there are any.
    pub target_len: Option<u32>,
}

impl PlanSummary {
    pub(crate) fn new(plan: &Plan, epoch: u64, examples: &[Example], slots: &[Slot]) -> Self {
        Self {
            schema: 1,
            limit: plan.planner.describe_limit(),
            run: plan.planner.limit.run.clone(),
            examples: examples.len(),
            steps: slots.len() / plan.planner.world_size,
            effective_batch: plan.planner.effective_batch,
            optimizer_steps: plan.optimizer_steps(),
            world_size: plan.planner.world_size,
            seed: plan.planner.seed,
            epoch,
            tokens: tokens(examples),
            padding: padding(examples, slots.iter().map(|slot| (slot.size(), slot.shape))),
            fixed: FixedBatch::new(plan, examples),
            histogram: histogram(slots, plan.has_target),
            too_long: plan.too_long.clone(),
            warnings: plan.warnings.clone(),
        }
    }
}

impl FixedBatch {
    fn new(plan: &Plan, examples: &[Example]) -> Self {
        let capacity = &plan.capacity;
        let batch_size = capacity.rounded(capacity.most(Shape::around(examples))).clamp(1, examples.len());
        let mut sample: Vec<_> = examples.iter().copied().step_by(examples.len().div_ceil(SAMPLE)).collect();
        shuffle(&mut sample, &mut Rng::with_seed(plan.planner.seed));
        let batches = sample.chunks(batch_size).map(|batch| (batch.len(), capacity.padded(Shape::around(batch))));
        let steps = examples.len().div_ceil(batch_size).div_ceil(plan.planner.world_size);
        Self { batch_size, steps, padding: padding(&sample, batches) }
    }
}

fn tokens(examples: &[Example]) -> u64 {
    examples.iter().map(|example| example.shape.tokens()).fold(0, u64::saturating_add)
}

fn padding(examples: &[Example], batches: impl Iterator<Item = (usize, Shape)>) -> f64 {
    1.0 - tokens(examples) as f64 / batches.map(|(size, shape)| size as f64 * shape.tokens() as f64).sum::<f64>()
}

fn histogram(slots: &[Slot], has_target: bool) -> Vec<HistogramBar> {
    let empty =
        HistogramBar { smallest: usize::MAX, largest: 0, batches: 0, examples: 0, seq_len: 0, target_len: None };
    let mut bars = BTreeMap::new();
    for Slot { rows, shape, .. } in slots {
        let bar = bars.entry(rows.len().ilog2()).or_insert(empty);
        *bar = HistogramBar {
            smallest: bar.smallest.min(rows.len()),
            largest: bar.largest.max(rows.len()),
            batches: bar.batches + 1,
            examples: bar.examples + rows.len(),
            seq_len: bar.seq_len.max(shape.source),
            target_len: bar.target_len.max(has_target.then_some(shape.target)),
        };
    }
    bars.into_values().collect()
}
