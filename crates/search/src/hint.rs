//! What an earlier search found. It only chooses which sizes to try, so a wrong one costs trials and nothing else.

use std::fmt;
use std::sync::Arc;

use batchfit_backend::{Description, Purpose};
use serde::{Deserialize, Serialize};

use crate::bounds::Bounds;
use crate::{Search, TrialRecord, creep, step};

/// The end of an earlier search, for `batchfit::Cache` alone.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Hint {
    pub passed: Option<u64>,
    pub failed: Option<u64>,
    /// Whether the readings rose with the size, which two trials cannot show.
    pub readings_grew: bool,
    /// The size of the first confirmation, and the share of memory that it took.
    pub confirmation: Option<(u64, f64)>,
    /// How long a confirmation had to be before one failed.
    pub failing_steps: Option<u32>,
}

type Lookup = dyn Fn(&Description) -> Option<Hint> + Send + Sync;

/// Finds the hint once the backend has said what it is.
#[derive(Clone)]
pub(crate) struct Recall(pub Arc<Lookup>);

impl Hint {
    /// What `trials` showed, of which the first `searched` found the limit.
    pub(crate) fn of(search: &Search, trials: &[TrialRecord], searched: usize, readings_grew: bool) -> Self {
        let Bounds { passed, failed, .. } = Bounds::of(&trials[..searched], search.min);
        let confirmations = || trials.iter().filter(|trial| trial.purpose == Purpose::Confirm);
        let failures = confirmations().filter(|trial| trial.outcome.failure().is_some());
        Self {
            passed,
            failed,
            readings_grew: readings_grew || search.readings_grew(),
            confirmation: confirmations().next().and_then(|trial| Some((trial.size, trial.peak_share?))),
            failing_steps: failures.map(|trial| trial.steps).max(),
        }
    }

    /// The two remembered bounds, and after a surprise one step past it, since a limit mostly moves by noise.
    pub(crate) fn next_size(&self, search: &Search, trials: &[TrialRecord], bounds: Bounds, max: u64) -> Option<u64> {
        let size = match (trials, self.passed) {
            ([], _) => self.passed.or(self.failed)?,
            ([first], Some(size)) if first.size == size && first.fits() => self.failed?,
            ([first], Some(size)) if first.size == size => {
                ((size as f64 / (1.0 + search.tolerance)).ceil() as u64).min(size - 1)
            }
            ([_, second], Some(_)) if Some(second.size) == self.failed && second.fits() => {
                second.size + step::resolution(search, second.size)
            }
            _ => return None,
        };
        let lowest = bounds.passed.map_or(bounds.floor, |passed| passed + 1);
        (lowest..=bounds.failed.map_or(max, |failed| failed - 1)).contains(&size).then_some(size)
    }

    /// The steps of the first confirmation: enough to fail again, if one failed before.
    pub(crate) fn confirm_steps(&self, usual: u32) -> u32 {
        self.failing_steps.map_or(usual, |steps| steps.clamp(usual, usual.saturating_mul(creep::LONGER.pow(2))))
    }

    /// The steps of a longer confirmation, if the first took more than it once did. Without smaller trials to compare it
    /// with, that is the only sign that memory has begun to creep.
    pub(crate) fn longer_run(&self, trials: &[TrialRecord]) -> Option<u32> {
        let (size, before) = self.confirmation?;
        let mut confirmations = trials.iter().filter(|trial| trial.purpose == Purpose::Confirm);
        let (Some(only), None) = (confirmations.next(), confirmations.next()) else { return None };
        let pool = only.outcome.measurement()?.memory.iter().find(|peak| Some(peak.peak_bytes) == only.peak_bytes)?;
        let has_grown = only.size == size && only.peak_share? - before > creep::noise(&pool.pool);
        has_grown.then(|| only.steps.saturating_mul(creep::LONGER))
    }
}

impl Search {
    /// Starts from what `recall` remembers of the backend. For `batchfit::Cache` alone.
    #[doc(hidden)]
    pub fn with_recall(mut self, recall: impl Fn(&Description) -> Option<Hint> + Send + Sync + 'static) -> Self {
        self.recall = Some(Recall(Arc::new(recall)));
        self
    }

    /// Every setting but those that only choose the recommended size. A required size has none: it is no search.
    #[doc(hidden)]
    pub fn identity(&self) -> Option<String> {
        let mut steering = self.clone().with_headroom(0.0).with_multiple_of(1).with_interrupt(Default::default());
        (steering.effective_batch, steering.recall) = (None, None);
        self.required.is_none().then(|| format!("{steering:?}"))
    }

    pub(crate) fn readings_grew(&self) -> bool {
        self.hint.is_some_and(|hint| hint.readings_grew)
    }
}

impl fmt::Debug for Recall {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Recall")
    }
}
