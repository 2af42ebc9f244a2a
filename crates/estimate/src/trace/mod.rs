//! Estimates from what a model's own code was seen to allocate. Whoever calls this runs that code.

mod adjust;
mod answer;
mod batches;
mod modules;
mod plan;
mod recording;

pub use self::plan::TracePlan;
pub use self::recording::Recording;

/// Records a step at a batch, in a run that accumulates gradients or in one that does not.
pub type Recorder<'a, Error> = &'a mut dyn FnMut(u64, bool) -> Result<Recording, Error>;
