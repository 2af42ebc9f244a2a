//! Epochs on a device that holds less than the plan believes.

use batchfit_plan::{Fallback, Lengths, Limit, Planner};

use crate::support::dialogue;

#[test]
fn a_wrong_limit_loses_no_example_and_changes_no_gradient() {
    let lengths = dialogue(1000);
    for pack in [false, true] {
        let plan = Planner::new(Limit::max_tokens(8000)).with_pack(pack).plan(&lengths).unwrap();
        let tokens =
            |row: usize| f64::from(lengths.target().unwrap()[row] + if pack { lengths.source()[row] } else { 0 });
        // Each token of an example has its row as its gradient.
        let mean = |rows: &[usize]| {
            rows.iter().map(|&row| row as f64 * tokens(row)).sum::<f64>()
                / rows.iter().map(|&row| tokens(row)).sum::<f64>()
        };
        let mut fallback = plan.fallback();
        for batch in plan.epoch(0).batches() {
            let (mut gradient, mut seen) = (f64::NAN, vec![usize::MAX]);
            let result = fallback.run(&batch, |part| {
                if part.is_first {
                    (gradient, seen) = (0.0, Vec::new());
                }
                // Backward has written some gradients by the time it fails.
                gradient += part.weight * mean(part.batch.rows);
                seen.extend(part.batch.rows);
                let size = if pack { part.batch.packs.len() } else { part.batch.rows.len() };
                if size as u32 * (batch.seq_len + batch.target_len) > 2000 { Err("CUDA out of memory") } else { Ok(()) }
            });
            assert_eq!((result, &seen[..]), (Ok(()), batch.rows));
            assert!((gradient - mean(batch.rows)).abs() < 1e-9);
        }
        assert!((2..=6).contains(&fallback.failures()), "{} in {} steps", fallback.failures(), plan.steps());
    }
}

#[test]
fn other_errors_and_a_single_example_that_fails_are_passed_on() {
    let epoch = Planner::new(Limit::max_tokens(80)).plan(&Lengths::new(vec![10; 8])).unwrap().epoch(0);
    for (message, expected) in [("shape mismatch", &[8][..]), ("CUDA out of memory", &[8, 4, 2, 1])] {
        let mut sizes = Vec::new();
        let result = Fallback::new().run(&epoch.batches().next().unwrap(), |part| {
            sizes.push(part.batch.rows.len());
            Err(message)
        });
        assert_eq!((result, &sizes[..]), (Err(message), expected));
    }
}

#[test]
fn a_panic_for_lack_of_memory_is_a_failure_like_any_other() {
    let epoch = Planner::new(Limit::max_tokens(80)).plan(&Lengths::new(vec![10; 8])).unwrap().epoch(0);
    let mut fallback = Fallback::new();
    let result = fallback.run(&epoch.batches().next().unwrap(), |part| {
        assert!(part.batch.rows.len() <= 4, "called `unwrap()` on Torch(\"CUDA out of memory\")");
        Ok::<_, String>(())
    });
    assert_eq!((result, fallback.failures()), (Ok(()), 1));
}
