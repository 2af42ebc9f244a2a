//! Trials that cannot be taken at their word: lone failures, steps of random size, leaks, and sizes that do nothing.

use batchfit_backend::{Description, Measurement, Outcome, Pool, Purpose, Trial};
use batchfit_search::{Report, Search, Stopped, TooMuch};

use crate::devices::{exact, fits, full, gpu, linear, run, sizes};

fn using(share: f64) -> Outcome {
    if share <= 1.0 { fits(share) } else { full() }
}

fn longest_confirmation(report: &Report) -> Option<u32> {
    report.trials.iter().filter(|trial| trial.purpose == Purpose::Confirm).map(|trial| trial.steps).max()
}

#[test]
fn a_failure_that_the_readings_contradict_is_run_again() {
    for first_above in [5, 20, 300] {
        let mut has_struck = false;
        let report = run(&exact().with_max_growth(2.0), gpu(), |trial| {
            let strikes = trial.size > first_above && !std::mem::replace(&mut has_struck, true);
            if strikes { full() } else { linear(1000)(trial) }
        });
        assert_eq!((report.largest, longest_confirmation(&report)), (Some(1000), Some(128)), "{:?}", sizes(&report));
        assert!(report.warnings[0].contains("failed once") && report.hint.is_none(), "{:?}", report.warnings);
    }
}

#[test]
fn a_failure_that_comes_again_costs_one_trial() {
    let report = run(&exact(), gpu(), |trial| if trial.size > 100 { full() } else { linear(1000)(trial) });
    assert_eq!((report.largest, longest_confirmation(&report)), (Some(100), Some(8)));
    assert_eq!(sizes(&report).iter().filter(|&&size| size == 101).count(), 2);
}

#[test]
fn steps_of_random_size_get_a_size_that_holds_the_largest() {
    let mut too_large = Vec::new();
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let report = run(&Search::new(), gpu(), |trial| {
            let side = (0..trial.steps).map(|_| random.u32(10..=30)).max().unwrap();
            using(0.125 + 0.875 * trial.size as f64 / 100.5 * (f64::from(side) / 30.0).powi(2))
        });
        too_large.extend(report.recommended.is_none_or(|size| size > 100).then_some((seed, report.recommended)));
    }
    // Even 128 steps miss the largest side once in 500 times.
    assert!(too_large.len() <= 3, "{too_large:?}");
}

#[test]
fn a_steady_leak_is_no_answer_however_slow() {
    for pace in [0.0002, 0.002, 0.006] {
        let in_each_trial =
            run(&Search::new(), gpu(), |trial| using(trial.size as f64 / 1000.5 + pace * f64::from(trial.steps)));
        let mut steps = 0;
        let across_trials = run(&Search::new(), gpu(), |trial| {
            steps = trial.steps + if trial.purpose == Purpose::Confirm { 0 } else { steps };
            using(trial.size as f64 / 1000.5 + pace * f64::from(steps))
        });
        for report in [in_each_trial, across_trials] {
            assert_eq!(
                (report.too_much, report.largest, report.recommended),
                (Some(TooMuch::Leak), None, None),
                "{pace}"
            );
            assert!(report.warnings[0].contains("--confirm-steps"), "{:?}", report.warnings);
        }
    }
}

#[test]
fn a_leak_that_the_users_own_count_of_steps_outlasts_is_only_told() {
    let leaking = |trial: &Trial| using(trial.size as f64 / 1000.5 + 0.001 * f64::from(trial.steps));
    let report = run(&Search::new().with_confirm_steps(50), gpu(), leaking);
    assert!(report.confirmed && report.warnings[0].contains("still filling"), "{report:?}");
}

/// A command that exits with 0 after holding `mebibytes(size)`.
fn command(search: &Search, mebibytes: impl Fn(u64) -> u64) -> Report {
    run(search, Description::new().with_pool(Pool::new(Pool::HOST, 1 << 40)), |trial| {
        let mut pass = Measurement::new().with_peak(Pool::HOST, mebibytes(trial.size) << 20);
        pass.no_step_seen = true;
        Outcome::Fits(pass)
    })
}

#[test]
fn passes_with_no_sign_that_the_size_did_anything_are_no_answer() {
    let bounded = [Search::new().with_max(64), Search::new().with_min(64).with_max(64), Search::new().with_require(64)];
    for search in bounded {
        let idle = command(&search, |_| 500);
        assert_eq!((idle.stopped, idle.largest, idle.recommended), (Stopped::Failed, None, None));
        assert!(idle.error.unwrap().contains("nothing shows that a step ran"));
        assert_eq!(command(&search, |size| 500 + size).largest, Some(64));
    }
    let small_data_set = command(&Search::new(), |size| 500 + size.min(1000));
    assert!(small_data_set.error.unwrap().contains("whole data set"));
}

#[test]
fn a_model_that_always_sees_one_batch_ends_the_search_early() {
    let report = run(&Search::new(), gpu(), |_| {
        let mut pass = Measurement::new();
        pass.batch_seen = Some(32);
        Outcome::Fits(pass)
    });
    assert!(report.trials.len() == 5 && report.error.unwrap().contains("a batch of 32 at every size"));
}

#[test]
fn a_required_size_that_the_model_never_saw_does_not_pass() {
    let seeing = |batch: fn(u64) -> u64| {
        run(&Search::new().with_require(4096), gpu(), |trial| {
            let mut pass = Measurement::new();
            pass.batch_seen = Some(batch(trial.size));
            Outcome::Fits(pass)
        })
    };
    let [whole, divided, fixed] = [seeing(|size| size), seeing(|size| size / 8), seeing(|_| 8)];
    assert_eq!(
        [&whole, &divided, &fixed].map(|it| (it.confirmed, it.controls.len())),
        [(true, 0), (true, 1), (false, 1)]
    );
}

#[test]
fn an_allocator_that_reserves_in_steps_gets_no_long_confirmation() {
    let mut long = Vec::new();
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (limit, unit) = (random.u64(20..2000) as f64, random.f64() * 0.04);
        let report = run(&Search::new(), gpu(), |trial| {
            let whim = fastrand::Rng::with_seed(seed * 10_000 + trial.size).f64();
            using(0.2 + 0.8 * trial.size as f64 / limit + unit * whim)
        });
        assert!(report.confirmed, "{seed}");
        long.extend((longest_confirmation(&report) > Some(8)).then_some(seed));
    }
    assert!(long.len() <= 3, "{long:?}");
}
