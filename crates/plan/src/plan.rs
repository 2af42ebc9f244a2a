//! What all epochs share.

use fastrand::Rng;

use crate::capacity::Capacity;
use crate::epoch::Draft;
use crate::group::{Groups, group};
use crate::lengths::{Example, Shape};
use crate::mix::mix;
use crate::pack::Packs;
use crate::ranks::equalise;
use crate::{Epoch, Fallback, LongExample, PlanError, Planner};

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
    pub(crate) fn padded(examples: Vec<Example>, capacity: &Capacity, world_size: usize) -> Result<Self, PlanError> {
        let Groups { examples, sizes } = group(examples, capacity);
        Ok(Self::Padded(Groups { examples, sizes: equalise(sizes, world_size, capacity.multiple_of)? }))
    }

    pub(crate) fn packed(
        examples: Vec<Example>,
        length: u32,
        capacity: &Capacity,
        world_size: usize,
    ) -> Result<Self, PlanError> {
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

impl Plan {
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

    /// The batches of one epoch, counted from 0. They depend on nothing but the lengths, the settings and this number.
    pub fn epoch(&self, epoch: u64) -> Epoch {
        // Drawn rather than added, so that seed 1 is not seed 0 an epoch later.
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

    /// What splits this plan's batches if they run out of memory.
    pub fn fallback(&self) -> Fallback {
        Fallback::within(self.capacity.clone())
    }
}
