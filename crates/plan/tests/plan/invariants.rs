//! What holds for every plan.

use batchfit_plan::{Batch, Lengths, Limit, Plan, PlanError, Planner, TooLong};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

#[derive(Clone, Copy, Debug)]
enum Rule {
    BaseBatch(u64),
    MaxTokens(u64),
    /// Attention's cost, with room for so many pairs of tokens.
    Squares(u64),
}

#[derive(Clone, Debug)]
struct Case {
    examples: Vec<(u32, u32)>,
    has_target: bool,
    rule: Rule,
    multiple_of: usize,
    max_batch: usize,
    pad_to: u32,
    world_size: usize,
    too_long: TooLong,
    pack: bool,
    seed: u64,
    /// The effective batch, and whether its groups are random.
    groups: Option<(usize, bool)>,
}

fn cases() -> impl Strategy<Value = Case> {
    let length = || prop_oneof![4 => 0..40_u32, 1 => 0..600_u32];
    let rule = prop_oneof![
        (1..12_u64).prop_map(Rule::BaseBatch),
        (100..4000_u64).prop_map(Rule::MaxTokens),
        (10_000..2_000_000_u64).prop_map(Rule::Squares),
    ];
    let sizes = (
        prop_oneof![Just(1), 2..9_usize],
        prop_oneof![Just(usize::MAX), 8..40_usize],
        prop_oneof![Just(1), Just(8_u32)],
    );
    let choices =
        (any::<bool>(), prop_oneof![Just(TooLong::Skip), Just(TooLong::Truncate)], prop::bool::weighted(0.25));
    (prop::collection::vec((length(), length()), 1..300), rule, sizes, choices, 1..6_usize, any::<u64>()).prop_map(
        |(examples, rule, (multiple_of, max_batch, pad_to), (has_target, too_long, pack), world_size, seed)| Case {
            examples,
            has_target,
            rule,
            multiple_of,
            max_batch,
            pad_to,
            world_size,
            too_long,
            pack,
            seed,
            groups: None,
        },
    )
}

fn grouped_cases() -> impl Strategy<Value = Case> {
    (cases(), 5..70_usize, any::<bool>())
        .prop_map(|(case, examples, random)| Case { groups: Some((examples, random)), ..case })
}

impl Case {
    /// `None` where the examples are too few for the ranks, or none fits.
    fn plan(&self) -> Option<Plan> {
        let (sources, targets) = self.examples.iter().copied().unzip();
        let lengths = if self.has_target { Lengths::pairs(sources, targets).unwrap() } else { Lengths::new(sources) };
        let limit = match self.rule {
            Rule::BaseBatch(count) => Limit::base_batch(count),
            Rule::MaxTokens(tokens) => Limit::max_tokens(tokens),
            Rule::Squares(room) => Limit::custom("squares", move |s, t| room as f64 / f64::from(s + t).powi(2)),
        };
        let planner = Planner::new(limit)
            .with_multiple_of(self.multiple_of)
            .with_max_batch(self.max_batch)
            .with_pad_to_multiple_of(self.pad_to)
            .with_world_size(self.world_size)
            .with_too_long(self.too_long)
            .with_pack(self.pack)
            .with_seed(self.seed);
        let planner = match self.groups {
            Some((examples, random)) => planner.with_effective_batch(examples).with_random_groups(random),
            None => planner,
        };
        let refusals = ["ranks need", "no example fits", "ranks cannot share"];
        match planner.plan(&lengths) {
            Err(PlanError::Settings(why)) if refusals.iter().any(|words| why.contains(words)) => None,
            plan => Some(plan.unwrap()),
        }
    }

    fn lengths(&self, row: usize) -> (u32, u32) {
        let (source, target) = (self.examples[row].0, if self.has_target { self.examples[row].1 } else { 0 });
        if self.pack { (source + target, 0) } else { (source, target) }
    }

    /// The share of the limit that `size` examples take at the batch's lengths.
    fn load(&self, size: usize, batch: &Batch<'_>) -> f64 {
        let (size, source, target) = (size as f64, f64::from(batch.seq_len), f64::from(batch.target_len));
        let longest = |side: fn((u32, u32)) -> u32| {
            let longest = (0..self.examples.len()).map(|row| side(self.lengths(row))).max().unwrap();
            f64::from(longest.max(1).next_multiple_of(self.pad_to))
        };
        match self.rule {
            Rule::BaseBatch(count) => {
                (size * source / longest(|it| it.0)).max(size * target / longest(|it| it.1)) / count as f64
            }
            Rule::MaxTokens(tokens) => size * (source + target) / tokens as f64,
            Rule::Squares(room) => size * (source + target).powi(2) / room as f64,
        }
    }
}

