//! Refuses settings that make no sense, before anything slow is started.

use std::time::Duration;

use batchfit_backend::{Accumulation, Mode};
use batchfit_spec::{ShapeSpec, Signature};

use crate::{Search, SearchError};

/// Sizes go through floating point, which holds whole numbers exactly up to here.
const LARGEST_SIZE: u64 = 1 << 53;

impl Search {
    /// Checks the settings, and the axes against the model's `signature`, before anything slow is started.
    /// Returns the inputs that trials will get, if there are any.
    pub fn check(&self, signature: Option<&Signature>) -> Result<Option<ShapeSpec>, SearchError> {
        self.check_ranges()?;
        let names_axes = self.axis.is_some() || !self.fixed.is_empty();
        let shapes = match (&self.shapes, signature) {
            (Some(_), _) if names_axes => {
                return Err(SearchError::Settings(
                    "shapes already say what is searched and what is fixed; give either shapes or axes".into(),
                ));
            }
            (Some(shapes), Some(signature)) => signature.adopt(shapes.clone())?,
            (Some(shapes), None) => shapes.clone(),
            (None, Some(signature)) => signature.search(self.axis.as_deref(), &self.fixed)?,
            (None, None) if names_axes => {
                return Err(SearchError::Settings(
                    "this workload declares no axes to search or fix; describe its inputs with shapes instead".into(),
                ));
            }
            (None, None) => return Ok(None),
        };
        match shapes.max_size() {
            Some(limit) if limit < self.min => Err(SearchError::Settings(format!(
                "the model takes no size above {limit}, but {} is {}; lower it",
                if self.required.is_some() { "the required size" } else { "min" },
                self.min
            ))),
            _ => Ok(Some(shapes)),
        }
    }

    /// The axes are checked apart, because they need the model.
    pub(crate) fn check_ranges(&self) -> Result<(), SearchError> {
        let (min, max) = (self.min, self.max());
        let above_one = |factor: f64| factor > 1.0 && factor.is_finite();
        let is_share = |share: f64| (0.0..1.0).contains(&share);
        let is_allowed = |way: &Accumulation| {
            (min..=max).contains(&way.micro_batch) && way.micro_batch.is_multiple_of(self.multiple_of)
        };
        let rules = [
            (self.run.mode() != Mode::Serve, "serving cannot be searched; estimate it instead".to_owned()),
            (min >= 1, "min must be at least 1".to_owned()),
            (min <= max, format!("min ({min}) is above max ({max}); lower min or raise max")),
            (max <= LARGEST_SIZE, format!("no size may be above {LARGEST_SIZE}")),
            (
                self.start.is_none_or(|start| (min..=max).contains(&start)),
                format!("start must lie between min ({min}) and max ({max})"),
            ),
            (above_one(self.factor_up()), "factor-up must be above 1, such as 2".to_owned()),
            (above_one(self.factor_down), "factor-down divides the size, so it must be above 1, such as 2".to_owned()),
            (self.max_growth.is_none_or(above_one), "max-growth must be above 1, such as 8".to_owned()),
            (
                self.memory_target > 0.0 && self.memory_target <= 1.0,
                "memory-target must be above 0 and at most 100%".to_owned(),
            ),
            (is_share(self.tolerance), "tolerance must be at least 0 and below 100%".to_owned()),
            (is_share(self.headroom), "headroom must be at least 0 and below 100%".to_owned()),
            (self.steps >= 1 && self.confirm_steps != Some(0), "a trial needs at least 1 step".to_owned()),
            (self.max_trials >= 1, "max-trials must be at least 1".to_owned()),
            (self.max_step_time != Some(Duration::ZERO), "max-step-time must be longer than 0".to_owned()),
            (self.concurrency >= 1, "concurrency must be at least 1".to_owned()),
            (self.gpus() >= 1, "gpus must be at least 1".to_owned()),
            (
                self.effective_batch
                    .is_none_or(|batch| Accumulation::ways_to(batch, self.gpus()).iter().any(is_allowed)),
                format!(
                    "effective-batch must be a multiple of gpus × multiple-of, up to {}, and have a micro-batch from min to max",
                    Accumulation::LARGEST
                ),
            ),
            (
                min.checked_next_multiple_of(self.multiple_of).is_some_and(|first| first <= max),
                format!("multiple-of must be at least 1, and have a multiple between min ({min}) and max ({max})"),
            ),
            (self.trial_timeout != Some(Duration::ZERO), "trial-timeout must be longer than 0".to_owned()),
        ];
        rules.into_iter().find(|(holds, _)| !holds).map_or(Ok(()), |(_, broken)| Err(SearchError::Settings(broken)))
    }
}
