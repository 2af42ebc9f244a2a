//! What all epochs share.

use crate::capacity::Capacity;
use crate::group::{Groups, group};
use crate::lengths::{Example, Shape};
use crate::pack::Packs;
use crate::ranks::equalise;
use crate::{Lengths, LongExample, PlanError, Planner};

/// The batches for a data set. Their number and sizes are the same in every epoch; their members and order are not.
#[derive(Clone, Debug)]
pub struct Plan {
    pub(crate) planner: Planner,
    pub(crate) capacity: Capacity,
    pub(crate) layout: Layout,
    pub(crate) has_target: bool,
    pub(crate) too_long: Vec<LongExample>,
    pub(crate) warnings: Vec<String>,
}

#[derive(Clone, Debug)]
pub(crate) enum Layout {
    Padded(Groups),
    Packed {
        packs: Packs,
        /// How many packs each batch takes.
        sizes: Vec<usize>,
    },
}

impl Layout {
    fn padded(examples: Vec<Example>, capacity: &Capacity, world_size: usize) -> Result<Self, PlanError> {
        let Groups { examples, sizes } = group(examples, capacity);
        Ok(Self::Padded(Groups { examples, sizes: equalise(sizes, world_size, capacity.multiple_of)? }))
    }

    fn packed(examples: Vec<Example>, length: u32, capacity: &Capacity, world_size: usize) -> Result<Self, PlanError> {
        let full = capacity.rounded(capacity.most(Shape { source: length, target: 0 }));
        let batches = |count: usize| {
            let (rest, rounded) = (count % full, capacity.rounded(count % full));
            let last = [rounded, rest - rounded].into_iter().filter(|&size| size > 0);
            std::iter::repeat_n(full, count / full).chain(last).collect::<Vec<_>>()
        };
        let mut packs = Packs::fill(examples, length);
        packs.spread_to(batches(packs.count()).len().next_multiple_of(world_size));
        Ok(Self::Packed { sizes: equalise(batches(packs.count()), world_size, capacity.multiple_of)?, packs })
    }
}

impl Planner {
    /// Plans every epoch for `lengths`.
    pub fn plan(&self, lengths: &Lengths) -> Result<Plan, PlanError> {
        self.check(lengths)?;
        self.beside_gradients()?.lay_out(lengths)
    }

    fn lay_out(&self, lengths: &Lengths) -> Result<Plan, PlanError> {
        let has_target = lengths.target().is_some() && !self.pack && self.limit.has_target != Some(false);
        let mut examples = examples(lengths, has_target);
        let capacity = self.capacity(Shape::around(&examples));
        let too_long = self.settle_long_examples(&mut examples, &capacity, lengths)?;
        let longest = Shape::around(&examples);
        let warnings = self.warnings(&too_long, longest, &capacity);
        let layout = match self.pack {
            true => Layout::packed(examples, self.row_length(longest, &capacity)?, &capacity, self.world_size)?,
            false => Layout::padded(examples, &capacity, self.world_size)?,
        };
        Ok(Plan { planner: self.clone(), capacity, layout, has_target, too_long, warnings })
    }
}

/// Unless they are kept `apart`, a source and its target are one sequence.
fn examples(lengths: &Lengths, apart: bool) -> Vec<Example> {
    let example = |(row, &source): (usize, &u32)| {
        let target = lengths.target().map_or(0, |targets| targets[row]);
        let shape =
            if apart { Shape { source, target } } else { Shape { source: source.saturating_add(target), target: 0 } };
        Example { row: row as u32, shape }
    };
    lengths.source().iter().enumerate().map(example).collect()
}

impl Plan {
    /// Puts warnings about the plan's inputs before its own.
    #[doc(hidden)]
    #[must_use]
    pub fn with_earlier_warnings(mut self, earlier: &[String]) -> Self {
        self.warnings.splice(..0, earlier.iter().cloned());
        self
    }

    /// The steps that each rank takes in an epoch.
    pub fn steps(&self) -> usize {
        let (Layout::Padded(Groups { sizes, .. }) | Layout::Packed { sizes, .. }) = &self.layout;
        sizes.len() / self.planner.world_size
    }

    /// The examples that are left out or truncated.
    pub fn too_long(&self) -> &[LongExample] {
        &self.too_long
    }

    /// What to know before relying on the plan.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}