fn size(batch: &Batch<'_>) -> usize {
    if batch.packs.is_empty() { batch.rows.len() } else { batch.packs.len() }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn each_example_appears_once_unless_it_is_skipped(case in prop_oneof![cases(), grouped_cases()], epoch in 0..5_u64) {
        let Some(plan) = case.plan() else { return Ok(()) };
        let epoch = plan.epoch(epoch);
        let skipped = plan.too_long().iter().filter(|long| long.seq_len.is_none()).map(|long| long.row);
        let mut rows: Vec<_> = epoch.batches().flat_map(|batch| batch.rows.to_vec()).chain(skipped).collect();
        rows.sort_unstable();
        prop_assert_eq!(rows, (0..case.examples.len()).collect::<Vec<_>>());
    }

    #[test]
    fn every_batch_holds_its_examples_within_the_limit_and_the_hardest_is_first(case in cases(), epoch in 0..5_u64) {
        let Some(plan) = case.plan() else { return Ok(()) };
        let epoch = plan.epoch(epoch);
        let planned = |row: usize| match plan.too_long().iter().find(|long| long.row == row) {
            Some(long) => (long.seq_len.unwrap(), long.target_len.unwrap_or(0)),
            None => case.lengths(row),
        };
        let first = epoch.batches().next().map(|batch| case.load(size(&batch), &batch)).unwrap();
        prop_assert!(first <= 1.0);
        for batch in epoch.batches() {
            prop_assert!(case.load(size(&batch), &batch) <= first + 1e-8);
            prop_assert!((1..=case.max_batch).contains(&size(&batch)));
            prop_assert!(batch.seq_len.is_multiple_of(case.pad_to) && batch.target_len.is_multiple_of(case.pad_to));
            let mut rows = batch.rows.iter().map(|&row| planned(row));
            for &count in batch.packs {
                prop_assert!(count > 0 && rows.by_ref().take(count).map(|it| it.0).sum::<u32>() <= batch.seq_len);
            }
            prop_assert!(rows.all(|(source, target)| !case.pack && source <= batch.seq_len && target <= batch.target_len));
        }
    }

    #[test]
    fn each_optimizer_step_has_the_effective_batch_in_equally_many_batches_that_fit(case in grouped_cases(), epoch in 0..5_u64) {
        let Some(plan) = case.plan() else { return Ok(()) };
        let (epoch, effective_batch) = (plan.epoch(epoch), case.groups.unwrap().0);
        let ranks: Vec<Vec<_>> = (0..case.world_size).map(|rank| epoch.steps_for(rank).unwrap().collect()).collect();
        prop_assert!(ranks.iter().all(|steps| steps.len() == plan.optimizer_steps()));
        for step in 0..plan.optimizer_steps() {
            prop_assert!(ranks.iter().all(|steps| steps[step].len() == ranks[0][step].len()));
            let batches = || ranks.iter().flat_map(|steps| &steps[step]);
            let examples: usize = batches().map(|batch| batch.rows.len()).sum();
            let is_last = step + 1 == plan.optimizer_steps();
            prop_assert!(examples == effective_batch || (is_last && examples < effective_batch + case.world_size));
            prop_assert!(batches().all(|batch| case.load(size(batch), batch) <= 1.0 + 1e-9));
            prop_assert!(batches().all(|batch| (1..=case.max_batch).contains(&size(batch))));
            let mean_weight = batches().map(Batch::weight).sum::<f64>() / case.world_size as f64;
            prop_assert!(mean_weight == 0.0 || (mean_weight - 1.0).abs() < 1e-9);
        }
    }

    #[test]
    fn sizes_are_multiples_or_smaller_than_one(case in cases()) {
        let Some(plan) = case.plan() else { return Ok(()) };
        let sizes: Vec<_> = plan.epoch(0).batches().map(|batch| size(&batch)).collect();
        prop_assert!(sizes.iter().all(|&size| size.is_multiple_of(case.multiple_of) || size < case.multiple_of));
        if matches!(case.rule, Rule::BaseBatch(count) if count as usize >= case.multiple_of) && case.world_size == 1 {
            prop_assert!(sizes.iter().filter(|&&size| size < case.multiple_of).count() <= 1);
        }
    }

    #[test]
    fn ranks_share_each_epoch_in_equal_steps_and_can_resume(case in cases(), number in 0..5_u64, done in 0..20_usize) {
        let Some(plan) = case.plan() else { return Ok(()) };
        let (epoch, after_a_restart) = (plan.epoch(number), case.plan().unwrap().epoch(number));
        let all: Vec<_> = epoch.batches().collect();
        prop_assert_eq!(all.len(), plan.steps() * case.world_size);
        for rank in 0..case.world_size {
            let own = all.chunks(case.world_size).map(|step| step[rank]).skip(done);
            prop_assert!(own.eq(after_a_restart.batches_for(rank).unwrap().skip(done)));
        }
        prop_assert!(epoch.batches_for(case.world_size).is_err());
    }
}
