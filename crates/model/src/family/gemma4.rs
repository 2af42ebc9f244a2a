//! Gemma 4's language model, whose layers differ in their heads and may share their keys.

use serde_json::{Value, json};

use super::{Described, Family, Reader, gemma, hybrid, llama, overlay, qwen, task};
use crate::ModelError;
use crate::architecture::{Attention, Block, Experts, Keys, Mlp, PerLayerInputs, Stack};
use crate::fields::{Fields, HEAD_DIM, HEADS, LAYERS, VOCABULARY, WIDTH, or_zero};

pub(super) const GEMMA4_TEXT: Family = Family::new("gemma4_text", defaults, describe);
const PERIOD: u64 = 6;
const USUAL_GLOBAL_HEAD_DIM: u64 = 512;

fn defaults() -> Value {
    let changes = json!({
        "vocab_size": 262_144, "num_hidden_layers": 30, "max_position_embeddings": 131_072, "sliding_window": 512,
        "vocab_size_per_layer_input": 262_144, "hidden_size_per_layer_input": 256,
    });
    overlay(gemma::later_defaults(), changes)
}

fn describe(config: Reader) -> Described {
    let mut stack = llama::stack(config, gemma::sandwich(config, qwen::qwen3_attention(config)?)?)?;
    config.slide(&mut stack, |layer| !(layer + 1).is_multiple_of(PERIOD))?;
    let layers = stack.blocks.len() as u64;
    let first_shared = layers - config.optional_size("num_kv_shared_layers", 0..=layers - 1)?.unwrap_or(0);
    for (layer, block) in (0..).zip(&mut stack.blocks) {
        let is_shared = layer >= first_shared;
        if let Some(attention) = block.attention_mut() {
            attention.window = attention.window.filter(|_| layer + 1 < layers);
            *attention = of_layer(config, *attention, layer, is_shared)?;
        }
        *block = Block { mlp: block.mlp.map(|dense| mlp(config, dense, is_shared)).transpose()?, ..*block };
    }
    let width = config.optional_size("hidden_size_per_layer_input", or_zero(WIDTH))?.filter(|&width| width > 0);
    let vocabulary = config.size("vocab_size_per_layer_input", or_zero(VOCABULARY))?;
    let stack = Stack {
        per_layer_inputs: width.map(|width| PerLayerInputs { vocabulary, width }),
        causal: config.get("use_bidirectional_attention").is_none_or(|tokens| tokens != "all"),
        ..stack
    };
    hybrid::for_inference(task::decoder_with(config, stack, gemma::logits(config)))
}

/// Newer files list the heads of each layer that differs, and older ones those of the layers that see everything.
fn of_layer(config: Reader, usual: Attention, layer: u64, is_shared: bool) -> Result<Attention, ModelError> {
    let is_global = usual.window.is_none();
    let keys_are_values = is_global && config.flag("attention_k_eq_v")?;
    let (head_dim, kv_heads) = match config.nested("per_layer_config") {
        Some(table) => listed_heads(table, layer)?,
        None if is_global => (
            config.optional_size("global_head_dim", HEAD_DIM)?.or(Some(USUAL_GLOBAL_HEAD_DIM)),
            config.optional_size("num_global_key_value_heads", HEADS)?.filter(|_| keys_are_values),
        ),
        None => (None, None),
    };
    let head_dim = head_dim.unwrap_or(usual.head_dim);
    let keys = match (is_shared, keys_are_values) {
        (true, _) => Keys::Reused,
        (_, true) => Keys::AlsoValues,
        _ => Keys::Own,
    };
    Ok(Attention {
        head_dim,
        rotary: head_dim,
        kv_heads: kv_heads.unwrap_or(usual.kv_heads).min(usual.heads),
        keys,
        ..usual
    })
}

fn listed_heads(table: Fields, layer: u64) -> Result<(Option<u64>, Option<u64>), ModelError> {
    // The keys are padded with zeros to the length of the largest.
    let digits = 1..=LAYERS.end().to_string().len();
    let Some(own) = digits.into_iter().find_map(|width| table.entry(&format!("{layer:0width$}"))) else {
        return Ok((None, None));
    };
    Ok((own.optional_size("head_dim", HEAD_DIM)?, own.optional_size("num_key_value_heads", HEADS)?))
}

fn mlp(config: Reader, dense: Mlp, is_shared: bool) -> Result<Mlp, ModelError> {
    let width = dense.width << u8::from(is_shared && config.flag("use_double_wide_mlp")?);
    if !config.flag("enable_moe_block")? {
        return Ok(Mlp { width, ..dense });
    }
    let experts =
        Experts { shared_width: width, has_own_norms: true, ..config.experts("num_experts", "top_k_experts")? };
    Ok(Mlp { width: config.size("moe_intermediate_size", WIDTH)?, experts: Some(experts), ..dense })
}
