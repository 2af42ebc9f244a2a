//! Adds to a recording what one process on a CPU cannot run: sharding, and optimizers that need a GPU or DeepSpeed.

use std::collections::HashMap;

use batchfit_run::{Mode, Optimizer, Precision, Run, Sharding};

use super::Recording;
use super::recording::{Allocation, Happening};
use crate::Estimator;
use crate::graph::tile_bytes;
use crate::optimizer::{self, OptimizerBytes, Trained};
use crate::torch::{FLOAT, HALF, Holding};
use crate::weights::GATHERED_BLOCKS;

/// Of a 4-bit weight's 4.5 bits, the half is its scale, which FSDP leaves whole on every GPU.
const SCALES_SHARE: f64 = 0.5 / 4.5;

/// Whether the step is traced with an optimizer that holds nothing, and the run's own is added here.
pub(super) fn has_computed_state(run: &Run) -> bool {
    matches!(run.optimizer, Some(Optimizer::AdamW8Bit | Optimizer::AdamW32Bit | Optimizer::AdEMAMix))
        || run.master_weights == Some(true)
        || run.offload_optimizer == Some(true)
        || run.sharding.unwrap_or_default() != Sharding::Ddp
}

impl Recording {
    pub(super) fn adjusted_to(mut self, settings: &Estimator) -> Self {
        let run = &settings.run;
        if run.mode() != Mode::Train {
            return self;
        }
        let weights = self.weights_by_block();
        self.shard_gradients(optimizer::gradient_share(run), &weights);
        self.shard_weights(run, &weights);
        if has_computed_state(run) {
            self.add_optimizer(run);
        }
        if run.fused_loss == Some(true) {
            // The worker's chunks are Liger's. TRL's is a tile of fixed size.
            let width = if self.precision == Precision::Fp32 { FLOAT } else { HALF };
            self.hold(Holding::Logits, tile_bytes(width, settings.device_kernels()) as f64);
        }
        self
    }

    fn shard_gradients(&mut self, share: f64, weights: &Blocks) {
        if share < 1.0 {
            self.scale(Holding::Gradients, share);
            // As in the graph, those outside the blocks and those of two blocks are whole until they are reduced.
            let whole_share = (weights.outside + 2.0 * weights.largest) / weights.all.max(1.0);
            self.hold(Holding::Gradients, self.gradient_bytes as f64 * whole_share.min(1.0));
        }
    }

    fn shard_weights(&mut self, run: &Run, weights: &Blocks) {
        let gpus = run.gpus() as f64;
        match run.sharding.unwrap_or_default() {
            Sharding::Zero3 => {
                let scales = if run.precision == Some(Precision::Int4) { SCALES_SHARE } else { 0.0 };
                let share = scales + (1.0 - scales) / gpus;
                self.held.iter_mut().filter(|it| it.holding == Holding::Weights).for_each(|it| it.scale(share));
                self.hold(Holding::Weights, (weights.outside + GATHERED_BLOCKS * weights.largest).min(weights.all));
            }
            // FSDP keeps the shard beside the gathered weights.
            Sharding::Zero2 => self.hold(Holding::Weights, weights.all / gpus),
            _ => {}
        }
    }

    fn add_optimizer(&mut self, run: &Run) {
        let count = self.trainable_parameters as f64;
        // A recording has no shapes, so Adafactor's rows and columns are bounded by the whole.
        let trained = Trained {
            count,
            bytes: self.gradient_bytes as f64,
            in_embeddings: self.trained_embeddings as f64,
            factored: count,
            largest: self.largest_trained as f64,
        };
        let OptimizerBytes { state, temporary } = optimizer::bytes_on_one_gpu(run, &trained);
        self.hold(Holding::Optimizer, state);

        let Some(start) = self.events.iter().position(|&event| event == Happening::Optimizer) else { return };
        let place = self.events[..start].iter().filter(|&&event| event == Happening::Allocate).count();
        for event in &mut self.events[start..] {
            if let Happening::Free(later) = event {
                *later += usize::from(*later >= place);
            }
        }
        let allocation = self.of_the_step(Holding::Optimizer, temporary);
        self.made.insert(place, allocation);
        self.events.splice(start + 1..start + 1, [Happening::Allocate, Happening::Free(place)]);
    }

    fn scale(&mut self, holding: Holding, share: f64) {
        self.held.iter_mut().chain(&mut self.made).filter(|it| it.holding == holding).for_each(|it| it.scale(share));
    }

    fn hold(&mut self, holding: Holding, bytes: f64) {
        let allocation = self.of_the_step(holding, bytes);
        self.held.push(allocation);
    }

    /// One that belongs to no module.
    fn of_the_step(&self, holding: Holding, bytes: f64) -> Allocation {
        Allocation { bytes: bytes as u64, holding, module: self.modules.len() }
    }

    fn weights_by_block(&self) -> Blocks {
        let mut by_block: HashMap<Option<&str>, f64> = HashMap::new();
        for weight in self.held.iter().filter(|held| held.holding == Holding::Weights) {
            let block = self.modules.get(weight.module).and_then(|path| block_of(path));
            *by_block.entry(block).or_default() += weight.bytes as f64;
        }
        let all = by_block.values().sum();
        let outside = by_block.remove(&None).unwrap_or(0.0);
        Blocks { all, outside, largest: by_block.into_values().fold(0.0, f64::max) }
    }
}

/// Bytes of weights.
struct Blocks {
    all: f64,
    outside: f64,
    largest: f64,
}

/// A module's path up to its first number, which is where FSDP wraps a transformer.
fn block_of(path: &str) -> Option<&str> {
    let ends = path.match_indices('.').map(|(end, _)| end).chain([path.len()]);
    ends.map(|end| &path[..end]).find(|start| start.rsplit('.').next().is_some_and(|last| last.parse::<u64>().is_ok()))
}
