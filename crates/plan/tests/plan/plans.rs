//! How good plans are, and what they do at the edges.

use std::collections::HashSet;

use batchfit_plan::{Lengths, Limit, Plan, PlanError, Planner, TooLong};

use crate::support::{dialogue, rows};

/// The share of the first epoch's batches that the second has too.
fn kept(plan: &Plan) -> f64 {
    let members = |epoch| {
        let sorted = |mut rows: Vec<usize>| {
            rows.sort_unstable();
            rows
        };
        rows(&plan.epoch(epoch)).into_iter().map(sorted).collect::<HashSet<_>>()
    };
    members(0).intersection(&members(1)).count() as f64 / plan.steps() as f64
}

#[test]
fn steps_are_near_the_lower_bound() {
    let lengths = dialogue(3000);
    let pairs = || lengths.source().iter().zip(lengths.target().unwrap()).map(|(&s, &t)| (f64::from(s), f64::from(t)));
    let (source, target) = pairs().fold((0.0_f64, 0.0_f64), |(a, b), (s, t)| (a.max(s), b.max(t)));
    let steps = |limit| Planner::new(limit).plan(&lengths).unwrap().steps() as f64;
    assert!(
        steps(Limit::base_batch(8)) <= 1.08 * pairs().map(|(s, t)| (s / source).max(t / target) / 8.0).sum::<f64>()
    );
    // Here no plan comes close, because the two sides cannot both be free of padding.
    assert!(steps(Limit::max_tokens(4096)) <= 1.25 * pairs().map(|(s, t)| (s + t) / 4096.0).sum::<f64>());
}

#[test]
fn members_change_between_epochs_even_where_no_two_lengths_are_equal() {
    let distinct = Lengths::new((1..=2000).collect());
    for (lengths, pack) in [(&dialogue(2000), false), (&distinct, false), (&dialogue(2000), true)] {
        let plan = Planner::new(Limit::base_batch(8)).with_pack(pack).plan(lengths).unwrap();
        assert!(kept(&plan) < 0.2, "{}", kept(&plan));
    }
}

#[test]
fn the_seed_and_the_epoch_each_decide_and_no_shuffle_ignores_both() {
    let planner = Planner::new(Limit::base_batch(4));
    let order = |planner: &Planner, seed, epoch| {
        rows(&planner.clone().with_seed(seed).plan(&dialogue(300)).unwrap().epoch(epoch))
    };
    let orders: HashSet<_> = [(0, 0), (0, 1), (1, 0), (1, 1)].map(|(seed, epoch)| order(&planner, seed, epoch)).into();
    assert_eq!(orders.len(), 4);
    let planner = planner.with_shuffle(false);
    assert_eq!(order(&planner, 0, 0), order(&planner, 5, 3));
}

/// A run that is resumed after an upgrade must meet the same batches.
#[test]
fn the_order_for_a_seed_stays_as_it_is() {
    let lengths = Lengths::new(vec![9, 3, 3, 4, 4, 3, 10, 5, 3, 4, 3, 5]);
    let plan = Planner::new(Limit::max_tokens(12)).with_seed(42).plan(&lengths).unwrap();
    assert_eq!(rows(&plan.epoch(1)), [&[9, 4, 3][..], &[6], &[0], &[11, 7], &[10, 8, 5, 1], &[2]]);
}

#[test]
fn the_longest_source_and_target_come_within_three_steps() {
    let lengths = dialogue(2000);
    let epoch = Planner::new(Limit::max_tokens(3000)).plan(&lengths).unwrap().epoch(3);
    let longest = epoch.batches().take(3).fold((0, 0), |(s, t), batch| (batch.seq_len.max(s), batch.target_len.max(t)));
    assert_eq!(
        (Some(&longest.0), Some(&longest.1)),
        (lengths.source().iter().max(), lengths.target().unwrap().iter().max())
    );
}

