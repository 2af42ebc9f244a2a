//! Groups examples into as few batches as it can.
//!
//! With one length, sorting and cutting greedily is optimal. With two, a batch is padded to one example's source and
//! another's target, so examples should also agree in the ratio of the two. They are divided by that ratio into sectors,
//! each of which is sorted by cost. More sectors mean closer ratios but costs further apart, so several counts are tried.

use crate::capacity::Capacity;
use crate::lengths::{Example, Shape};
use crate::mix::ranges;

/// How finely the ratio of source to target is told apart, and so the most sectors.
const SLICES: usize = 256;
/// The examples that all tries together may pass over, where that allows more than two tries.
const EFFORT: usize = 1 << 23;
const MOST_TRIES: usize = 16;
/// One more batch in so many is worth it for less padding.
const SPARE_BATCH_IN: usize = 100;

/// Examples in order, and how many each batch takes of them.
#[derive(Clone, Debug)]
pub(crate) struct Groups {
    pub examples: Vec<Example>,
    pub sizes: Vec<usize>,
}

/// Every example must fit alone.
pub(crate) fn group(examples: Vec<Example>, capacity: &Capacity) -> Groups {
    let all = [examples.len()];
    group_in_steps(costliest_first(examples, capacity), &all, capacity)
}

/// The same for examples that are `sorted` already, where no batch may span two `steps`, which have so many examples.
pub(crate) fn group_in_steps(sorted: Vec<Example>, steps: &[usize], capacity: &Capacity) -> Groups {
    let cut_steps = |examples: &[Example]| {
        let (mut sizes, mut padded_tokens) = (Vec::new(), 0);
        for (own_sizes, own_tokens) in ranges(steps).map(|step| cut(&examples[step], capacity, 1.0)) {
            sizes.extend(own_sizes);
            padded_tokens += own_tokens;
        }
        (sizes, padded_tokens)
    };
    let (sizes, padded_tokens) = cut_steps(&sorted);
    if sorted.iter().all(|example| example.shape.target == 0) {
        return Groups { examples: sorted, sizes };
    }
    let slices = Slices::of(&sorted, capacity);
    let (mut arranged, mut tries) = (sorted.clone(), vec![(1, sizes.len(), padded_tokens)]);
    for sectors in sector_counts(sizes.len(), sorted.len()) {
        slices.arrange(&sorted, sectors, &mut arranged);
        let (sizes, padded_tokens) = cut_steps(&arranged);
        tries.push((sectors, sizes.len(), padded_tokens));
    }
    let fewest = tries.iter().map(|&(_, batches, _)| batches).min().unwrap_or(0);
    let near_fewest = tries.into_iter().filter(|&(_, batches, _)| batches <= fewest + fewest / SPARE_BATCH_IN);
    let sectors = near_fewest.min_by_key(|&(.., padded_tokens)| padded_tokens).map_or(1, |(sectors, ..)| sectors);
    slices.arrange(&sorted, sectors, &mut arranged);
    Groups { sizes: cut_steps(&arranged).0, examples: arranged }
}

/// Examples of equal lengths end up side by side, which [`mix`](crate::mix) relies on.
pub(crate) fn costliest_first(mut examples: Vec<Example>, capacity: &Capacity) -> Vec<Example> {
    // Most data has far fewer shapes than examples, so the limit is asked about each shape once.
    examples.sort_by_key(|example| !(u64::from(example.shape.source) << u32::BITS | u64::from(example.shape.target)));
    let runs = examples.chunk_by(|a, b| a.shape == b.shape);
    let mut runs: Vec<_> = runs.map(|equals| (capacity.in_memory(equals[0].shape) as u32, equals)).collect();
    runs.sort_by_key(|&(fitting, _)| fitting);
    let mut sorted = Vec::with_capacity(examples.len());
    runs.into_iter().for_each(|(_, equals)| sorted.extend_from_slice(equals));
    sorted
}

