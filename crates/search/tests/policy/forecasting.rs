//! Searches of a worker that tells its allocations, and can be stopped between steps.

use batchfit_backend::{Allocations, Description, Measurement, Outcome, Pool, Purpose, StepReading, StopReason, Trial};
use batchfit_search::{Hint, Report, Search};

use crate::devices::{full, run, sizes};

const MIB: f64 = (1 << 20) as f64;
const BUDGET: f64 = 4096.0;

/// A model on a CPU. All figures are in mebibytes.
#[derive(Clone, Copy)]
struct Model {
    /// What the process holds before any step.
    loaded: f64,
    /// What the optimizer's step takes at any size, once the activations have gone.
    update: f64,
    /// A sample's activations, in a hundred blocks.
    sample: f64,
    /// What each sample takes where the worker cannot see it.
    unseen: f64,
    /// What glibc adds from a confirmation's second step on, as a share of the activations.
    drift: f64,
    is_regular: bool,
}

const MODEL: Model = Model { loaded: 1000.0, update: 900.0, sample: 20.0, unseen: 0.0, drift: 0.3, is_regular: true };

impl Model {
    fn peak(&self, size: u64, drifts: bool) -> f64 {
        let activations = self.sample * size as f64 * if drifts { 1.0 + self.drift } else { 1.0 };
        self.loaded + self.update.max(activations) + self.unseen * size as f64
    }

    fn allocations(&self, size: u64) -> Allocations {
        let (block, update) = ((self.sample * size as f64 * MIB / 100.0) as i64, (self.update * MIB / 100.0) as i64);
        let changes = [(block, true), (-block, true), (update, false), (-update, false)].map(|change| [change; 100]);
        Allocations {
            pool: Pool::HOST.into(),
            are_glibcs: true,
            are_regular: self.is_regular,
            changes: changes.concat(),
        }
    }

    fn run(&self, trial: &Trial) -> Outcome {
        let (mut pass, mut steps) = (Measurement::new(), Vec::new());
        for step in 1..=trial.steps {
            let peak = self.peak(trial.size, trial.purpose == Purpose::Confirm && step > 1);
            if peak > BUDGET {
                return full();
            }
            pass = pass.with_peak(Pool::HOST, (peak * MIB) as u64);
            steps.push(StepReading { peak: peak / BUDGET, kept: 0.0 });
            pass.stopped = trial.stop_rule.and_then(|rule| rule.judge(&steps)).map(|reason| (step, reason));
            if pass.stopped.is_some() {
                break;
            }
        }
        pass.allocations = trial.wants_allocations.then(|| Box::new(self.allocations(trial.size)));
        Outcome::Fits(pass)
    }

    fn search(&self, search: &Search) -> Report {
        let host = Pool::new(Pool::HOST, (BUDGET * MIB) as u64).with_loaded_bytes((self.loaded * MIB) as u64);
        let mut description = Description::new().with_pool(host);
        (description.tells_allocations, description.confirmations_fragment) = (true, true);
        run(search, description, |trial| self.run(trial))
    }

    /// The share of the budget that a long run takes at the recommended size.
    fn share_in_training(&self, report: &Report) -> f64 {
        self.peak(report.recommended.filter(|_| report.confirmed).unwrap(), true) / BUDGET
    }
}

fn confirmations(report: &Report) -> Vec<Option<u32>> {
    report.trials.iter().filter(|trial| trial.purpose == Purpose::Confirm).map(|trial| trial.steps_run()).collect()
}

#[test]
fn one_small_trial_leads_to_the_limit_and_one_short_confirmation_to_the_answer() {
    let report = MODEL.search(&Search::new().with_tolerance(0.0));
    assert_eq!((sizes(&report), confirmations(&report)), (vec![5, 154, 155], vec![Some(3)]));
    assert_eq!([0, 1].map(|at| report.trials[at].steps_run()), [Some(2), Some(1)]);
}

#[test]
fn a_wrong_forecast_costs_trials_and_never_the_answer() {
    let mut counts = Vec::new();
    for seed in 0..500 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (loaded, update, sample) = (500.0 + 1500.0 * random.f64(), 900.0 * random.f64(), 2.0 + 40.0 * random.f64());
        let unseen = sample * random.choice([0.0, 0.0, 0.05, 3.0]).unwrap();
        let model = Model { loaded, update, sample, unseen, drift: 0.8 * random.f64(), ..MODEL };
        let report = model.search(&Search::new());
        let (largest, failed) = (report.largest.unwrap(), report.smallest_failed.unwrap());
        assert!(model.peak(largest, false) <= BUDGET && model.peak(failed, true) > BUDGET, "{seed}");
        let share = model.share_in_training(&report);
        assert!((0.78..=0.97).contains(&share), "{seed}: {share} {:?}", report.trials);
        counts.push(confirmations(&report).len());
    }
    let mean = counts.iter().sum::<usize>() as f64 / counts.len() as f64;
    assert!(mean <= 2.0 && counts.iter().all(|&count| count <= 4), "{mean}");
}

#[test]
fn a_confirmation_that_was_cut_short_for_lack_of_room_is_no_answer() {
    let model = Model { drift: 0.47, ..MODEL };
    let report = model.search(&Search::new());
    let stop = |at: usize| report.trials[at].outcome.measurement().unwrap().stopped;
    assert_eq!([stop(3), stop(4)], [Some((2, StopReason::TooTight)), Some((3, StopReason::Settled))]);
    assert!(model.share_in_training(&report) <= 0.91);

    // The time runs out after that confirmation.
    let report = model.search(&Search::new().with_time_limit(std::time::Duration::from_secs(5)));
    let tight = report.trials.last().unwrap();
    assert_eq!(tight.outcome.measurement().unwrap().stopped, Some((2, StopReason::TooTight)));
    assert!(!report.confirmed && report.recommended != Some(tight.size), "{report:?}");
}

#[test]
fn steps_that_were_asked_for_or_that_differ_all_run() {
    let asked = MODEL.search(&Search::new().with_steps(3).with_confirm_steps(10));
    let irregular = Model { is_regular: false, ..MODEL }.search(&Search::new());
    for trial in asked.trials.iter().chain(&irregular.trials).filter(|trial| trial.fits()) {
        assert_eq!(trial.steps_run(), Some(trial.steps));
    }
}

#[test]
fn without_a_confirmation_a_size_near_the_limit_is_still_recommended() {
    for unseen in [0.0, 1.0] {
        let report = Model { unseen, ..MODEL }.search(&Search::new().with_confirm(false));
        let share = report.recommended.unwrap() as f64 / report.largest.unwrap() as f64;
        assert!((0.8..=0.9).contains(&share), "{:?}", sizes(&report));
    }
}

#[test]
fn a_remembered_search_confirms_the_size_that_held() {
    let model = Model { drift: 0.6, ..MODEL };
    let first = model.search(&Search::new());
    let hint: Hint = first.hint.unwrap();
    let second = model.search(&Search::new().with_hint(move |_| Some(hint)));
    // After one has failed, the next runs in full.
    assert_eq!(confirmations(&first), [None, Some(8)]);
    assert_eq!((second.recommended, second.trials.len(), confirmations(&second).len()), (first.recommended, 3, 1));
}
