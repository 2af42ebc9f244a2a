//! Makes a hint from a search's trials, and follows one.

use batchfit_backend::Purpose;

use crate::bounds::Bounds;
use crate::guide::Guide;
use crate::{Hint, Search, TrialRecord, recommend, step};

/// The slope is best taken from a size at least this share below the largest that passed.
const WIDE_GAP: f64 = 0.1;
/// Two runs of one workload differ by less than this part of their peak. The host's is sampled, and differs more.
const NOISE_DIVISOR: u64 = 100;
const HOST_NOISE_DIVISOR: u64 = 20;
const HOST_NOISE_BYTES: u64 = 8 << 20;

impl Hint {
    /// What the trials that found the limit showed.
    pub(super) fn of(search: &Search, trials: &[TrialRecord], guide: &Guide<'_>) -> Self {
        let Bounds { passed, failed, .. } = Bounds::of(trials, search.min);
        let readings =
            || trials.iter().filter(|trial| trial.fits()).filter_map(|trial| Some((trial.size, trial.peak_share?)));
        let slope_from = |gap: f64| {
            let top = readings().find(|(size, _)| Some(*size) == passed).filter(|_| guide.size_at(1.0).is_some())?;
            let lower = readings().filter(|(size, _)| *size < top.0 && *size <= recommend::below(top.0, gap));
            lower.max_by_key(|(size, _)| *size).map(|(size, share)| (top.1 - share).max(0.0) / (top.0 - size) as f64)
        };
        let forecast = || {
            let (top, lower) = (passed?, recommend::below(passed?, WIDE_GAP));
            Some((guide.share_at(top, None)? - guide.share_at(lower, None)?) / (top - lower) as f64)
        };
        // Readings that lie close together differ mostly by noise.
        let slope = forecast()
            .filter(|_| guide.has_forecast())
            .or_else(|| slope_from(WIDE_GAP))
            .or(search.hinted_slope())
            .or_else(|| slope_from(0.0));
        let peak_bytes = trials.iter().find(|trial| Some(trial.size) == passed).and_then(|trial| trial.peak_bytes);
        Self { passed, failed, slope, peak_bytes, ..Self::default() }
    }

    /// The size that was confirmed before, while this search has found the same limit and has confirmed nothing.
    pub(crate) fn size_that_held(&self, search: &Search, trials: &[TrialRecord]) -> Option<u64> {
        let (size, headroom) = self.confirmed?;
        let is_first = trials.iter().all(|trial| trial.purpose == Purpose::Search);
        let is_same = headroom == search.headroom && Bounds::of(trials, search.min).passed == self.passed;
        (is_first && is_same).then_some(size)
    }

    /// Tries the hint's two bounds. If one of them no longer holds, tries one step past it, since a limit mostly moves by
    /// noise. After that the search goes on as usual.
    pub(super) fn next_size(&self, search: &Search, trials: &[TrialRecord], bounds: Bounds, max: u64) -> Option<u64> {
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

    /// Whether the `first` trial's peak differs from the hint's. The workload has then changed, and the slope is wrong.
    pub(super) fn is_stale(&self, first: &TrialRecord) -> bool {
        let peaks = first.peak_bytes.zip(self.peak_bytes).filter(|_| Some(first.size) == self.passed);
        let noise = |peak: u64| match first.is_fullest_on_host() {
            true => (peak / HOST_NOISE_DIVISOR).max(HOST_NOISE_BYTES),
            false => peak / NOISE_DIVISOR,
        };
        peaks.is_some_and(|(now, then)| now.abs_diff(then) > noise(then))
    }
}
