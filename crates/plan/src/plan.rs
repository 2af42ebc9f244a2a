//! What all epochs share.

use crate::capacity::Capacity;
use crate::effective::{Drawn, Steps};
use crate::group::{Groups, group};
use crate::lengths::{Example, Shape};
use crate::packing::Packing;
use crate::ranks::equalise;
use crate::{Lengths, LongExample, PlanError, Planner};

/// The batches for a data set. Their members and order change with the epoch. Their number and sizes do not, unless an
/// effective batch is packed or has random groups.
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
    Packed(Packing),
    /// An effective batch, of examples that are of similar length.
    Similar {
        groups: Groups,
        /// How many batches each optimizer step takes.
        batches: Vec<usize>,
        /// How many steps have the whole effective batch.
        whole_steps: usize,
    },
    Drawn(Drawn),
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
        let row_length = self.pack.then(|| self.row_length(longest, &capacity)).transpose()?;
        let layout = self.layout(examples, row_length, &capacity)?;
        Ok(Plan { planner: self.clone(), capacity, layout, has_target, too_long, warnings })
    }

    fn layout(
        &self,
        examples: Vec<Example>,
        row_length: Option<u32>,
        capacity: &Capacity,
    ) -> Result<Layout, PlanError> {
        let world_size = self.world_size;
        if let Some(effective_batch) = self.effective_batch {
            let steps = Steps::new(&examples, effective_batch, row_length, capacity, world_size)?;
            // Packed rows have no padding to save, and fill best with lengths that differ.
            if self.random_groups || self.pack {
                return Ok(Layout::Drawn(Drawn::new(examples, steps)?));
            }
            let (groups, batches) = steps.of_similar(examples)?;
            return Ok(Layout::Similar { groups, batches, whole_steps: steps.whole() });
        }
        let Some(length) = row_length else {
            let Groups { examples, sizes } = group(examples, capacity);
            return Ok(Layout::Padded(Groups { examples, sizes: equalise(sizes, world_size, capacity.multiple_of)? }));
        };
        match Packing::even(&examples, length, capacity, world_size) {
            Some(even) => Ok(Layout::Packed(even)),
            None => Packing::tight(examples, length, capacity, world_size).map(Layout::Packed),
        }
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

    /// The batches that each rank runs in an epoch. Where their number changes with the epoch, those of the first.
    pub fn steps(&self) -> usize {
        match &self.layout {
            Layout::Padded(groups) | Layout::Similar { groups, .. } => groups.sizes.len() / self.planner.world_size,
            Layout::Packed(packing) => packing.steps,
            Layout::Drawn(_) => self.epoch(0).summary().steps,
        }
    }

    /// The optimizer's steps in every epoch. Without an effective batch, each batch is one.
    pub fn optimizer_steps(&self) -> usize {
        match &self.layout {
            Layout::Similar { batches, .. } => batches.len(),
            Layout::Drawn(drawn) => drawn.steps.count(),
            Layout::Padded(_) | Layout::Packed(_) => self.steps(),
        }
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
