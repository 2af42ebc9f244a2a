//! Finds the batch for a Candle model of your own: `cargo run --release --example candle_mlp`.

use batchfit::candle::{CandleBackend, Inputs, candle_nn};
use batchfit::{Budget, Search, StepSettings};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // First in `main`: trials run in a copy of this program, which Candle aborts when memory runs out.
    let worker = batchfit::isolate("mlp", || {
        CandleBackend::new(&StepSettings::new(), |weights| {
            let hidden = candle_nn::linear(784, 2048, weights.pp("hidden"))?;
            let output = candle_nn::linear(2048, 10, weights.pp("output"))?;
            Ok(move |inputs: &Inputs| {
                let logits = inputs.get("image")?.apply(&hidden)?.relu()?.apply(&output)?;
                candle_nn::loss::cross_entropy(&logits, inputs.get("labels")?)
            })
        })
    });

    let shapes = r##"{"image": "(b, 784)", "labels": "(b)", "#constraints": "b=-1"}"##.parse()?;
    let mut worker = worker.with_budget(Budget::new().with_memory(256 << 20));
    let report = Search::new().with_shapes(shapes).run(&mut worker)?;

    for trial in &report.trials {
        let cause = trial.outcome.failure().map_or("", |failure| &failure.message);
        println!("{:>6}  {} {cause}", trial.size, trial.outcome.name());
    }
    println!("use a batch of {}", report.recommended.ok_or("nothing fits")?);
    Ok(())
}
