//! What a run holds at each moment that could be its peak, for any batch.

use batchfit_run::{Attention, IMAGE_SIZE, Mode, Sharding};

use crate::graph::{Cache, Inventory, Lora, Net, Pass, cached_tokens};
use crate::setup::Setup;
use crate::size::Size;
use crate::torch::{FLOAT, Holding, Moment};
use crate::{kv_cache, serve, training};

/// The peak is a maximum of lines in the batch: flat while the optimizer's step sets it, and then rising.
#[derive(Clone)]
pub(crate) struct Footprint {
    pub moments: Vec<Moment>,
    pub inventory: Inventory,
}

impl Footprint {
    pub(crate) fn of(setup: &Setup<'_>) -> Self {
        let mut footprint = match setup.mode {
            Mode::Train => training::footprint(setup),
            Mode::Generate => generation(setup),
            Mode::Serve => serve::footprint(setup),
            _ => Self::forward(setup, pass(setup)),
        };
        let weights = weight_bytes(setup, &footprint.inventory);
        footprint.hold_throughout(Holding::Weights, Size { fixed: weights, per_sample: 0.0 });
        footprint
    }

    pub(crate) fn forward(setup: &Setup<'_>, pass: Pass) -> Self {
        let net = Net::new(pass);
        let _output = net.forward(&setup.architecture);
        Self { moments: net.tape.take_peaks(), inventory: net.inventory.take() }
    }

    pub(crate) fn hold_throughout(&mut self, holding: Holding, bytes: Size) {
        self.moments.iter_mut().for_each(|moment| moment.add(holding, bytes));
    }

    pub(crate) fn peak(&self, batch: u64) -> Moment {
        self.moments.iter().copied().max_by(|a, b| a.total.at(batch).total_cmp(&b.total.at(batch))).unwrap_or_default()
    }

    /// The largest batch whose tensors fit in `bytes`.
    pub(crate) fn max_batch(&self, bytes: f64) -> u64 {
        let most = |line: Size| if line.at(1) > bytes { 0.0 } else { (bytes - line.fixed) / line.per_sample.max(1.0) };
        self.moments
            .iter()
            .map(|moment| most(moment.total).max(f64::from(moment.total.at(1) <= bytes)) as u64)
            .min()
            .unwrap_or(0)
    }
}

/// One whole pass in the setup's mode.
pub(crate) fn pass(setup: &Setup<'_>) -> Pass {
    let training = setup.mode == Mode::Train;
    Pass {
        training,
        width: setup.width(),
        autocast: setup.autocast(),
        quantized: setup.quantized_bits.is_some(),
        eager: setup.attention == Attention::Eager,
        checkpointing: training && setup.checkpointing,
        lora: setup.lora_rank.map(|rank| Lora { rank, targets: setup.lora_targets.clone() }),
        tokens: setup.total_tokens(),
        past: 0,
        source_tokens: setup.seq_len,
        image: setup.image_size.unwrap_or(IMAGE_SIZE),
        cache: (!training).then(|| Cache { width: setup.kv_width() }),
        last_logits_only: matches!(setup.mode, Mode::Generate | Mode::Serve),
        keep_outputs: setup.keep_outputs,
    }
}

/// The peak is at the prompt's last chunk, or at the last token generated.
fn generation(setup: &Setup<'_>) -> Footprint {
    let ending_at = |end: u64, tokens: u64| {
        let past = end - tokens;
        let mut footprint = Footprint::forward(setup, Pass { tokens, past, ..pass(setup) });
        if past > 0 {
            let per_sample = kv_cache::bytes_per_sequence(setup, |attention| cached_tokens(attention, past) + tokens);
            footprint.hold_throughout(Holding::KvCache, Size { fixed: 0.0, per_sample });
        }
        footprint
    };
    let (prompt, total) = (setup.seq_len, setup.total_tokens());
    if setup.encoder().is_some() {
        return ending_at(total, 1);
    }
    let mut footprint = ending_at(prompt, setup.prefill_chunk.map_or(prompt, |chunk| chunk.min(prompt)));
    if total > prompt {
        footprint.moments.extend(ending_at(total, 1).moments);
    }
    footprint
}

/// What one GPU holds of the weights and adapters.
fn weight_bytes(setup: &Setup<'_>, inventory: &Inventory) -> f64 {
    let (stored, width) = (setup.model.stored(), setup.width() as f64);
    let parameters = inventory.parameters + setup.architecture.idle_parameters as f64;
    let quantized = if setup.as_stored && stored.only_experts_quantized {
        inventory.in_experts
    } else {
        inventory.in_linear_layers
    };
    let base = match stored.bytes.filter(|_| setup.as_stored) {
        Some(bytes) => bytes as f64 * parameters / setup.model.parameters() as f64,
        None => parameters * width - setup.quantized_bits.map_or(0.0, |bits| quantized * (width - bits / 8.0)),
    };
    let whole = base + inventory.adapters * FLOAT as f64;
    if setup.sharding != Sharding::Zero3 {
        return whole;
    }
    // Gathered beside the shard: what lies outside the blocks, the block that runs, and the next one.
    let gathered = parameters - inventory.in_linear_layers + 2.0 * inventory.largest_block;
    whole / setup.gpus as f64 + gathered.min(parameters) * base / parameters
}

#[cfg(test)]
mod tests {
    use batchfit_model::{Model, ModelConfig};

    use super::*;
    use crate::Estimator;

    #[test]
    fn a_pass_meets_every_parameter_once() {
        let cases = include_str!("../tests/peaks.jsonl")
            .lines()
            .map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
        for case in cases {
            let model =
                Model::from_config(&ModelConfig::from_json("case", &case["config"].to_string()).unwrap()).unwrap();
            let settings = Estimator::new().with_checkpointing(true);
            let met = Footprint::of(&Setup::new(&settings, &model).unwrap()).inventory.parameters as u64;
            assert_eq!(met + model.architecture().idle_parameters, model.parameters(), "{}", model.family());
        }
    }
}
