//! Turns packed rows into batches, of which every rank gets as many.

use fastrand::Rng;

use crate::PlanError;
use crate::abreast::Abreast;
use crate::capacity::Capacity;
use crate::draft::Draft;
use crate::lengths::{Example, Shape};
use crate::pack::Packs;
use crate::ranks::equalise;

#[derive(Clone, Debug)]
pub(crate) struct Packing {
    rows: Rows,
    /// How many rows each batch takes. Ranks that go abreast have the same sizes, which stand here once.
    sizes: Vec<usize>,
    shape: Shape,
    /// The batches of each rank.
    pub steps: usize,
}

#[derive(Clone, Debug)]
enum Rows {
    Tight(Packs),
    Abreast(Abreast),
}

impl Packing {
    /// In as few rows as best fit finds, whatever work that gives each rank.
    pub(crate) fn tight(
        examples: Vec<Example>,
        length: u32,
        capacity: &Capacity,
        world_size: usize,
    ) -> Result<Self, PlanError> {
        let shape = capacity.padded(Shape { source: length, target: 0 });
        let mut packs = Packs::fill(examples, length);
        packs.spread_to(batch_sizes(packs.count(), shape, capacity).len().next_multiple_of(world_size));
        let sizes = equalise(batch_sizes(packs.count(), shape, capacity), world_size, capacity.multiple_of)?;
        Ok(Self { rows: Rows::Tight(packs), steps: sizes.len() / world_size, sizes, shape })
    }

    /// With the same work for each of several ranks, if the examples allow that.
    pub(crate) fn even(examples: &[Example], length: u32, capacity: &Capacity, world_size: usize) -> Option<Self> {
        if world_size == 1 {
            return None;
        }
        let shape = capacity.padded(Shape { source: length, target: 0 });
        let abreast = Abreast::fill(examples, length, world_size)?;
        let sizes = batch_sizes(abreast.count(), shape, capacity);
        Some(Self { rows: Rows::Abreast(abreast), steps: sizes.len(), sizes, shape })
    }

    /// The batches, and the lengths of the runs in which they must stay together.
    pub(crate) fn draft(self, rng: Option<&mut Rng>) -> (Draft, Vec<usize>) {
        let draft = match self.rows {
            Rows::Tight(mut packs) => {
                rng.into_iter().for_each(|rng| packs.mix(rng));
                let (examples, packs) = packs.into_order();
                Draft::packed(examples, packs, &self.sizes, self.shape)
            }
            Rows::Abreast(mut abreast) => {
                rng.into_iter().for_each(|rng| abreast.mix(rng));
                abreast.draft(&self.sizes, self.shape)
            }
        };
        let runs = vec![draft.slots.len() / self.sizes.len(); self.sizes.len()];
        (draft, runs)
    }
}

fn batch_sizes(rows: usize, shape: Shape, capacity: &Capacity) -> Vec<usize> {
    let full = capacity.rounded(capacity.most(shape));
    let (rest, rounded) = (rows % full, capacity.rounded(rows % full));
    let last = [rounded, rest - rounded].into_iter().filter(|&size| size > 0);
    std::iter::repeat_n(full, rows / full).chain(last).collect()
}
