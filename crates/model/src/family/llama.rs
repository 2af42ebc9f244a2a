//! Llama and its relatives: decoders with rotary positions, RMS norms and a gated MLP.

use serde_json::{Value, json};

use super::{Family, activation, overlay, task};
use crate::fields::{Fields, HEAD_DIM, HEADS, LAYERS, POSITIONS, VOCABULARY, WIDTH};
use crate::{Blueprint, ModelError, Norm, Positions};

const ONE_KV_HEAD_PER_QUERY: (&str, &str) = ("num_key_value_heads", "num_attention_heads");

pub(super) const LLAMA: Family =
    Family { fallbacks: &[ONE_KV_HEAD_PER_QUERY], describe: Some(describe_llama), ..Family::new("llama", defaults) };

pub(super) const MISTRAL: Family =
    Family { fallbacks: &[ONE_KV_HEAD_PER_QUERY], describe: Some(decoder), ..Family::new("mistral", mistral_defaults) };

pub(super) const QWEN2: Family = Family {
    // Version 5 writes an unused window as null, where version 4 readers expect a number.
    fallbacks: &[ONE_KV_HEAD_PER_QUERY, ("sliding_window", "max_position_embeddings")],
    describe: Some(describe_qwen2),
    ..Family::new("qwen2", qwen2_defaults)
};

fn defaults() -> Value {
    json!({
        "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008,
        "num_hidden_layers": 32, "num_attention_heads": 32, "hidden_act": "silu",
        "max_position_embeddings": 2048, "rms_norm_eps": 1e-6, "rope_theta": 10000.0,
        "tie_word_embeddings": false,
    })
}

fn mistral_defaults() -> Value {
    let changes = json!({
        "intermediate_size": 14336, "num_key_value_heads": 8,
        "max_position_embeddings": 131_072, "sliding_window": 4096,
    });
    overlay(defaults(), changes)
}

fn qwen2_defaults() -> Value {
    let changes = json!({
        "vocab_size": 151_936, "intermediate_size": 22016, "num_key_value_heads": 32,
        "max_position_embeddings": 32768, "use_sliding_window": false, "sliding_window": 4096,
        "max_window_layers": 28,
    });
    overlay(defaults(), changes)
}

fn describe_llama(config: Fields) -> Result<Blueprint, ModelError> {
    let attention_bias = config.flag("attention_bias")?;
    Ok(Blueprint {
        qkv_bias: attention_bias,
        attention_output_bias: attention_bias,
        mlp_bias: config.flag("mlp_bias")?,
        ..decoder(config)?
    })
}

fn describe_qwen2(config: Fields) -> Result<Blueprint, ModelError> {
    Ok(Blueprint { qkv_bias: true, ..decoder(config)? })
}

/// The shared layout, without biases.
fn decoder(config: Fields) -> Result<Blueprint, ModelError> {
    let hidden = config.size("hidden_size", WIDTH)?;
    let heads = config.size("num_attention_heads", HEADS)?;
    Ok(Blueprint {
        vocabulary: config.size("vocab_size", VOCABULARY)?,
        hidden,
        layers: config.size("num_hidden_layers", LAYERS)?,
        heads,
        head_dim: head_dim(config, hidden)?,
        kv_heads: config.heads_dividing("num_key_value_heads", "num_attention_heads", heads)?,
        intermediate: config.size("intermediate_size", WIDTH)?,
        max_positions: config.size("max_position_embeddings", POSITIONS)?,
        positions: Positions::Rotary { theta: config.positive("rope_theta")? },
        token_types: 0,
        embedding_norm: false,
        norm: Norm::Rms,
        norm_eps: config.positive("rms_norm_eps")?,
        pre_norm: true,
        final_norm: true,
        causal: true,
        gated_mlp: true,
        qkv_bias: false,
        attention_output_bias: false,
        mlp_bias: false,
        embedding_dropout: 0.0,
        attention_dropout: config.rate("attention_dropout")?,
        residual_dropout: 0.0,
        activation: activation(config, "hidden_act")?,
        head: task::decoder_head(config)?,
    })
}

fn head_dim(config: Fields, hidden: usize) -> Result<usize, ModelError> {
    let (field, width) = match config.optional_size("head_dim", HEAD_DIM)? {
        Some(width) => ("head_dim", width),
        None => {
            let field = "num_attention_heads";
            (field, hidden / config.heads_dividing(field, "hidden_size", hidden)?)
        }
    };
    if width.is_multiple_of(2) {
        return Ok(width);
    }
    let problem = format!("makes each head {width} wide, but rotary positions need an even width");
    Err(config.invalid(field, problem))
}
