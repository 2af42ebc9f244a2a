//! Llama 4's language model: attention in chunks, and experts beside a shared MLP.

use serde_json::{Value, json};

use super::{Described, Family, Reader, hybrid, llama, llama_like, overlay, parts, task};
use crate::architecture::Experts;
use crate::fields::{LAYERS, POSITIONS, WIDTH};

pub(super) const LLAMA4_TEXT: Family = llama::relative("llama4_text", defaults, describe);

fn defaults() -> Value {
    let changes = json!({
        "vocab_size": 202_048, "hidden_size": 5120, "intermediate_size": 8192, "intermediate_size_mlp": 16384,
        "num_hidden_layers": 48, "num_attention_heads": 40, "num_key_value_heads": 8, "head_dim": 128,
        "max_position_embeddings": 131_072, "rms_norm_eps": 1e-5, "rope_theta": 5e5, "num_local_experts": 16,
        "num_experts_per_tok": 1, "interleave_moe_layer_step": 1, "no_rope_layer_interval": 4,
        "attention_chunk_size": 8192,
    });
    overlay(llama::defaults(), changes)
}

fn describe(config: Reader) -> Described {
    let (bias, activation) = (config.flag("attention_bias")?, config.activation("hidden_act")?);
    let dense = parts::gated_mlp(config.size("intermediate_size_mlp", WIDTH)?, activation, false);
    let mut stack = llama::stack(config, llama::block(config, llama::attention(config, bias, bias)?, dense)?)?;
    let rotates = llama_like::leave_some_unrotated(config, &mut stack)?;
    config.slide_by(&mut stack, config.optional_size("attention_chunk_size", POSITIONS)?, |layer| {
        rotates[layer as usize]
    })?;

    let (listed, step) = (config.layers_in("moe_layers")?, config.size("interleave_moe_layer_step", LAYERS)?);
    for (layer, block) in (0u64..).zip(&mut stack.blocks) {
        if listed.as_ref().map_or((layer + 1).is_multiple_of(step), |layers| layers.contains(&layer)) {
            let width = config.size("intermediate_size", WIDTH)?;
            let experts = config.experts("num_local_experts", "num_experts_per_tok")?;
            let names = ["shared_expert.gate_proj", "shared_expert.up_proj", "shared_expert.down_proj"];
            let experts = Experts { shared_width: width, runs_all: true, ..experts };
            block.mlp = Some(parts::sparse_and_shared_mlp(width, activation, names, experts));
        }
    }
    hybrid::for_inference(task::decoder(config, stack))
}
