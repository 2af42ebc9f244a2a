//! A whole step in any mode, with the weights beside it.

use batchfit_run::{Mode, Sharding};

use crate::footprint::{Footprint, pass};
use crate::graph::{Inventory, Pass, cached_tokens};
use crate::setup::Setup;
use crate::size::Size;
use crate::torch::{FLOAT, HALF, Holding};
use crate::{kv_cache, serve, training};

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
    let base = match (stored.bytes.filter(|_| setup.as_stored), setup.quantized_bits) {
        (Some(bytes), _) => {
            let raised = if setup.upcast { parameters - inventory.in_linear_layers } else { 0.0 };
            bytes as f64 * parameters / setup.model.parameters() as f64 + raised * (FLOAT - HALF) as f64
        }
        (None, Some(bits)) => {
            let (experts, others) = (inventory.in_experts, inventory.in_linear_layers - inventory.in_experts);
            let expert_width = if setup.experts_quantized { bits / 8.0 } else { HALF as f64 };
            let other_width = if setup.as_stored && stored.only_experts_quantized { width } else { bits / 8.0 };
            experts * expert_width + others * other_width + (parameters - experts - others) * width
        }
        (None, None) => parameters * width,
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
