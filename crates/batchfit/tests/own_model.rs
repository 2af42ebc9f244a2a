//! A user's own Candle model, searched from a test.
#![cfg(feature = "candle")]

use batchfit::candle::{CandleBackend, Inputs, candle_nn};
use batchfit::{Budget, LimitedBy, Search, StepSettings, Worker};

fn linear_layer() -> Worker {
    let worker = batchfit::isolate_in_test("linear", || {
        CandleBackend::new(&StepSettings::new(), |weights| {
            let layer = candle_nn::linear(16, 1024, weights)?;
            Ok(move |inputs: &Inputs| inputs[0].apply(&layer)?.sqr()?.mean_all())
        })
    });
    // libtorch is resident wherever it is linked.
    worker.with_budget(Budget::new().with_memory(if cfg!(feature = "tch") { 512 << 20 } else { 96 << 20 }))
}

#[test]
fn the_caller_survives_the_workers_abort() {
    let mut worker = linear_layer();
    let report = Search::new().with_shapes("(-1, 16)".parse().unwrap()).with_start(1 << 15).run(&mut worker).unwrap();
    assert_eq!(report.trials[0].outcome.name(), "out_of_memory");
    assert_eq!((report.confirmed, report.limited_by), (true, Some(LimitedBy::Memory)));
    assert_eq!((report.framework.as_deref(), report.parameters), (Some("candle 0.11"), Some(17 * 1024)));
}

#[test]
fn a_shape_bug_is_an_error_in_candles_words() {
    let mut worker = linear_layer();
    let error = Search::new().with_shapes("(-1, 17)".parse().unwrap()).run(&mut worker).unwrap_err();
    assert!(error.to_string().contains("shape mismatch in matmul"), "{error}");
}

#[test]
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn a_plans_batches_hold_in_one_process_under_glibcs_defaults() {
    use batchfit::{Lengths, Limit, Planner, Purpose, ShapeSpec, Trial, TrialBackend};

    let mut worker = linear_layer();
    let shapes = |length| ShapeSpec::parse(&format!("(-1, {length}, 16)")).unwrap();
    let profile = Search::new().with_shapes(shapes(64)).profile(&mut worker).unwrap();
    assert_eq!((profile.confirmed, profile.threshold), (true, 0.45));

    let lengths = Lengths::new((0..2000).map(|row| 4 + row * row % 61).collect());
    let epoch = Planner::new(Limit::profile(&profile)).plan(&lengths).unwrap().epoch(0);
    for (step, batch) in epoch.batches().take(40).enumerate() {
        let size = batch.rows.len() as u64;
        let inputs = shapes(batch.seq_len).resolve(size).unwrap();
        let mut trial = Trial::new(size).with_inputs(inputs).with_steps(1).with_purpose(Purpose::Confirm);
        trial.place_in_series = Some(step);
        assert_eq!(worker.run(&trial).unwrap().name(), "fits", "step {step}");
    }
}
