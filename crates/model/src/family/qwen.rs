//! Qwen 2 and 3, dense and with experts.

use serde_json::{Value, json};

use super::llama::{self, ONE_KV_HEAD_PER_QUERY};
use super::{Described, Family, Reader, overlay, parts, task};
use crate::ModelError;
use crate::architecture::{Attention, Experts, Mlp, QkNorm, Stack};
use crate::fields::{LAYERS, WIDTH, or_zero};

pub(super) const QWEN2: Family = Family {
    // Version 5 writes an unused window as null, where version 4 readers expect a number.
    fallbacks: &[ONE_KV_HEAD_PER_QUERY, ("sliding_window", "max_position_embeddings")],
    ..Family::new("qwen2", defaults, |config| dense(config, llama::attention(config, true, false)?))
};

pub(super) const QWEN3: Family = llama::relative(
    "qwen3",
    || overlay(defaults(), json!({"head_dim": 128})),
    |config| dense(config, qwen3_attention(config)?),
);

pub(super) const QWEN2_MOE: Family = llama::relative("qwen2_moe", qwen2_moe_defaults, describe_qwen2_moe);

pub(super) const QWEN3_MOE: Family = Family {
    aliases: &[("num_local_experts", "num_experts")],
    ..llama::relative("qwen3_moe", qwen3_moe_defaults, describe_qwen3_moe)
};

pub(super) fn defaults() -> Value {
    let changes = json!({
        "vocab_size": 151_936, "intermediate_size": 22016, "num_key_value_heads": 32,
        "max_position_embeddings": 32768, "use_sliding_window": false, "sliding_window": 4096,
        "max_window_layers": 28,
    });
    overlay(llama::defaults(), changes)
}

fn qwen2_moe_defaults() -> Value {
    let changes = json!({
        "hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 24, "num_attention_heads": 16,
        "num_key_value_heads": 16, "qkv_bias": true, "decoder_sparse_step": 1, "num_experts": 60,
        "num_experts_per_tok": 4, "moe_intermediate_size": 1408, "shared_expert_intermediate_size": 5632,
    });
    overlay(defaults(), changes)
}

fn qwen3_moe_defaults() -> Value {
    let changes = json!({
        "hidden_size": 2048, "intermediate_size": 6144, "num_hidden_layers": 24, "num_key_value_heads": 4,
        "decoder_sparse_step": 1, "num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768,
    });
    overlay(defaults(), changes)
}

pub(super) fn qwen3_attention(config: Reader) -> Result<Attention, ModelError> {
    let bias = config.flag("attention_bias")?;
    Ok(Attention { qk_norm: Some(QkNorm::EachHead), ..llama::attention(config, bias, bias)? })
}

pub(super) fn dense(config: Reader, attention: Attention) -> Described {
    task::decoder(config, stack(config, attention, |layer, max_window_layers| layer >= max_window_layers)?)
}

fn describe_qwen2_moe(config: Reader) -> Described {
    let attention = llama::attention(config, config.flag("qkv_bias")?, false)?;
    let stack =
        stack(config, attention, |layer, max_window_layers| layer.is_multiple_of(2) && layer < max_window_layers)?;
    task::decoder(config, sparse(config, stack, with_shared_expert)?)
}

pub(super) fn with_shared_expert(config: Reader, width: u64, experts: Experts) -> Result<Mlp, ModelError> {
    let shared_width = config.size("shared_expert_intermediate_size", or_zero(WIDTH))?;
    let names = ["mlp.shared_expert.gate_proj", "mlp.shared_expert.up_proj", "mlp.shared_expert.down_proj"];
    let experts = Experts { shared_width, shared_gate: true, ..experts };
    Ok(parts::sparse_and_shared_mlp(width, config.activation("hidden_act")?, names, experts))
}

fn describe_qwen3_moe(config: Reader) -> Described {
    let stack = stack(config, qwen3_attention(config)?, |_, _| true)?;
    let mlp =
        |config: Reader, width, experts| Ok(parts::sparse_mlp(width, config.activation("hidden_act")?, false, experts));
    task::decoder(config, sparse(config, stack, mlp)?)
}

/// Dense blocks. Each class has its own reading of `max_window_layers`, which `slides` gives.
fn stack(config: Reader, attention: Attention, slides: fn(u64, u64) -> bool) -> Result<Stack, ModelError> {
    let mut stack = llama::stack(config, llama::block(config, attention, llama::mlp(config, false)?)?)?;
    if config.flag("use_sliding_window")? {
        let max_window_layers = config.size("max_window_layers", or_zero(LAYERS))?;
        config.slide(&mut stack, |layer| slides(layer, max_window_layers))?;
    }
    Ok(stack)
}

/// Puts experts in the place of the MLP, in the blocks that have them.
pub(super) fn sparse(
    config: Reader,
    mut stack: Stack,
    mlp: fn(Reader, u64, Experts) -> Result<Mlp, ModelError>,
) -> Result<Stack, ModelError> {
    if config.get("num_experts").is_some_and(|count| count == 0) {
        return Ok(stack);
    }
    let experts = config.experts("num_experts", "num_experts_per_tok")?;
    let mlp = mlp(config, config.size("moe_intermediate_size", WIDTH)?, experts)?;
    let step = config.size("decoder_sparse_step", LAYERS)?;
    let dense_layers = config.layers_in("mlp_only_layers")?.unwrap_or_default();
    for (layer, block) in (0u64..).zip(&mut stack.blocks) {
        if (layer + 1).is_multiple_of(step) && !dense_layers.contains(&layer) {
            block.mlp = Some(mlp);
        }
    }
    Ok(stack)
}
