//! How many examples fit, finely enough to interpolate between lengths.

use batchfit_model::Model;

use crate::footprint::Footprint;
use crate::setup::Setup;
use crate::{EstimateError, Estimator, lora_targets};

impl Estimator {
    /// [`Estimate::max_batch`](crate::Estimate::max_batch) before it is rounded down, without the rest of an estimate.
    #[doc(hidden)]
    pub fn examples_that_fit(&self, model: &Model) -> Result<f64, EstimateError> {
        let setup = Setup::new(self, model)?;
        let room = self
            .room()
            .ok_or_else(|| EstimateError::new("gpu", "there is no device to fill; give a gpu or its memory"))?;
        if setup.text_stack().is_none() {
            return Err(EstimateError::new(
                "model",
                format!("{} reads no text, so it has one batch for all lengths", model.name()),
            ));
        }
        let footprint = Footprint::of(&setup);
        lora_targets::check(&setup, &footprint.inventory)?;
        let lines = footprint.moments.iter().map(|moment| moment.total);
        let live = lines
            .map(|line| (room.bytes - line.fixed) / line.per_sample.max(1.0))
            .fold(f64::INFINITY, f64::min)
            .max(0.0);
        // Fractions cannot be replayed, so where the allocator wastes a whole example, only whole ones count.
        let replayed = room.max_batch(&footprint) as f64;
        Ok(if live < replayed + 1.0 { live } else { replayed })
    }
}
