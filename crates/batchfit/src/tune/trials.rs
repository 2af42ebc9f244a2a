//! Measures the best few options in real steps.

use std::time::{Duration, Instant};

use batchfit_backend::{BackendError, Device};
use batchfit_estimate::tune::sort_by_speed;
use batchfit_estimate::{TunedOption, Tuning};
use batchfit_memory::HostMemory;
use batchfit_runner::Worker;
use batchfit_search::{Search, Stopped};

use super::Tuner;
use crate::devices::nvidia_gpu;

/// One to make the optimizer's state, and three to time.
const FEWEST_STEPS: f64 = 4.0;
/// Short steps are noisy, so there are as many as are estimated to fill this time.
const TIMED_SECONDS: f64 = 4.0;
const MOST_STEPS: f64 = 32.0;
/// One option in so many is measured, within the bounds below.
const ONE_IN: usize = 6;
const FEWEST: usize = 2;
const MOST: usize = 4;
/// After a trial runs out of memory, options are ranked again with this share of what it was estimated to need.
const LOWERED_SHARE: f64 = 0.85;
const MOST_RANKINGS: usize = 3;

/// What runs the trials of an option.
pub(crate) trait Bench {
    /// Its worker on a device of `capacity_bytes`, and the search that gives it its inputs.
    fn trial(&self, option: &TunedOption, capacity_bytes: u64) -> Result<(Worker, Search), BackendError>;
}

/// Whether an answer for `device`, with so much `memory`, is for this machine. A size alone stands for a GPU.
pub fn is_at_hand(device: Device, memory: Option<u64>) -> bool {
    let total_bytes = match device {
        Device::Cpu | Device::Metal => Some(HostMemory::read().total_bytes),
        _ => nvidia_gpu(device).map(|gpu| gpu.total_bytes),
    };
    total_bytes.is_some_and(|total| memory.is_none_or(|bytes| bytes <= total))
}

#[derive(Clone)]
enum Measured {
    /// The time of one micro-batch with an update.
    Seconds(f64),
    TooLarge,
    Failed(String),
    CutShort,
}

impl Tuner {
    /// `rank` gives the options by their estimates, with another headroom if there is one.
    pub(crate) fn rank_and_measure<Error>(
        &self,
        mut rank: impl FnMut(Option<f64>) -> Result<Tuning, Error>,
        bench: Option<&dyn Bench>,
    ) -> Result<Tuning, Error> {
        let tuning = rank(None)?;
        // One process cannot time what several GPUs exchange.
        let Some(bench) = bench.filter(|_| !self.time_limit.is_zero() && tuning.run.gpus() == 1) else {
            return Ok(tuning);
        };
        let (began, capacity_bytes) = (Instant::now(), tuning.capacity_bytes);
        self.measure_until_they_fit(tuning, rank, &mut |option| {
            self.trial(option, bench, capacity_bytes, self.time_limit.saturating_sub(began.elapsed()))
        })
    }

    fn measure_until_they_fit<Error>(
        &self,
        mut tuning: Tuning,
        mut rank: impl FnMut(Option<f64>) -> Result<Tuning, Error>,
        trial: &mut dyn FnMut(&TunedOption) -> Measured,
    ) -> Result<Tuning, Error> {
        let (mut findings, mut estimates_are_low) = (Vec::new(), false);
        for ranking in 1..=MOST_RANKINGS {
            let Some(failed) = self.measure(&mut tuning, trial, &mut findings) else { break };
            estimates_are_low = true;
            findings.push(format!(
                "a batch of {} with {} ran out of memory in a trial, so only options that passed one are given",
                failed.batch,
                failed.description()
            ));
            if ranking < MOST_RANKINGS {
                tuning = rank(Some(1.0 - LOWERED_SHARE * failed.required_bytes as f64 / tuning.capacity_bytes as f64))?;
            }
        }
        if estimates_are_low {
            tuning.options.retain(|option| option.measured);
            if tuning.options.is_empty() {
                findings.push("none did; allow more time, or measure the size with find".to_owned());
            }
        }
        sort_by_speed(&mut tuning.options);
        findings.dedup();
        tuning.warnings.extend(findings);
        Ok(tuning)
    }

