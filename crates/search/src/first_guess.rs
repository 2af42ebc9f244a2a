//! Chooses the first size from an estimate.

use std::fmt;
use std::sync::Arc;

use batchfit_backend::{Description, Pool};
use batchfit_run::last_that;
use batchfit_spec::{Input, ShapeSpec};

/// The first guess aims below the limit: a pass gives the guide a peak to extrapolate from, and a failure gives it none.
const AIMED_SHARE: f64 = 0.8;

type Predict = dyn Fn(&Description, &[Input]) -> Option<u64> + Send + Sync;

/// Predicts the bytes that a trial on these inputs adds to the loaded model.
#[derive(Clone)]
pub(crate) struct FirstGuess(pub Arc<Predict>);

impl FirstGuess {
    /// The largest size up to `max` that is predicted to fit well, so many times `in_flight`, or `min`.
    pub(crate) fn size(
        &self,
        description: &Description,
        shapes: &ShapeSpec,
        in_flight: u64,
        (min, max): (u64, u64),
    ) -> Option<u64> {
        // The model is on the first device, and on the host only if there is none.
        let pool = description.memory.iter().min_by_key(|pool| pool.name == Pool::HOST)?;
        let known = Some(pool.capacity_bytes).filter(|&bytes| bytes != Pool::UNKNOWN_CAPACITY)?;
        let room = known.saturating_sub(pool.loaded_bytes.unwrap_or(0)) as f64 * AIMED_SHARE / in_flight as f64;
        let predict = |size| (self.0)(description, &shapes.resolve(size).ok()?);
        predict(min)?;
        Some(last_that(min, max + 1, |size| predict(size).is_some_and(|bytes| bytes as f64 <= room)))
    }
}

impl fmt::Debug for FirstGuess {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("FirstGuess")
    }
}
