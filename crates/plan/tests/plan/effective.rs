//! Plans that keep an effective batch.

use batchfit_plan::{Epoch, Lengths, Limit, Planner, Profile};

use crate::support::{dialogue, rows};

fn steps(epoch: &Epoch) -> Vec<Vec<usize>> {
    let step = |batches: Vec<batchfit_plan::Batch<'_>>| {
        let mut rows: Vec<_> = batches.iter().flat_map(|batch| batch.rows).copied().collect();
        rows.sort_unstable();
        rows
    };
    epoch.steps_for(0).unwrap().map(step).collect()
}

#[test]
fn similar_groups_take_far_fewer_batches_than_random_ones_and_change_with_the_epoch() {
    let planner = Planner::new(Limit::base_batch(8)).with_effective_batch(64);
    let similar = planner.plan(&dialogue(2000)).unwrap();
    let random = planner.with_random_groups(true).plan(&dialogue(2000)).unwrap();
    let fixed = similar.epoch(0).summary().fixed.steps;
    assert!(similar.steps() < random.steps() && random.steps() < fixed && similar.steps() * 100 <= fixed * 45);
    for plan in [similar, random] {
        let (first, second) = (steps(&plan.epoch(0)), steps(&plan.epoch(1)));
        assert!(second.iter().filter(|step| first.contains(step)).count() <= first.len() / 4);
        assert_eq!(rows(&plan.epoch(1)), rows(&plan.epoch(1)));
    }
}

#[test]
fn with_one_length_no_step_could_take_fewer_batches() {
    let lengths = Lengths::new(dialogue(500).source().to_vec());
    let planner = Planner::new(Limit::max_tokens(1500)).with_effective_batch(50).with_random_groups(true);
    for batches in planner.plan(&lengths).unwrap().epoch(0).steps_for(0).unwrap() {
        let mut own: Vec<_> = batches.iter().flat_map(|batch| batch.rows).map(|&row| lengths.source()[row]).collect();
        own.sort_unstable();
        // The fewest batches for the shortest so many, by trying every size of the last.
        let mut fewest = vec![0];
        for (last, &length) in own.iter().enumerate() {
            let sizes = 1..=(last + 1).min(1500 / length as usize);
            fewest.push(sizes.map(|size| fewest[last + 1 - size] + 1).min().unwrap());
        }
        assert_eq!(Some(&batches.len()), fewest.last());
    }
}

#[test]
fn a_samplers_order_makes_the_steps() {
    let planner = Planner::new(Limit::max_tokens(20)).with_effective_batch(2);
    let lengths = Lengths::new(vec![20, 3, 9, 12, 4]);
    assert!(planner.plan(&lengths).unwrap().epoch_in_order(0, &[0, 1, 2, 3, 4]).is_err());
    let plan = planner.with_random_groups(true).plan(&lengths).unwrap();
    assert_eq!(steps(&plan.epoch_in_order(0, &[4, 0, 2, 1, 3]).unwrap()), [vec![0, 4], vec![1, 2], vec![3]]);
    assert!(plan.epoch_in_order(0, &[4, 0, 2, 1]).is_err() && plan.epoch_in_order(0, &[4, 0, 2, 1, 1]).is_err());
}

#[test]
fn a_remainder_that_ranks_cannot_share_is_made_of_the_shortest_examples() {
    let lengths = Lengths::new([vec![100; 20], vec![10; 3]].concat());
    let planner =
        Planner::new(Limit::base_batch(1)).with_effective_batch(4).with_world_size(2).with_random_groups(true);
    let plan = planner.plan(&lengths).unwrap();
    for epoch in (0..20).map(|number| plan.epoch(number)) {
        let last: Vec<_> = epoch.batches().filter(|batch| batch.step == 5).map(|batch| batch.rows.len()).collect();
        assert_eq!((last.len(), last.iter().sum::<usize>()), (2, 3));
    }
}

#[test]
fn gradients_that_are_held_between_batches_take_from_a_profile() {
    let mut profile = Profile::from_json(include_str!("profile-v1.json")).unwrap();
    profile.gradient_bytes = Some(20 << 20);
    let lengths = Lengths::pairs(vec![64; 4000], vec![64; 4000]).unwrap();
    let largest = |planner: Planner| rows(&planner.plan(&lengths).unwrap().epoch(0)).iter().map(Vec::len).max();
    let planner = Planner::new(Limit::profile(&profile));
    assert!(largest(planner.clone().with_effective_batch(2000)) < largest(planner));
}

#[test]
fn a_step_that_runs_out_of_memory_starts_again_and_its_weights_add_up() {
    let plan = Planner::new(Limit::base_batch(8)).with_effective_batch(64).plan(&dialogue(640)).unwrap();
    let (epoch, mut fallback) = (plan.epoch(0), plan.fallback());
    for step in epoch.steps_for(0).unwrap() {
        let (mut weight, mut examples) = (0.0, 0);
        let ran = fallback.run_step(&step, |part| {
            if part.is_first {
                (weight, examples) = (0.0, 0);
            }
            (weight, examples) = (weight + part.weight, examples + part.batch.rows.len());
            if part.batch.rows.len() > 20 { Err("CUDA out of memory") } else { Ok(()) }
        });
        assert!(ran.is_ok() && examples == 64 && (weight - 1.0_f64).abs() < 1e-9);
    }
    assert!(fallback.failures() > 0);
}
