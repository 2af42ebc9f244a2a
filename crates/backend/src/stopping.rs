//! Ends a trial before its last step, once further steps could not change its verdict.

/// A step that changes what is held by less than this share of the pool ends as it began. The rest is a
/// library's buffers, which grow once for each size.
const SAME_SHARE: f64 = 0.01;
/// A confirmation that keeps more than this share of the pool from each step may be leaking.
const LEAK_SHARE: f64 = 0.0001;
/// A peak that a step has raised by more than this share of the pool is still on its way.
const LARGEST_RISE: f64 = 0.01;
/// Room is left for so many more rises like the last step's.
const FURTHER_RISES: f64 = 3.0;
/// Fragmentation comes in bursts, so also for so many more steps of the mean drift so far.
const FURTHER_DRIFT: f64 = 2.0;
/// But for no more than this share of the pool. The largest burst that was measured after a third step took 6%.
const LARGEST_BURST: f64 = 0.08;

/// When a trial has run long enough. All figures are shares of the fullest pool.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StopRule {
    /// For a search trial: after a step that the next would only repeat.
    Repeating,
    /// For a confirmation: once its peak has settled, or has passed `too_tight`.
    Settling {
        /// What a search trial takes at this size. The rest of the peak is the allocator's drift.
        searched: f64,
        /// The peak above which a smaller size will be confirmed anyway.
        too_tight: Option<f64>,
        /// The steps before which it has not settled.
        fewest_steps: u32,
    },
}

/// Why a trial needed no further step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopReason {
    /// Its last step ended holding what it began with.
    Repeats,
    /// Nothing leaks, and the peak has room for what it may still rise.
    Settled,
    /// It passed, with too little room to be recommended.
    TooTight,
}

/// What is known after a step, in shares of the pool.
#[derive(Clone, Copy, Debug)]
pub struct StepReading {
    /// The peak of the trial so far.
    pub peak: f64,
    /// How much more is allocated after the step than before it. It is negative if less is.
    pub kept: f64,
}

impl StopRule {
    /// The reason to stop after these steps, if there is one.
    pub fn judge(self, steps: &[StepReading]) -> Option<StopReason> {
        let (last, earlier) = steps.split_last()?;
        match self {
            Self::Repeating => {
                let repeats = last.kept.abs() <= SAME_SHARE && last.peak + last.kept.abs() <= 1.0;
                repeats.then_some(StopReason::Repeats)
            }
            Self::Settling { too_tight: Some(most), .. } if last.peak > most => Some(StopReason::TooTight),
            Self::Settling { searched, fewest_steps, .. } => {
                let rise = last.peak - earlier.last().filter(|_| steps.len() >= fewest_steps as usize)?.peak;
                let mean_drift = (last.peak - searched).max(0.0) / steps.len() as f64;
                let burst = (FURTHER_DRIFT * mean_drift).min(LARGEST_BURST);
                let has_room = last.peak + burst.max(FURTHER_RISES * rise) <= 1.0;
                // Early steps keep the optimizer's state and fill caches, so the later half tells.
                let leaks = steps[steps.len() / 2 + 1..].iter().any(|step| step.kept > LEAK_SHARE);
                (has_room && rise <= LARGEST_RISE && !leaks).then_some(StopReason::Settled)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The step after which a confirmation with these peaks stops, and why.
    fn stop(searched: f64, peaks: &[f64], kept: f64) -> Option<(usize, StopReason)> {
        let steps: Vec<_> = peaks.iter().map(|&peak| StepReading { peak, kept }).collect();
        let rule = StopRule::Settling { searched, too_tight: Some(0.95), fewest_steps: 3 };
        (1..=steps.len()).find_map(|count| Some((count, rule.judge(&steps[..count])?)))
    }

    #[test]
    fn a_confirmation_runs_until_its_peak_has_room_for_its_own_drift() {
        assert_eq!(stop(0.9, &[0.7, 0.9, 0.9, 0.9], 0.0), Some((3, StopReason::Settled)));
        assert_eq!(stop(0.7, &[0.65, 0.74, 0.87, 0.91, 0.91, 0.91], 0.0), Some((5, StopReason::Settled)));
        assert_eq!(stop(0.8, &[0.94; 8], 0.0), Some((5, StopReason::Settled)));
        assert_eq!(stop(0.8, &[0.85, 0.96, 0.96], 0.0), Some((2, StopReason::TooTight)));
    }

    #[test]
    fn a_confirmation_that_keeps_memory_or_goes_on_rising_never_settles() {
        assert_eq!(stop(0.6, &[0.6, 0.63, 0.66, 0.69, 0.72], 0.0), None);
        assert_eq!(stop(0.5, &[0.5; 8], 0.0002), None);
    }

    #[test]
    fn a_search_trial_goes_on_while_the_next_step_could_differ() {
        let judge = |peak, kept| StopRule::Repeating.judge(&[StepReading { peak, kept }]);
        assert_eq!(judge(0.99, 0.001), Some(StopReason::Repeats));
        assert_eq!([judge(0.5, 0.2), judge(0.5, -0.2), judge(0.9995, 0.001)], [None; 3]);
    }
}
