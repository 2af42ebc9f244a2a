//! Which batch sizes a tool accepts.

use std::fmt;

/// A tool's demand on the batch size.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    /// The key that makes it.
    pub key: String,
    /// What it asks.
    pub demand: Demand,
}

/// What a [`Rule`] asks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Demand {
    /// The batch is this or more.
    AtLeast(u64),
    /// The batch is this.
    Exactly(u64),
    /// The batch on all GPUs together divides this.
    Divides(u64),
    /// An optimizer step has this many samples on all GPUs together.
    StepOf(u64),
    /// The accumulation is this.
    Accumulation(u64),
    /// So many samples on all GPUs together make whole groups of this size.
    Groups(Samples, u64),
    /// The same on each GPU alone.
    GroupsOnEachGpu(Samples, u64),
}

/// A number of samples that may depend on the batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Samples {
    /// Those of an optimizer step.
    OfAStep,
    /// Those of so many batches.
    Batches(u64),
    /// So many on all GPUs together.
    InAll(u64),
}

impl Samples {
    /// How many one GPU has.
    pub fn on_one_gpu(self, batch: u64, accumulation: u64, gpus: u64) -> u64 {
        match self {
            Self::OfAStep => batch.saturating_mul(accumulation),
            Self::Batches(batches) => batch.saturating_mul(batches),
            Self::InAll(samples) => samples.div_ceil(gpus),
        }
    }
}

impl Rule {
    /// Whether the tool takes this batch.
    pub fn accepts(&self, batch: u64, accumulation: u64, gpus: u64) -> bool {
        let on_all_gpus = |samples: Samples| samples.on_one_gpu(batch, accumulation, gpus).saturating_mul(gpus);
        match self.demand {
            Demand::AtLeast(least) => batch >= least,
            Demand::Exactly(size) => batch == size,
            Demand::Divides(total) => total.is_multiple_of(batch.saturating_mul(gpus)),
            Demand::StepOf(total) => on_all_gpus(Samples::OfAStep) == total,
            Demand::Accumulation(steps) => accumulation == steps,
            Demand::Groups(samples, size) => on_all_gpus(samples).is_multiple_of(size),
            Demand::GroupsOnEachGpu(samples, size) => {
                samples.on_one_gpu(batch, accumulation, gpus).is_multiple_of(size)
            }
        }
    }

    /// Whether the batches that it accepts are the multiples of some number.
    pub fn is_periodic(&self) -> bool {
        matches!(self.demand, Demand::Groups(..) | Demand::GroupsOnEachGpu(..))
    }

    /// A number that every batch which it accepts divides.
    pub fn total(&self) -> Option<u64> {
        match self.demand {
            Demand::Exactly(total) | Demand::Divides(total) | Demand::StepOf(total) => Some(total),
            _ => None,
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let product = |samples| match samples {
            Samples::OfAStep => "batch × accumulation".to_owned(),
            Samples::Batches(1) => "batch".to_owned(),
            Samples::Batches(batches) => format!("batch × {batches}"),
            Samples::InAll(samples) => format!("{samples} / GPUs"),
        };
        let demand = match self.demand {
            Demand::AtLeast(least) => format!("the batch is at least {least}"),
            Demand::Exactly(size) => format!("the batch is {size}"),
            Demand::Divides(total) => format!("batch × GPUs divides {total}"),
            Demand::StepOf(total) => format!("batch × accumulation × GPUs is {total}"),
            Demand::Accumulation(steps) => format!("the accumulation is {steps}"),
            Demand::Groups(samples, size) => format!("{} × GPUs is a multiple of {size}", product(samples)),
            Demand::GroupsOnEachGpu(samples, size) => format!("{} is a multiple of {size}", product(samples)),
        };
        write!(formatter, "{demand} (`{}`)", self.key)
    }
}
