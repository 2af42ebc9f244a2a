//! What an earlier search found. It only chooses which sizes to try, so a wrong one costs trials and nothing else.

use std::fmt;
use std::sync::Arc;

use batchfit_backend::Description;
use serde::{Deserialize, Serialize};

use crate::bounds::Bounds;
use crate::guide::Guide;
use crate::{Search, TrialRecord, recommend, step};

const WIDE_GAP: f64 = 0.1;
/// Two runs of one workload differ by less than this part of their peak. The host's is sampled, and differs more.
const NOISE_DIVISOR: u64 = 100;
const HOST_NOISE_DIVISOR: u64 = 20;
const HOST_NOISE_BYTES: u64 = 8 << 20;

/// The end of an earlier search, for `batchfit::Cache` alone.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Hint {
    pub passed: Option<u64>,
    pub failed: Option<u64>,
    /// The share of the fullest pool that each further sample took, if the readings rose. Two trials at the limit cannot
    /// show it, and creep and headroom are judged by it.
    pub slope: Option<f64>,
    /// What the size that passed took.
    pub peak_bytes: Option<u64>,
}

type Lookup = dyn Fn(&Description) -> Option<Hint> + Send + Sync;

/// Finds the hint once the backend has said what it is.
#[derive(Clone)]
pub(crate) struct HintLookup(pub Arc<Lookup>);

impl Hint {
    /// What the trials that found the limit showed.
    pub(crate) fn of(search: &Search, trials: &[TrialRecord], guide: &Guide) -> Self {
        let Bounds { passed, failed, .. } = Bounds::of(trials, search.min);
        let readings =
            || trials.iter().filter(|trial| trial.fits()).filter_map(|trial| Some((trial.size, trial.peak_share?)));
        let slope_from = |gap: f64| {
            let top = readings().find(|(size, _)| Some(*size) == passed).filter(|_| guide.size_at(1.0).is_some())?;
            let lower = readings().filter(|(size, _)| *size < top.0 && *size <= recommend::below(top.0, gap));
            lower.max_by_key(|(size, _)| *size).map(|(size, share)| (top.1 - share).max(0.0) / (top.0 - size) as f64)
        };
        // Readings that lie close together differ mostly by noise.
        let slope = slope_from(WIDE_GAP).or(search.hinted_slope()).or_else(|| slope_from(0.0));
        let peak_bytes = trials.iter().find(|trial| Some(trial.size) == passed).and_then(|trial| trial.peak_bytes);
        Self { passed, failed, slope, peak_bytes }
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
        let (lowest, highest) = bounds.untried(max);
        (lowest..=highest).contains(&size).then_some(size)
    }

    /// Whether the `first` trial shows another workload than the one remembered, of whose slope nothing is known.
    pub(crate) fn is_stale(&self, first: &TrialRecord) -> bool {
        let peaks = first.peak_bytes.zip(self.peak_bytes).filter(|_| Some(first.size) == self.passed);
        let noise = |peak: u64| match first.is_fullest_on_host() {
            true => (peak / HOST_NOISE_DIVISOR).max(HOST_NOISE_BYTES),
            false => peak / NOISE_DIVISOR,
        };
        peaks.is_some_and(|(now, then)| now.abs_diff(then) > noise(then))
    }
}

impl Search {
    /// Starts from the hint that `lookup` finds for the backend. For `batchfit::Cache` alone.
    #[doc(hidden)]
    pub fn with_hint(mut self, lookup: impl Fn(&Description) -> Option<Hint> + Send + Sync + 'static) -> Self {
        self.hint_lookup = Some(HintLookup(Arc::new(lookup)));
        self
    }

    /// Every setting but the headroom, which only chooses the recommended size. A required size has none: it is no search.
    #[doc(hidden)]
    pub fn identity(&self) -> Option<String> {
        let mut steering = self.clone().with_headroom(0.0).with_interrupt(Default::default());
        steering.hint_lookup = None;
        self.required.is_none().then(|| format!("{steering:?}"))
    }

    pub(crate) fn hinted_slope(&self) -> Option<f64> {
        self.hint?.slope
    }
}

impl fmt::Debug for HintLookup {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("HintLookup")
    }
}