/// Fills a `share` of each batch before it starts the next. Returns the batches' sizes, and their tokens with padding.
pub(crate) fn cut(mut examples: &[Example], capacity: &Capacity, share: f64) -> (Vec<usize>, u128) {
    let all = examples.len();
    let most_of = |shape: Shape| (capacity.most(shape).min(all) as f64 * share).ceil() as usize;
    let (mut sizes, mut padded_tokens) = (Vec::new(), 0);
    while let Some(first) = examples.first() {
        let (mut shape, mut most, mut count) = (first.shape, most_of(first.shape), 1);
        for example in &examples[1..] {
            if !shape.holds(example.shape) {
                shape = shape.union(example.shape);
                most = most_of(shape);
            }
            if count >= most {
                break;
            }
            count += 1;
        }
        let (batch, rest) = examples.split_at(capacity.rounded(count));
        padded_tokens += batch.len() as u128 * u128::from(capacity.padded(Shape::around(batch)).tokens());
        sizes.push(batch.len());
        examples = rest;
    }
    (sizes, padded_tokens)
}

/// Counts above 1, in equal ratios up to the root of the number of batches.
fn sector_counts(batches: usize, examples: usize) -> Vec<usize> {
    let (most, tries) = (batches.isqrt().clamp(2, SLICES) as f64, (EFFORT / examples.max(1)).clamp(2, MOST_TRIES));
    let mut counts: Vec<_> = (1..=tries).map(|step| most.powf(step as f64 / tries as f64).ceil() as usize).collect();
    counts.dedup();
    counts
}

/// The examples, divided finely by the ratio of source to target.
struct Slices {
    of_example: Vec<u8>,
    counts: [usize; SLICES],
    /// How many batches each slice would fill.
    loads: [f64; SLICES],
}

impl Slices {
    fn of(examples: &[Example], capacity: &Capacity) -> Self {
        let total = |side: fn(Shape) -> u32| examples.iter().map(|it| f64::from(side(it.shape))).sum::<f64>().max(1.0);
        let target_weight = total(|shape| shape.source) / total(|shape| shape.target);
        let mut slices =
            Self { of_example: Vec::with_capacity(examples.len()), counts: [0; SLICES], loads: [0.0; SLICES] };
        for equals in examples.chunk_by(|a, b| a.shape == b.shape) {
            let shape = equals[0].shape;
            let (source, target) = (f64::from(shape.source), f64::from(shape.target) * target_weight);
            let slice = (SLICES as f64 * target / (source + target)) as u8;
            slices.of_example.extend(std::iter::repeat_n(slice, equals.len()));
            slices.counts[usize::from(slice)] += equals.len();
            slices.loads[usize::from(slice)] += equals.len() as f64 / capacity.most(shape) as f64;
        }
        slices
    }

    /// Sorts `examples` into sectors of equal load. Every other one runs backwards, so that like meets like at the joins.
    fn arrange(&self, examples: &[Example], sectors: usize, arranged: &mut [Example]) {
        let total: f64 = self.loads.iter().sum();
        let (mut sector_of, mut starts, mut load_before) = ([0; SLICES], vec![0; sectors + 1], 0.0);
        for (slice, sector) in sector_of.iter_mut().enumerate() {
            let middle = load_before + self.loads[slice] / 2.0;
            *sector = ((middle / total * sectors as f64) as usize).min(sectors - 1);
            starts[*sector + 1..].iter_mut().for_each(|start| *start += self.counts[slice]);
            load_before += self.loads[slice];
        }
        let mut next = starts.clone();
        for (&example, &slice) in examples.iter().zip(&self.of_example) {
            let place = &mut next[sector_of[usize::from(slice)]];
            arranged[*place] = example;
            *place += 1;
        }
        let filled = starts.windows(2).filter(|ends| ends[0] < ends[1]);
        filled.skip(1).step_by(2).for_each(|ends| arranged[ends[0]..ends[1]].reverse());
    }
}
