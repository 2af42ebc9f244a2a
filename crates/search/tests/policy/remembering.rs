//! Starting from an earlier search, and checking one size.

use batchfit_backend::{Description, Failure, Measurement, Outcome, Pool, Purpose, Trial};
use batchfit_search::{Hint, Report, Search};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::devices::{exact, fits, full, gpu, linear, run, sizes};

fn after(search: &Search, hint: Option<Hint>, device: impl Fn(&Trial) -> Outcome) -> Report {
    run(&search.clone().with_hint(move |_| hint), gpu(), device)
}

fn answer(report: &Report) -> [Option<u64>; 3] {
    [report.largest, report.smallest_failed, report.recommended]
}

/// Full at size 1000 in two steps, and `pace` fuller with each further step.
fn creeping(pace: f64) -> impl Fn(&Trial) -> Outcome {
    move |trial| match trial.size as f64 / 1000.5 + pace * f64::from(trial.steps - 2) {
        share if share <= 1.0 => fits(share),
        _ => full(),
    }
}

#[test]
fn each_kind_of_ending_is_reached_again_in_two_trials() {
    let capped =
        |trial: &Trial| if trial.size > 70 { Outcome::SizeLimit(Failure::new("cap")) } else { linear(900)(trial) };
    let devices: [&dyn Fn(&Trial) -> Outcome; 5] = [&linear(333), &linear(0), &linear(90_000), &|_| fits(0.5), &capped];
    let search = Search::new().with_max(5000);
    for device in devices {
        let first = run(&search, gpu(), device);
        let second = after(&search, first.hint, device);
        let third = after(&search, second.hint, device);
        assert_eq!([&second, &third].map(|report| report.recommended), [first.recommended; 2]);
        assert_eq!([&second, &third].map(|report| report.warnings.len()), [first.warnings.len(); 2]);
        assert!(sizes(&first).len() > 2 && sizes(&third).len() <= 2, "{:?}", sizes(&third));
    }
}

#[test]
fn a_limit_that_moved_by_noise_takes_one_more_trial_at_most() {
    let hint = run(&exact(), gpu(), linear(500)).hint;
    assert_eq!(sizes(&after(&exact(), hint, linear(499))), [500, 499]);
    assert_eq!(sizes(&after(&exact(), hint, linear(501))), [500, 501, 502]);
}

#[test]
fn creep_is_caught_whether_it_was_there_before_or_not() {
    let fresh = run(&exact(), gpu(), creeping(0.002));
    for before in [0.0, 0.002] {
        let again = after(&exact(), run(&exact(), gpu(), creeping(before)).hint, creeping(0.002));
        assert_eq!((answer(&again), again.too_much), (answer(&fresh), fresh.too_much), "{before}");
    }
}

#[test]
fn fragmentation_is_seen_again() {
    let host = || Description::new().with_pool(Pool::new(Pool::HOST, 1000));
    let device = |trial: &Trial| match 500 + 5 * trial.size + if trial.purpose == Purpose::Confirm { 40 } else { 0 } {
        bytes @ ..=1000 => Outcome::Fits(Measurement::new().with_peak(Pool::HOST, bytes)),
        _ => full(),
    };
    let mut hint = None;
    for _ in 0..3 {
        let report = run(&exact().with_confirm_steps(8).with_hint(move |_| hint), host(), device);
        assert_eq!(answer(&report), [100, 101, 77].map(Some));
        hint = report.hint;
    }
}

#[test]
fn an_unfinished_search_leaves_no_hint() {
    assert_eq!(run(&exact().with_max_trials(2), gpu(), linear(5000)).hint, None);
}

#[test]
fn a_required_size_is_one_confirmation() {
    for (limit, recommended) in [(64, Some(64)), (63, None)] {
        let report = run(&Search::new().with_multiple_of(5).with_max(9).with_require(64), gpu(), linear(limit));
        let tried: Vec<_> = report.trials.iter().map(|trial| (trial.size, trial.purpose)).collect();
        assert_eq!(tried, [(64, Purpose::Confirm)]);
        assert_eq!((report.recommended, report.confirmed, report.too_much), (recommended, recommended.is_some(), None));
        assert_eq!(report.warnings, [""; 0]);
    }
}

fn any_size() -> impl Strategy<Value = Option<u64>> {
    proptest::option::of(prop_oneof![0..5_u64, 0..3000_u64, Just(u64::MAX)])
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_hint_changes_the_answer(limit in 0..3000_u64, passed in any_size(), failed in any_size(), slope: Option<f64>) {
        let hint = Hint { passed, failed, slope, ..Hint::default() };
        let (fresh, hinted) = (run(&exact(), gpu(), linear(limit)), after(&exact(), Some(hint), linear(limit)));
        prop_assert_eq!(answer(&hinted), answer(&fresh));
    }
}

#[test]
fn without_a_confirmation_a_hit_recommends_the_size_that_ran_and_says_so() {
    let search = exact().with_confirm(false);
    let second = after(&search, run(&search, gpu(), linear(100)).hint, linear(100));
    assert_eq!(answer(&second), [Some(100), Some(101), Some(100)]);
    assert!(second.warnings[0].starts_with("90 would be the size to use"), "{:?}", second.warnings);
}

#[test]
fn a_workload_that_now_takes_other_memory_is_searched_as_if_for_the_first_time() {
    let hint = run(&exact(), gpu(), linear(500)).hint;
    let (fresh, again) = (run(&exact(), gpu(), linear(900)), after(&exact(), hint, linear(900)));
    assert_eq!((&sizes(&again)[1..], again.cached), (&sizes(&fresh)[..], false));
}