#[test]
fn long_examples_fail_or_are_skipped_or_truncated() {
    let lengths = Lengths::pairs(vec![10, 500, 20, 70], vec![5, 30, 5, 70]).unwrap();
    let plan = |too_long| Planner::new(Limit::max_tokens(100)).with_too_long(too_long).plan(&lengths);
    let error = plan(TooLong::Fail).unwrap_err().to_string();
    assert!(error.starts_with("2 examples do not fit even alone: row 1 (500 + 30 tokens), row 3 (70 + 70"), "{error}");
    assert_eq!(plan(TooLong::Skip).unwrap().epoch(0).summary().examples, 2);
    let cuts: Vec<_> =
        plan(TooLong::Truncate).unwrap().too_long().iter().map(|it| (it.row, it.seq_len, it.target_len)).collect();
    assert_eq!(cuts, [(1, Some(70), Some(30)), (3, Some(50), Some(50))]);
}

#[test]
fn packing_is_by_best_fit_and_joins_a_prompt_to_its_completion() {
    let lengths = Lengths::pairs(vec![5, 1, 3, 2, 3, 1], vec![2, 2, 3, 2, 2, 4]).unwrap();
    let epoch = Planner::new(Limit::max_tokens(30)).with_pack(true).with_seq_len(10).plan(&lengths).unwrap().epoch(0);
    let batch = epoch.batches().next().unwrap();
    assert_eq!(
        (epoch.summary().steps, epoch.summary().padding, batch.packs, batch.seq_len),
        (1, 0.0, &[2, 2, 2][..], 10)
    );
    let summary =
        Planner::new(Limit::max_tokens(4096)).with_pack(true).plan(&dialogue(3000)).unwrap().epoch(0).summary().clone();
    assert!(summary.padding < 0.01, "{summary:?}");
}

#[test]
fn the_summary_counts_padding_and_compares_with_a_fixed_batch() {
    let epoch = Planner::new(Limit::base_batch(2)).plan(&Lengths::new(vec![40, 30, 20, 10, 10, 10])).unwrap().epoch(0);
    let summary = epoch.summary();
    assert_eq!((summary.steps, summary.tokens, summary.padding), (2, 120, 0.25));
    assert_eq!((summary.fixed.batch_size, summary.fixed.steps), (2, 3));
    assert_eq!(summary.histogram.iter().map(|bar| (bar.largest, bar.seq_len)).collect::<Vec<_>>(), [(2, 40), (4, 20)]);
}

#[test]
fn extreme_values_neither_panic_nor_hang() {
    let lengths = Lengths::pairs(vec![0, u32::MAX, 1], vec![u32::MAX, u32::MAX, 0]).unwrap();
    let limits = [Limit::base_batch(u64::MAX), Limit::max_tokens(u64::MAX), Limit::custom("all", |_, _| f64::INFINITY)];
    for (limit, pack) in limits.iter().flat_map(|limit| [(limit, false), (limit, true)]) {
        let planner = Planner::new(limit.clone()).with_pack(pack).with_pad_to_multiple_of(8);
        assert_eq!(planner.plan(&lengths).unwrap().epoch(u64::MAX).summary().examples, 3);
    }
    assert!(matches!(Planner::new(Limit::custom("nan", |_, _| f64::NAN)).plan(&lengths), Err(PlanError::TooLong(_))));
}

#[test]
fn settings_that_cannot_hold_are_refused() {
    let planner = Planner::new(Limit::max_tokens(100));
    let refused = [
        (Planner::new(Limit::base_batch(0)), "at least 1"),
        (planner.clone().with_multiple_of(8).with_max_batch(4), "above max-batch"),
        (planner.clone().with_world_size(4), "4 ranks need 4 batches"),
        (planner.clone().with_threshold(f64::NAN), "threshold"),
        (planner.clone().with_pack(true).with_seq_len(200), "a row of 200 tokens"),
        (planner.with_seq_len(2).with_too_long(TooLong::Skip), "no example fits"),
    ];
    for (planner, words) in refused {
        let error = planner.plan(&Lengths::new(vec![5, 6, 7])).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}
