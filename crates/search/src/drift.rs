//! Aims a confirmation so that it holds with what the host's allocator adds to a search trial's peak.
//!
//! The drift is forecast where a trial has told its allocations, and each confirmation then corrects it.

use batchfit_backend::{Purpose, StopReason, StopRule};
use batchfit_run::last_that;

use crate::bounds::Bounds;
use crate::creep::HOST_NOISE;
use crate::guide::Guide;
use crate::{Search, TrialRecord};

/// The part of the headroom that is left free once the drift has been measured. A pass that leaves less than half of it
/// is luck, so this lies halfway between.
const MEASURED_MARGIN: f64 = 0.75;
/// A first confirmation that leaves more than so many times the headroom free was aimed too low.
const WASTEFUL_MARGIN: f64 = 1.75;
/// Where the smallest size leaves little room, no more than this part of that is kept free.
const MOST_OF_THE_ROOM: f64 = 0.5;
/// One aim divides the size by at most this. Readings far from the limit say little about the drift there.
const FARTHEST_DOWN: u64 = 4;
/// A long run's fullest step adds about this part to the drift that a short confirmation shows.
const LATER_DRIFT: f64 = 1.0 / 3.0;
/// The second step is the first beside the optimizer's state, so only the third can show that the peak holds.
const FEWEST_TO_SETTLE: u32 = 3;

pub(crate) struct Drift<'a> {
    pub search: &'a Search,
    pub trials: &'a [TrialRecord],
    pub guide: Guide<'a>,
    /// Whether search trials are spared the fragmentation that confirmations meet.
    pub confirmations_fragment: bool,
}

impl Drift<'_> {
    /// The size to confirm in place of `size`, which the headroom or a failed confirmation has chosen.
    pub(crate) fn lowered(&self, size: u64) -> u64 {
        let headroom = self.search.headroom;
        let aimed = match self.last_failed_confirmation() {
            Some(last) => self.aim(size, self.error_of(last), headroom),
            None if self.forecast_at(size) > HOST_NOISE
                && self.expected(size) > Some(1.0 - MEASURED_MARGIN * headroom) =>
            {
                self.aim(size, Some(0.0), headroom)
            }
            None => None,
        };
        aimed.unwrap_or(size)
    }

    /// The size to confirm after `pass`, which left too little room.
    pub(crate) fn below(&self, pass: &TrialRecord) -> Option<u64> {
        // One that was cut short had not yet shown all of its drift.
        let part = if pass.stop_reason() == Some(StopReason::TooTight) { 1.0 } else { MEASURED_MARGIN };
        self.aim(pass.size - 1, self.error_of(pass), part * self.search.headroom)
    }

    /// A size up to `most` that is worth confirming after `pass`, for which far too much drift was forecast.
    pub(crate) fn above(&self, pass: &TrialRecord, most: u64) -> Option<u64> {
        let headroom = self.search.headroom;
        let is_first = self.trials.iter().filter(|trial| trial.purpose == Purpose::Confirm).count() == 1;
        let is_wasteful = is_first && headroom > 0.0 && pass.peak_share? < 1.0 - WASTEFUL_MARGIN * headroom;
        let size = self.aim(most, self.error_of(pass).filter(|_| is_wasteful), MEASURED_MARGIN * headroom)?;
        (size as f64 > pass.size as f64 * (1.0 + headroom)).then_some(size)
    }

    /// When a confirmation of `size` and so many `steps` may end.
    pub(crate) fn stop_rule(&self, size: u64, steps: u32) -> Option<StopRule> {
        // What made an earlier confirmation fail, or this one longer, may have come late.
        let is_in_doubt = steps > self.search.confirm_steps() || self.last_failed_confirmation().is_some();
        let (searched, headroom) = (self.searched(size)?, self.search.headroom);
        let has_smaller = self.search.allowed_up_to(size - 1).is_some_and(|smaller| smaller >= self.floor());
        // The peak that leaves just that part of its own drift free.
        let with_later_drift = (1.0 + LATER_DRIFT * searched) / (1.0 + LATER_DRIFT);
        let most = with_later_drift.clamp(1.0 - MEASURED_MARGIN * headroom, 1.0 - headroom / 2.0);
        let too_tight = most.max(searched + HOST_NOISE);
        Some(StopRule::Settling {
            searched,
            too_tight: (has_smaller && headroom > 0.0 && self.fills_host()).then_some(too_tight),
            fewest_steps: if is_in_doubt { steps } else { FEWEST_TO_SETTLE },
        })
    }

    /// The largest allowed size up to `most` that is expected to leave `margin` free, given the expectation's `error`.
    fn aim(&self, most: u64, error: Option<f64>, margin: f64) -> Option<u64> {
        let error = error.filter(|_| self.fills_host())?;
        let least = self.search.allowed_from(self.floor().max(most / FARTHEST_DOWN)).filter(|&least| least <= most)?;
        let room = 1.0 - self.expected(least)? - error;
        if room <= 0.0 {
            return None;
        }
        let goal = 1.0 - margin.min(MOST_OF_THE_ROOM * room);
        let is_within = |size| self.expected(size).is_some_and(|expected| expected + error <= goal);
        self.search.allowed_up_to(last_that(least, most + 1, is_within))
    }

    /// How much more a confirmation took than was expected. One that ran out of memory took at least all of it.
    fn error_of(&self, confirmation: &TrialRecord) -> Option<f64> {
        let expected = self.expected(confirmation.size)?;
        if confirmation.ran_out_of_memory() {
            Some((1.0 - expected).max(0.0))
        } else {
            Some(confirmation.peak_share? - expected)
        }
    }

    fn expected(&self, size: u64) -> Option<f64> {
        Some(self.searched(size)? + self.forecast_at(size))
    }

    fn searched(&self, size: u64) -> Option<f64> {
        self.guide.share_at(size, self.search.hinted_slope())
    }

    fn forecast_at(&self, size: u64) -> f64 {
        if self.confirmations_fragment { self.guide.drift_at(size) } else { 0.0 }
    }

    fn last_failed_confirmation(&self) -> Option<&TrialRecord> {
        self.trials.iter().rfind(|trial| trial.purpose == Purpose::Confirm && trial.ran_out_of_memory())
    }

    fn floor(&self) -> u64 {
        Bounds::of(self.trials, self.search.min).floor
    }

    fn fills_host(&self) -> bool {
        let passes = self.trials.iter().filter(|trial| trial.fits());
        passes.max_by_key(|trial| trial.size).is_some_and(TrialRecord::is_fullest_on_host)
    }
}
