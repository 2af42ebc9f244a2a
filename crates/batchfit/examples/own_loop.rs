//! Sizes a training loop of your own, and then trains at that size: `cargo run --release --example own_loop`.
//!
//! It needs no feature of batchfit: `Training` is plain Candle, with its own optimizer, loss and accumulation.

use std::error::Error;

use batchfit::{Budget, Search};
use candle_core::backprop::GradStore;
use candle_core::{DType, Device, Tensor};
use candle_nn::{Activation, AdamW, Module, Optimizer, Sequential, VarBuilder, VarMap, linear, loss};

const BUDGET: u64 = 256 << 20;
const MICRO_BATCHES: usize = 2;

fn main() -> Result<(), Box<dyn Error>> {
    // First in `main`: trials run in a copy of this program.
    let worker = batchfit::isolate("loop", || batchfit::step(Training::load, |it, trial| it.step(trial.size as usize)));
    let report = Search::new().run(&mut worker.with_budget(Budget::new().with_memory(BUDGET)))?;
    let batch = report.recommended.ok_or("nothing fits")? as usize;
    println!("training at a micro-batch of {batch}");

    let mut training = Training::load()?;
    for step in 1..=20 {
        println!("step {step}: loss {:.4}", training.step(batch)?);
    }
    Ok(())
}

struct Training {
    model: Sequential,
    weights: VarMap,
    optimizer: AdamW,
}

impl Training {
    fn load() -> candle_core::Result<Self> {
        let weights = VarMap::new();
        let builder = VarBuilder::from_varmap(&weights, DType::F32, &Device::Cpu);
        let (hidden, output) = (linear(32, 2048, builder.pp("hidden"))?, linear(2048, 10, builder.pp("output"))?);
        let model = candle_nn::seq().add(hidden).add(Activation::Relu).add(output);
        Ok(Self { optimizer: AdamW::new_lr(weights.all_vars(), 1e-3)?, model, weights })
    }

    /// One update of the weights. Returns the last micro-batch's loss.
    fn step(&mut self, batch: usize) -> candle_core::Result<f32> {
        let (mut sums, mut last_loss) = (GradStore::default(), 0.0);
        for _ in 0..MICRO_BATCHES {
            let features = Tensor::rand(-1_f32, 1.0, (batch, 32), &Device::Cpu)?;
            let labels = features.narrow(1, 0, 10)?.argmax(1)?;
            let loss = loss::cross_entropy(&self.model.forward(&features)?, &labels)?;
            let gradients = (&loss / MICRO_BATCHES as f64)?.backward()?;
            for weight in self.weights.all_vars() {
                // Detached, or each gradient would hold on to its whole forward pass.
                let Some(gradient) = gradients.get(&weight).map(Tensor::detach) else { continue };
                let sum = sums.get(&weight).map_or(Ok(gradient.clone()), |sum| sum + &gradient)?;
                sums.insert(&weight, sum);
            }
            last_loss = loss.to_scalar()?;
        }
        self.optimizer.step(&sums)?;
        Ok(last_loss)
    }
}
