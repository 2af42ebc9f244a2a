//! Choosing and confirming the size to use.

use std::time::Duration;

use batchfit_backend::{Accumulation, Description, Measurement, Outcome, Pool, Purpose, Trial};
use batchfit_search::{LimitedBy, Objective, Report, Search, Stopped, TooMuch};

use crate::devices::{exact, fits, full, gpu, linear, run, timed};

/// Fits 1000 samples, and takes `seconds(size)` for a step.
fn paced(search: &Search, seconds: impl Fn(f64) -> f64) -> Report {
    run(search, gpu(), |trial| match trial.size as f64 {
        size if size <= 1000.0 => timed(size / 1000.5, seconds(size)),
        _ => full(),
    })
}

fn fastest() -> Search {
    exact().with_objective(Objective::Throughput)
}

fn confirmations(report: &Report) -> Vec<(u64, u32, bool)> {
    let confirmations = report.trials.iter().filter(|trial| trial.purpose == Purpose::Confirm);
    confirmations.map(|trial| (trial.size, trial.steps, trial.fits())).collect()
}

#[test]
fn throughput_takes_the_smallest_size_within_five_percent_of_the_best() {
    // 95% of the speed at 900 is first reached at 156.
    let report = paced(&fastest(), |size| 0.01 + size / 1000.0);
    assert!((156..=172).contains(&report.recommended.unwrap()) && report.confirmed, "{report:?}");
    assert_eq!(report.largest, Some(1000));
    assert!(report.throughput.is_sorted_by_key(|point| point.size) && report.throughput.len() <= 10);
}

#[test]
fn throughput_finds_a_best_that_lies_below_the_largest_sizes() {
    let report = paced(&fastest(), |size| 0.002 + size / 1000.0 * if size > 128.0 { 1.3 } else { 1.0 });
    assert!((20..=40).contains(&report.recommended.unwrap()), "{report:?}");
    assert_eq!(paced(&fastest(), |_| 1.0).recommended.map(|size| size >= 855), Some(true));
}

#[test]
fn noisy_or_missing_step_times_are_told() {
    let jittery = |trial: &Trial| match trial.size {
        ..=64 => Outcome::Fits([0.8, 1.0, 1.2].into_iter().fold(Measurement::new(), Measurement::with_step_seconds)),
        _ => full(),
    };
    let report = run(&fastest(), gpu(), jittery);
    assert!(
        (report.throughput[0].noise.unwrap() - 0.2).abs() < 1e-9 && report.warnings[0].contains("vary by up to 20%")
    );

    let untimed = run(&fastest(), gpu(), linear(100));
    assert!(untimed.recommended == Some(90) && untimed.warnings[0].contains("does not time its steps"));
}

#[test]
fn a_step_time_limit_bounds_the_size() {
    let report = paced(&exact().with_max_step_time(Duration::from_millis(250)), |size| 0.0495 + size / 1000.0);
    assert_eq!((report.largest, report.limited_by), (Some(200), Some(LimitedBy::Timeout)));
}

#[test]
fn an_effective_batch_is_made_exactly_by_a_size_that_was_confirmed() {
    let split = |batch, gpus| run(&exact().with_effective_batch(batch).with_gpus(gpus), gpu(), linear(100));
    for (batch, gpus, micro_batch, steps) in [(1024, 4, 64, 4), (360, 1, 90, 4), (48, 2, 24, 1), (101, 1, 1, 101)] {
        let report = split(batch, gpus);
        assert_eq!(report.accumulation, Some(Accumulation::new(micro_batch, steps, gpus)));
        assert_eq!(confirmations(&report), [(micro_batch, 8, true)]);
    }
}

#[test]
fn creep_makes_confirmation_longer_until_a_size_holds() {
    let creeping = |pace: f64, settles_at: u32| {
        run(&exact(), gpu(), |trial| {
            match trial.size as f64 / 1000.5 + pace * f64::from(trial.steps.min(settles_at) - 2) {
                share if share <= 1.0 => fits(share),
                _ => full(),
            }
        })
    };
    assert_eq!(confirmations(&creeping(0.0, 2)), [(900, 8, true)]);
    // The short run shows that the growth is real, and not a step in what the allocator reserves.
    let seen_growing = [(900, 8, true), (900, 2, true), (900, 32, true)];
    assert_eq!(confirmations(&creeping(0.002, 8)), seen_growing);
    let report = creeping(0.002, 60);
    assert_eq!(confirmations(&report)[..3], seen_growing);
    assert_eq!(confirmations(&report)[3..5], [(900, 128, false), (810, 128, true)]);
    assert_eq!((report.recommended, report.confirmed), (Some(810), true));
}

#[test]
fn a_confirmation_that_fragmentation_leaves_no_room_steps_down() {
    let host = Description::new().with_pool(Pool::new(Pool::HOST, 1000));
    let report = run(&exact().with_confirm_steps(8), host, |trial| {
        match 500 + 5 * trial.size + if trial.purpose == Purpose::Confirm { 40 } else { 0 } {
            bytes @ ..=1000 => Outcome::Fits(Measurement::new().with_peak(Pool::HOST, bytes)),
            _ => full(),
        }
    });
    // The first shows a drift of 4%, and the second is aimed with it at 92.5%.
    assert_eq!(confirmations(&report), [(90, 8, true), (77, 8, true)]);
    assert_eq!((report.largest, report.recommended), (Some(100), Some(77)));
}

#[test]
fn a_failed_confirmation_shows_a_limit_below_the_largest_size_allowed() {
    let short_or_small = |trial: &Trial| if trial.steps == 2 || trial.size < 85 { linear(101)(trial) } else { full() };
    let report = run(&exact().with_max(100), gpu(), short_or_small);
    assert_eq!((report.stopped, report.smallest_failed, report.confirmed), (Stopped::Converged, Some(90), true));

    let leaking = run(&exact(), gpu(), |trial| if trial.steps == 2 { linear(9)(trial) } else { full() });
    assert_eq!((leaking.stopped, leaking.too_much), (Stopped::NothingFits, Some(TooMuch::Leak)));
}
