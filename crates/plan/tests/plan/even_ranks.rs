//! With packing, the ranks of a step have about the same work.

use batchfit_plan::{Batch, Lengths, Limit, Planner};

use crate::support::dialogue;

#[test]
fn the_slowest_of_eight_ranks_is_near_the_mean_however_much_of_the_work_is_attention() {
    let lengths = Lengths::new(dialogue(5000).source().to_vec());
    for rows in [1, 4] {
        let planner = Planner::new(Limit::max_tokens(2048 * rows)).with_pack(true).with_seq_len(2048);
        let (alone, plan) = (planner.plan(&lengths).unwrap(), planner.with_world_size(8).plan(&lengths).unwrap());
        assert!(plan.steps() <= alone.steps().div_ceil(8) + 1);
        for (epoch, power) in [(0, 1), (0, 2), (1, 2)] {
            let epoch = plan.epoch(epoch);
            let work =
                |batch: Batch<'_>| batch.rows.iter().map(|&row| f64::from(lengths.source()[row]).powi(power)).sum();
            let work: Vec<f64> = epoch.batches().map(work).collect();
            let over_the_mean =
                |step: &[f64]| step.iter().copied().fold(0.0, f64::max) * 8.0 / step.iter().sum::<f64>();
            let mean = work.chunks(8).map(over_the_mean).sum::<f64>() / plan.steps() as f64;
            assert!(mean <= 1.05, "{rows} rows, power {power}: {mean}");
        }
    }
}
