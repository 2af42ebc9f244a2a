//! DeepSeek-V2 and V3: latent attention, and experts after the first few blocks.

use serde_json::{Value, json};

use super::{Described, Family, Reader, llama, overlay, parts, task};
use crate::ModelError;
use crate::architecture::{Attention, Experts, Projection, Stack};
use crate::fields::{HEAD_DIM, HEADS, LAYERS, WIDTH, or_zero};

pub(super) const DEEPSEEK_V2: Family = Family {
    aliases: &[("num_experts", "n_routed_experts")],
    ..Family::new("deepseek_v2", v2_defaults, |config| describe(config, config.flag("mlp_bias")?))
};

pub(super) const DEEPSEEK_V3: Family = Family {
    aliases: &[("num_local_experts", "n_routed_experts")],
    ..Family::new("deepseek_v3", v3_defaults, |config| describe(config, false))
};

fn v2_defaults() -> Value {
    let changes = json!({
        "vocab_size": 102_400, "q_lora_rank": 1536, "kv_lora_rank": 512, "qk_nope_head_dim": 128,
        "qk_rope_head_dim": 64, "v_head_dim": 128, "first_k_dense_replace": 0, "n_routed_experts": 64,
        "n_shared_experts": 2, "moe_intermediate_size": 1407,
    });
    overlay(llama::defaults(), changes)
}

fn v3_defaults() -> Value {
    let changes = json!({
        "vocab_size": 129_280, "hidden_size": 7168, "intermediate_size": 18432, "num_hidden_layers": 61,
        "num_attention_heads": 128, "max_position_embeddings": 4096, "first_k_dense_replace": 3,
        "n_routed_experts": 256, "num_experts_per_tok": 8, "n_shared_experts": 1, "moe_intermediate_size": 2048,
    });
    overlay(v2_defaults(), changes)
}

fn describe(config: Reader, mlp_bias: bool) -> Described {
    let dense = llama::mlp(config, mlp_bias)?;
    let attention = latent_attention(config, config.size("num_attention_heads", HEADS)?)?;
    let mut stack = llama::stack(config, llama::block(config, attention, dense)?)?;
    add_experts(config, &mut stack)?;
    if mlp_bias && stack.blocks.iter().flat_map(|block| block.mlp).any(|mlp| mlp.experts.is_some()) {
        config.assume("the biases of the shared experts were left out".into());
    }
    task::decoder(config, stack)
}

/// Gives the blocks after the first few their routed and shared experts.
pub(super) fn add_experts(config: Reader, stack: &mut Stack) -> Result<(), ModelError> {
    let dense_layers = config.size("first_k_dense_replace", or_zero(LAYERS))?;
    for block in stack.blocks.iter_mut().skip(dense_layers as usize) {
        let width = config.size("moe_intermediate_size", WIDTH)?;
        let shared_width = width * config.optional_size("n_shared_experts", 0..=WIDTH.end() / width)?.unwrap_or(0);
        let experts = config.experts("n_routed_experts", "num_experts_per_tok")?;
        let names = ["mlp.shared_experts.gate_proj", "mlp.shared_experts.up_proj", "mlp.shared_experts.down_proj"];
        let experts = Experts { router_in_fp32: true, shared_width, ..experts };
        block.mlp = Some(parts::sparse_and_shared_mlp(width, config.activation("hidden_act")?, names, experts));
    }
    Ok(())
}

pub(super) fn latent_attention(config: Reader, heads: u64) -> Result<Attention, ModelError> {
    let bias = config.flag("attention_bias")?;
    let rotary = config.size("qk_rope_head_dim", HEAD_DIM)?;
    let head_dim = config.size("qk_nope_head_dim", or_zero(HEAD_DIM))? + rotary;
    let projection = Projection::Latent {
        query_rank: config.optional_size("q_lora_rank", WIDTH)?,
        kv_rank: config.size("kv_lora_rank", WIDTH)?,
        value_dim: config.size("v_head_dim", HEAD_DIM)?,
        bias,
    };
    let dropout = config.rate("attention_dropout")?;
    Ok(Attention { projection, rotary, dropout, ..parts::llama_attention(heads, heads, head_dim, false, bias) })
}