    /// Returns the first option that runs out of memory, which puts the others in doubt too.
    fn measure(
        &self,
        tuning: &mut Tuning,
        trial: &mut dyn FnMut(&TunedOption) -> Measured,
        findings: &mut Vec<String>,
    ) -> Option<TunedOption> {
        let count = (tuning.options.len() / ONE_IN).clamp(FEWEST, MOST).min(tuning.options.len());
        let (mut worst, mut failed) = (None::<f64>, Vec::new());
        for (place, option) in tuning.options.iter_mut().take(count).enumerate() {
            (self.progress.0)(&format!(
                "Measuring {} of {count}: {}, at a batch of {}.",
                place + 1,
                option.description(),
                option.batch
            ));
            match trial(option) {
                Measured::Seconds(seconds) => {
                    let factor = seconds / (option.step_seconds * option.share_of_a_trial);
                    option.slow_by(factor);
                    option.measured = true;
                    worst = Some(worst.map_or(factor, |worst| worst.max(factor)));
                }
                Measured::TooLarge => return Some(option.clone()),
                Measured::Failed(why) => {
                    findings.push(format!("the trial with {} failed: {why}", option.description()));
                    failed.push(option.run.clone());
                }
                Measured::CutShort => {
                    findings.push(format!("the trials ended after {place} of {count} options"));
                    break;
                }
            }
        }
        // If another ran, the cause is in the option and not in this machine.
        tuning.options.retain(|option| worst.is_none() || !failed.contains(&option.run));
        // The others are put on the same scale, such that none overtakes one that was estimated and measured before it.
        let unmeasured = tuning.options.iter_mut().filter(|option| !option.measured);
        unmeasured.for_each(|option| option.slow_by(worst.unwrap_or(1.0)));
        None
    }

    fn trial(&self, option: &TunedOption, bench: &dyn Bench, capacity_bytes: u64, time_left: Duration) -> Measured {
        if time_left.is_zero() || self.interrupt.is_raised() {
            return Measured::CutShort;
        }
        let steps = TIMED_SECONDS / (option.step_seconds * option.share_of_a_trial);
        let steps = steps.clamp(FEWEST_STEPS, MOST_STEPS) as u32;
        let report = bench.trial(option, capacity_bytes).map_err(Into::into).and_then(|(worker, search)| {
            let search = search.with_require(option.sequences).with_confirm_steps(steps).with_time_limit(time_left);
            // A close watch would take its time from the steps.
            search.with_interrupt(self.interrupt.clone()).run(&mut worker.confirming_first().watched_loosely())
        });
        let report = match report {
            Ok(report) => report,
            Err(error) => {
                return Measured::Failed(error.to_string().lines().next_back().unwrap_or_default().to_owned());
            }
        };
        let seconds = report.confirmation().and_then(|trial| trial.outcome.measurement()?.step_seconds());
        match (seconds, report.stopped) {
            (Some(seconds), _) if seconds > 0.0 => Measured::Seconds(seconds),
            (_, Stopped::TimeLimit | Stopped::Interrupted) => Measured::CutShort,
            _ => Measured::TooLarge,
        }
    }
}

#[cfg(test)]
mod tests {
    use batchfit_estimate::Estimator;
    use batchfit_model::Model;

    use super::*;
    use crate::Given;

    /// The tuning after trials with these results, of which the last is repeated.
    fn after(results: &[Measured]) -> Tuning {
        let (tuner, model) = (Tuner::new(), Model::load("gpt2").unwrap());
        let estimator = Estimator::new().with_gpu("4090".parse().unwrap()).with_effective_batch(32);
        let rank = |headroom| estimator.clone().given(headroom, Estimator::with_headroom).tune(&model, &tuner.freedom);
        let mut results = results.iter().chain(results.last().into_iter().cycle()).cloned();
        tuner.measure_until_they_fit(rank(None).unwrap(), rank, &mut |_| results.next().unwrap()).unwrap()
    }

    fn measured(tuning: &Tuning) -> Vec<bool> {
        tuning.options.iter().map(|option| option.measured).collect()
    }

    #[test]
    fn once_a_trial_has_run_out_of_memory_no_untried_option_is_given() {
        use Measured::{CutShort, Failed, Seconds, TooLarge};
        assert!(measured(&after(&[Seconds(1.0), CutShort])).contains(&false));
        assert_eq!(measured(&after(&[TooLarge, Seconds(1.0), CutShort])), [true]);
        assert_eq!(measured(&after(&[TooLarge, TooLarge, Seconds(1.0), TooLarge])), [true]);
        for later in [CutShort, TooLarge, Failed("no kernel".into())] {
            let tuning = after(&[TooLarge, later]);
            assert!(tuning.options.is_empty() && tuning.warnings.last().unwrap().contains("with find"));
        }
    }

    #[test]
    fn an_option_that_crashes_is_left_out_unless_all_do() {
        let (untried, crash) = (after(&[Measured::CutShort]).options, Measured::Failed("no kernel".into()));
        let options = after(&[crash.clone(), Measured::Seconds(1.0)]).options;
        assert!(options[0].measured && options.iter().all(|option| option.run != untried[0].run));
        assert_eq!(after(&[crash]).options, untried);
    }
}
