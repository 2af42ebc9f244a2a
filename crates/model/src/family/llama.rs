//! Llama and its closest relatives: decoders with rotary positions, RMS norms and a gated MLP.

use serde_json::{Value, json};

use super::{Described, Family, Reader, overlay, parts, task};
use crate::ModelError;
use crate::architecture::{Attention, Block, Gate, Mlp, Norm, NormKind, Positions, Projection, Stack};
use crate::fields::{LAYERS, POSITIONS, VOCABULARY, WIDTH};

pub(super) const ONE_KV_HEAD_PER_QUERY: (&str, &str) = ("num_key_value_heads", "num_attention_heads");

pub(super) const LLAMA: Family = relative("llama", defaults, describe_llama);
pub(super) const MISTRAL: Family = relative("mistral", mistral_defaults, describe_mistral);
pub(super) const PHI3: Family = relative("phi3", phi3_defaults, describe_phi3);

pub(super) const fn relative(
    model_type: &'static str,
    defaults: fn() -> Value,
    describe: fn(Reader) -> Described,
) -> Family {
    Family { fallbacks: &[ONE_KV_HEAD_PER_QUERY], ..Family::new(model_type, defaults, describe) }
}

pub(super) fn defaults() -> Value {
    json!({
        "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008,
        "num_hidden_layers": 32, "num_attention_heads": 32, "hidden_act": "silu",
        "max_position_embeddings": 2048, "rms_norm_eps": 1e-6, "rope_theta": 10000.0,
        "tie_word_embeddings": false,
    })
}

pub(super) fn mistral_defaults() -> Value {
    let changes = json!({
        "intermediate_size": 14336, "num_key_value_heads": 8,
        "max_position_embeddings": 131_072, "sliding_window": 4096,
    });
    overlay(defaults(), changes)
}

fn phi3_defaults() -> Value {
    let changes = json!({
        "vocab_size": 32064, "hidden_size": 3072, "intermediate_size": 8192,
        "max_position_embeddings": 4096, "rms_norm_eps": 1e-5,
    });
    overlay(defaults(), changes)
}

fn describe_llama(config: Reader) -> Described {
    task::decoder(config, own_stack(config)?)
}

pub(super) fn own_stack(config: Reader) -> Result<Stack, ModelError> {
    let bias = config.flag("attention_bias")?;
    let block = block(config, attention(config, bias, bias)?, mlp(config, config.flag("mlp_bias")?)?)?;
    stack(config, block)
}

fn describe_mistral(config: Reader) -> Described {
    let mut stack = stack(config, block(config, attention(config, false, false)?, mlp(config, false)?)?)?;
    config.slide(&mut stack, |_| true)?;
    task::decoder(config, stack)
}

fn describe_phi3(config: Reader) -> Described {
    let (attention, mlp) = (attention(config, false, false)?, mlp(config, false)?);
    let output_dropout = config.rate("resid_pdrop")?;
    let attention = Attention {
        projection: Projection::Fused(parts::linear("self_attn.qkv_proj", false)),
        output_dropout,
        ..partly_rotated(config, attention)?
    };
    let mlp = Mlp { gate: Gate::Fused, up: parts::linear("mlp.gate_up_proj", false), output_dropout, ..mlp };
    let mut stack = stack(config, block(config, attention, mlp)?)?;
    config.slide(&mut stack, |_| true)?;
    task::decoder(config, stack)
}

pub(super) fn attention(config: Reader, qkv_bias: bool, output_bias: bool) -> Result<Attention, ModelError> {
    let (heads, head_dim) = config.heads_and_width("hidden_size", "num_attention_heads")?;
    if !head_dim.is_multiple_of(2) {
        let field = config.first_present(&["head_dim"]).unwrap_or("num_attention_heads");
        return Err(
            config.invalid(field, format!("makes each head {head_dim} wide, but rotary positions need an even width"))
        );
    }
    let kv_heads = config.heads_dividing("num_key_value_heads", "num_attention_heads", heads)?;
    Ok(Attention {
        dropout: config.rate("attention_dropout")?,
        ..parts::llama_attention(heads, kv_heads, head_dim, qkv_bias, output_bias)
    })
}

pub(super) fn partly_rotated(config: Reader, attention: Attention) -> Result<Attention, ModelError> {
    Ok(Attention {
        rotary: config.rotated("partial_rotary_factor", attention.head_dim)?,
        rotary_is_joined: true,
        ..attention
    })
}

pub(super) fn mlp(config: Reader, bias: bool) -> Result<Mlp, ModelError> {
    Ok(parts::gated_mlp(config.size("intermediate_size", WIDTH)?, config.activation("hidden_act")?, bias))
}

pub(super) fn block(config: Reader, attention: Attention, mlp: Mlp) -> Result<Block, ModelError> {
    Ok(parts::block(Norm { kind: NormKind::Rms, eps: config.positive("rms_norm_eps")? }, attention, mlp))
}

/// A decoder with rotary positions, under the usual names.
pub(super) fn stack(config: Reader, block: Block) -> Result<Stack, ModelError> {
    let hidden = config.size("hidden_size", WIDTH)?;
    let source = parts::tokens(config.size("vocab_size", VOCABULARY)?, hidden);
    let positions = Positions::Rotary { theta: config.positive("rope_theta")? };
    Ok(Stack {
        max_positions: Some(config.size("max_position_embeddings", POSITIONS)?),
        ..parts::decoder(source, hidden, positions, block, config.size("num_hidden_layers", LAYERS)?)
    })
}
