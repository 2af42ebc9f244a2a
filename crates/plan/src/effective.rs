//! Keeps an effective batch: each optimizer step has so many examples, in as few micro-batches as the limit allows.

use std::collections::HashSet;

use batchfit_run::last_that;

use crate::PlanError;
use crate::capacity::Capacity;
use crate::draft::Draft;
use crate::group::{Groups, costliest_first, cut, group, group_in_steps};
use crate::lengths::{Example, Shape};
use crate::mix::ranges;
use crate::packing::Packing;
use crate::ranks::equalise;

/// How finely the limit is lowered to spread a step over the ranks.
const PARTS_OF_THE_LIMIT: u64 = 4096;

/// The optimizer steps of an epoch.
#[derive(Clone, Debug)]
pub(crate) struct Steps {
    /// The examples of each. Only the last may differ from the effective batch.
    sizes: Vec<usize>,
    /// The examples of the last step if it does differ, and otherwise 0.
    remainder: usize,
    capacity: Capacity,
    world_size: usize,
    /// The length of a row, when packing.
    row_length: Option<u32>,
}

impl Steps {
    pub(crate) fn new(
        examples: &[Example],
        effective_batch: usize,
        row_length: Option<u32>,
        capacity: &Capacity,
        world_size: usize,
    ) -> Result<Self, PlanError> {
        let (mut sizes, rest) =
            (vec![effective_batch; examples.len() / effective_batch], examples.len() % effective_batch);
        match sizes.last_mut() {
            // Every rank needs an example in every step.
            Some(last) if rest < world_size => *last += rest,
            _ => sizes.push(rest),
        }
        // Where examples can go in pairs, any number of them can be made into equally many batches for each rank.
        let longest = row_length.map_or(Shape::around(examples), |source| Shape { source, target: 0 });
        if capacity.most(longest) < 2 && !effective_batch.is_multiple_of(world_size) {
            return Err(PlanError::Settings(format!(
                "the longest examples fit only alone, so {world_size} ranks cannot share an effective batch of \
                 {effective_batch} in equal numbers of batches; make it a multiple of {world_size}"
            )));
        }
        let remainder = sizes.last().copied().filter(|&last| last != effective_batch).unwrap_or(0);
        Ok(Self { sizes, remainder, capacity: capacity.clone(), world_size, row_length })
    }

    pub(crate) fn count(&self) -> usize {
        self.sizes.len()
    }

    /// How many steps have the whole effective batch. They come first.
    pub(crate) fn whole(&self) -> usize {
        self.count() - usize::from(self.remainder > 0)
    }

    /// Steps of examples that are of similar length. Also returns how many batches each step has.
    pub(crate) fn of_similar(&self, examples: Vec<Example>) -> Result<(Groups, Vec<usize>), PlanError> {
        let mut sorted = costliest_first(examples, &self.capacity);
        let remainder = sorted.split_off(sorted.len() - self.remainder);
        let mut examples = group_in_steps(sorted, &self.sizes[..self.whole()], &self.capacity).examples;
        examples.extend(remainder);
        let (mut sizes, mut batches) = (Vec::new(), Vec::new());
        for step in ranges(&self.sizes) {
            let own = self.padded(&mut examples[step])?;
            batches.push(own.len());
            sizes.extend(own);
        }
        Ok((Groups { examples, sizes }, batches))
    }

    /// Puts one step's examples in the order of their batches, and returns the sizes of those.
    fn padded(&self, step: &mut [Example]) -> Result<Vec<usize>, PlanError> {
        let Self { capacity, world_size, .. } = self;
        let mut sizes = cut(step, capacity, 1.0).0;
        if sizes.len() > 1 || *world_size > 1 {
            let regrouped = group(step.to_vec(), capacity);
            if regrouped.sizes.len() <= sizes.len() {
                step.copy_from_slice(&regrouped.examples);
                sizes = regrouped.sizes;
            }
        }
        if *world_size == 1 {
            return Ok(sizes);
        }
        // Full batches beside a nearly empty one would leave a rank waiting, so all are made smaller alike.
        let needed = sizes.len().next_multiple_of(*world_size);
        let lowered_by = |parts: u64| cut(step, capacity, 1.0 - parts as f64 / PARTS_OF_THE_LIMIT as f64).0;
        let parts = last_that(0, PARTS_OF_THE_LIMIT, |parts| lowered_by(parts).len() <= needed);
        equalise(lowered_by(parts), *world_size, capacity.multiple_of)
    }

    fn draft(&self, step: &[Example]) -> Result<Draft, PlanError> {
        let mut step = step.to_vec();
        let Some(length) = self.row_length else {
            let sizes = self.padded(&mut step)?;
            return Ok(Draft::padded(step, &sizes, &self.capacity));
        };
        let even = Packing::even(&step, length, &self.capacity, self.world_size);
        let tight = Packing::tight(step, length, &self.capacity, self.world_size)?;
        Ok(even.filter(|even| even.steps <= tight.steps).unwrap_or(tight).draft(None).0)
    }
}

/// Steps whose examples come in an order that knows nothing of their lengths, as those of fixed batches do.
#[derive(Clone, Debug)]
pub(crate) struct Drawn {
    /// By row.
    pub examples: Vec<Example>,
    pub steps: Steps,
    /// The rows of the cheapest examples. They make the last step if the ranks cannot share those that were drawn.
    spare_remainder: HashSet<u32>,
}

impl Drawn {
    pub(crate) fn new(examples: Vec<Example>, steps: Steps) -> Result<Self, PlanError> {
        let mut spare_remainder = HashSet::new();
        if !steps.remainder.is_multiple_of(steps.world_size) {
            let cheapest = &costliest_first(examples.clone(), &steps.capacity)[examples.len() - steps.remainder..];
            steps.draft(cheapest)?;
            spare_remainder.extend(cheapest.iter().map(|example| example.row));
        }
        Ok(Self { examples, steps, spare_remainder })
    }

    /// The examples in the order of `rows`, if that names each of them once. Rows that are not planned are passed over.
    pub(crate) fn in_order(&self, rows: &[usize]) -> Option<Vec<Example>> {
        let mut left: Vec<_> = self.examples.iter().copied().map(Some).collect();
        let place = |row: &usize| self.examples.binary_search_by_key(row, |example| example.row as usize).ok();
        let ordered: Vec<_> = rows.iter().filter_map(place).map(|at| left[at].take()).collect::<Option<_>>()?;
        (ordered.len() == self.examples.len()).then_some(ordered)
    }

    /// The batches for all the examples in this `order`, and how many of them each step has.
    pub(crate) fn draft(&self, mut order: Vec<Example>) -> (Draft, Vec<usize>) {
        let (earlier, remainder) = order.split_at_mut(self.examples.len() - self.steps.remainder);
        if !self.spare_remainder.is_empty() && self.steps.draft(remainder).is_err() {
            let is_spare = |example: &&mut Example| self.spare_remainder.contains(&example.row);
            let others = remainder.iter_mut().filter(|example| !is_spare(example));
            earlier.iter_mut().filter(is_spare).zip(others).for_each(|(spare, other)| std::mem::swap(spare, other));
        }
        let (mut draft, mut batches) = (Draft::default(), Vec::new());
        for step in ranges(&self.steps.sizes) {
            let own =
                self.steps.draft(&order[step]).expect("`Steps::new` and `Drawn::new` refuse what ranks cannot share");
            batches.push(own.slots.len());
            draft.append(own);
        }
        (draft, batches)
    }
}
