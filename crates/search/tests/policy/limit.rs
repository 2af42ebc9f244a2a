//! Finding the limit.

use std::time::Duration;

use batchfit_backend::{DType, Failure, Measurement, Outcome, Pool, Purpose, Signature, Trial};
use batchfit_search::{LimitedBy, Objective, Policy, Search, Stopped, TooMuch};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::devices::{exact, fits, full, gpu, linear, run, sizes, timed};

#[test]
fn finds_the_limit_and_confirms_a_size_below_it() {
    let report = run(&exact(), gpu(), linear(1919));
    assert_eq!((report.largest, report.smallest_failed, report.recommended), (Some(1919), Some(1920), Some(1727)));
    assert_eq!(
        (report.confirmed, report.stopped, report.limited_by),
        (true, Stopped::Converged, Some(LimitedBy::Memory))
    );
    let last = report.trials.last().unwrap();
    assert_eq!((last.size, last.purpose, last.steps), (1727, Purpose::Confirm, 8));
}

#[test]
fn without_the_guide_the_factors_set_the_steps() {
    let blind = exact().with_memory_guide(false);
    let up = run(&blind.clone().with_start(3).with_factor_up(3.0), gpu(), linear(100));
    assert_eq!(sizes(&up)[..5], [3, 9, 27, 81, 243]);
    let down = run(&blind.with_start(1000).with_factor_down(10.0), gpu(), linear(20));
    assert_eq!(sizes(&down)[..3], [1000, 100, 10]);
}

#[test]
fn guided_steps_keep_to_the_growth_cap_and_aim_at_the_target() {
    let capped = sizes(&run(&exact().with_max_growth(2.0), gpu(), linear(5000)));
    assert!(capped.windows(2).all(|pair| pair[1] <= pair[0] * 2), "{capped:?}");

    let aimed = run(&exact().with_start(100).with_memory_target(0.6), gpu(), linear(2000));
    assert!(aimed.trials.iter().any(|trial| trial.peak_share.is_some_and(|share| (share - 0.6).abs() < 0.01)));
    assert_eq!(aimed.largest, Some(2000));
}

#[test]
fn the_tightest_pool_guides_and_a_peak_above_it_is_no_pass() {
    let two = gpu().with_pool(Pool::new("small", 1_000_000));
    let report = run(&exact(), two, |trial| fits(0.9).with_peak("small", 1000 * trial.size));
    assert_eq!((report.largest, report.limited_by), (Some(1000), Some(LimitedBy::Memory)));
    assert!(sizes(&report).len() <= 6, "{:?}", sizes(&report));
}

#[test]
fn a_first_guess_only_chooses_the_first_size() {
    let guessing = |bytes_per_sample: u64| {
        let search = exact().with_shapes("(-1, 8)".parse().unwrap());
        run(&search.with_first_guess(move |_, inputs| Some(inputs[0].shape[0] * bytes_per_sample)), gpu(), linear(1000))
    };
    assert_eq!(sizes(&guessing(1 << 26))[0], 819);
    assert!([1, 1 << 26, 1 << 39].into_iter().all(|bytes| guessing(bytes).largest == Some(1000)));
}

#[test]
fn each_way_to_stop_is_named() {
    let at_max = run(&Search::new().with_max(64), gpu(), linear(1000));
    assert_eq!((at_max.stopped, at_max.limited_by, at_max.recommended), (Stopped::MaxSize, None, Some(64)));

    let capped = run(&Search::new().with_max_trials(2), gpu(), linear(1000));
    assert_eq!((capped.stopped, sizes(&capped).len(), capped.confirmed), (Stopped::MaxTrials, 2, true));

    let late = run(&Search::new().with_time_limit(Duration::from_secs(2)), gpu(), linear(1000));
    assert_eq!((late.stopped, late.trials.len(), late.confirmed), (Stopped::TimeLimit, 2, false));
    assert_eq!(late.largest, sizes(&late).into_iter().max());

    let nothing = run(&Search::new(), gpu(), linear(0));
    assert_eq!((nothing.stopped, nothing.too_much), (Stopped::NothingFits, Some(TooMuch::FirstSample)));
    assert_eq!((nothing.largest, nothing.smallest_failed, nothing.recommended), (None, Some(1), None));
}

#[test]
fn an_axis_stops_at_the_models_own_limit() {
    let signature =
        Signature::new().with_input("input_ids", DType::I64, ["batch_size", "seq_len"]).with_limit("seq_len", 512);
    let search = Search::new().with_axis("seq_len").with_fixed("batch_size", 8);
    let report = run(&search, gpu().with_signature(signature), linear(5000));
    assert_eq!((report.largest, report.recommended), (Some(512), Some(512)));
    assert_eq!((report.stopped, report.limited_by), (Stopped::MaxSize, Some(LimitedBy::SizeLimit)));
    assert_eq!(report.inputs[0].shape, [8, 512]);
}

