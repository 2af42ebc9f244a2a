//! What a list of trials proves.

use batchfit_backend::Outcome;

use crate::TrialRecord;

/// The limit lies from `passed` up to, but not including, `failed`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bounds {
    /// The smallest size that is allowed and not known to be too small.
    pub floor: u64,
    pub passed: Option<u64>,
    pub failed: Option<u64>,
}

impl Bounds {
    /// A failure outweighs a pass at the same or a larger size.
    pub(crate) fn of(trials: &[TrialRecord], min: u64) -> Self {
        let sizes = |keep: fn(&Outcome) -> bool| trials.iter().filter(move |t| keep(&t.outcome)).map(|t| t.size);
        let passes = || sizes(|outcome| matches!(outcome, Outcome::Fits(_)));
        let too_small = || sizes(|outcome| matches!(outcome, Outcome::TooSmall(_)));
        let too_large = sizes(|outcome| outcome.failure().is_some() && !matches!(outcome, Outcome::TooSmall(_)));

        // "Too small" above a size that passed cannot be true, but the size still does not work.
        let smallest_pass = passes().min().unwrap_or(u64::MAX);
        let failed = too_large.chain(too_small().filter(|&size| size >= smallest_pass)).min();
        let floor = too_small().filter(|&size| size < smallest_pass).map(|size| size + 1).fold(min, u64::max);
        let passed = passes().filter(|&size| failed.is_none_or(|failed| size < failed)).max();
        Self { floor, passed, failed }
    }

    /// The lowest and the highest size, up to `max`, of which nothing is known.
    pub(crate) fn untried(self, max: u64) -> (u64, u64) {
        (self.passed.map_or(self.floor, |passed| passed + 1), self.failed.map_or(max, |failed| failed - 1))
    }
}