#[test]
fn every_trial_is_an_allowed_size() {
    let report = run(&exact().with_multiple_of(8).with_start(5), gpu(), linear(100));
    assert_eq!((report.largest, report.smallest_failed, report.recommended), (Some(96), Some(104), Some(80)));
    assert!(report.trials.iter().all(|trial| trial.size % 8 == 0), "{:?}", sizes(&report));

    let report = run(&exact().with_effective_batch(720).with_gpus(2), gpu(), linear(100));
    assert!(report.trials.iter().all(|trial| 360 % trial.size == 0), "{:?}", sizes(&report));

    let none = run(&exact().with_multiple_of(8), gpu(), linear(7));
    assert_eq!((none.stopped, none.largest, sizes(&none)), (Stopped::NothingFits, None, vec![8]));
}

#[test]
fn a_size_far_below_the_next_one_allowed_is_recommended_unless_it_is_tight() {
    let search = Search::new().with_effective_batch(256);
    let unread = |trial: &Trial| if trial.size <= 33 { Outcome::Fits(Measurement::new()) } else { full() };
    assert_eq!(run(&search, gpu(), unread).recommended, Some(32));
    assert_eq!(run(&search, gpu(), linear(50)).recommended, Some(32));
    assert_eq!(run(&search, gpu(), linear(33)).recommended, Some(16));
    let only = run(&exact().with_multiple_of(8), gpu(), linear(8));
    assert!(only.recommended == Some(8) && only.warnings[0].contains("less than the headroom"), "{only:?}");
}

#[test]
fn settings_that_cannot_work_are_refused() {
    let bad = [
        Search::new().with_min(0),
        Search::new().with_min(9).with_max(8),
        Search::new().with_start(9).with_max(8),
        Search::new().with_max(u64::MAX),
        Search::new().with_factor_up(1.0),
        Search::new().with_factor_down(f64::NAN),
        Search::new().with_headroom(1.0),
        Search::new().with_multiple_of(0),
        Search::new().with_multiple_of(8).with_max(4),
        Search::new().with_steps(0),
        Search::new().with_axis("seq_len"),
    ];
    for search in bad {
        assert!(Policy::new(&search, gpu()).is_err(), "{search:?}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 1000, ..ProptestConfig::default() })]

    /// The readings are arbitrary here: they may cost trials, but never the answer.
    #[test]
    fn the_bounds_hold_the_limit_whatever_the_readings(
        limit in 1..200_000_u64,
        start in 1..300_000_u64,
        tolerance in prop_oneof![Just(0.0), 0.0..0.3],
        headroom in 0.0..0.9,
        seed: u64,
    ) {
        let reading = |size: u64| fastrand::Rng::with_seed(seed ^ size).f64();
        let search = Search::new().with_start(start).with_tolerance(tolerance).with_headroom(headroom);
        let report = run(&search, gpu(), |trial| if trial.size <= limit { fits(reading(trial.size)) } else { full() });
        let (largest, failed) = (report.largest.unwrap(), report.smallest_failed.unwrap());
        prop_assert_eq!(report.stopped, Stopped::Converged);
        prop_assert!(largest <= limit && limit < failed);
        prop_assert!((failed - largest) as f64 <= (largest as f64 * tolerance).max(1.0));
        prop_assert!(report.recommended.unwrap() as f64 <= (largest as f64 * (1.0 - headroom)).max(1.0) + 1e-6);
    }

    #[test]
    fn only_sizes_that_passed_are_reported_whatever_the_outcomes(
        min in 1..50_u64,
        span in 8..5000_u64,
        multiple in 1..9_u64,
        confirm: bool,
        objective in prop::sample::select(vec![Objective::Size, Objective::Throughput]),
        seed: u64,
    ) {
        let mut random = fastrand::Rng::with_seed(seed);
        let search = exact().with_min(min).with_max(min + span).with_multiple_of(multiple).with_confirm(confirm).with_objective(objective);
        let report = run(&search, gpu(), |_| match random.u8(..8) {
            0 => Outcome::TooSmall(Failure::new("small")),
            1 => Outcome::SizeLimit(Failure::new("limit")),
            2 => Outcome::TimedOut(Failure::new("slow")),
            3 => full(),
            _ => timed(random.f64() * 1.1, random.f64()),
        });
        prop_assert!(report.trials.iter().all(|trial| (min..=min + span).contains(&trial.size)));
        for size in report.largest.into_iter().chain(report.recommended) {
            // Only the first run of a size can be overruled, and only by running it again.
            let at_size: Vec<_> = report.trials.iter().filter(|trial| trial.size == size).map(|trial| trial.fits()).collect();
            prop_assert!(at_size.last() == Some(&true) && at_size[1..].iter().all(|&fits| fits));
            prop_assert!(report.smallest_failed.is_none_or(|failed| size < failed));
        }
        prop_assert!(report.recommended <= report.largest);
        prop_assert!(report.trials.iter().all(|trial| trial.size % multiple == 0));
    }
}
