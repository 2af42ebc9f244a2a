//! Falcon: one key head (7B), groups of them (40B), or ALiBi and blocks in series (RW).

use serde_json::{Value, json};

use super::{Described, Family, Reader, llama, parts, task};
use crate::ModelError;
use crate::architecture::{Attention, Block, Layout, Mlp, Positions, Projection};
use crate::fields::WIDTH;

pub(super) const FALCON: Family = Family {
    aliases: &[("n_embed", "hidden_size")],
    fallbacks: &[("num_kv_heads", "num_attention_heads")],
    ..Family::new("falcon", defaults, describe)
};

fn defaults() -> Value {
    json!({
        "vocab_size": 65024, "hidden_size": 4544, "num_hidden_layers": 32, "num_attention_heads": 71,
        "activation": "gelu", "max_position_embeddings": 2048, "layer_norm_epsilon": 1e-5, "rope_theta": 10000.0,
        "multi_query": true, "parallel_attn": true, "tie_word_embeddings": true,
    })
}

fn describe(config: Reader) -> Described {
    let (hidden, heads) = config.hidden_and_heads("hidden_size", "num_attention_heads")?;
    let (bias, alibi, layout) = (config.flag("bias")?, config.flag("alibi")?, layout(config)?);
    let dropout = config.rate("attention_dropout")?;
    let projection = Projection::Fused(parts::linear("self_attention.query_key_value", bias));
    let attention = Attention {
        kv_heads: kv_heads(config, heads)?,
        rotary: if alibi { 0 } else { hidden / heads },
        dropout,
        // Side by side, the two outputs are summed and then dropped out once.
        output_dropout: if layout == Layout::PreNorm { dropout } else { 0.0 },
        softmax_in_fp32: true,
        always_masked: true,
        ..parts::attention(heads, hidden / heads, projection, parts::linear("self_attention.dense", bias))
    };
    let width = config.optional_size("ffn_hidden_size", WIDTH)?.unwrap_or(4 * hidden);
    let mlp = Mlp {
        output_dropout: config.rate("hidden_dropout")?,
        ..parts::mlp(width, config.activation("activation")?, ["mlp.dense_h_to_4h", "mlp.dense_4h_to_h"], bias)
    };
    let norm = parts::layer_norm(config.positive("layer_norm_epsilon")?);
    let mut stack = llama::stack(config, Block { layout, ..parts::block(norm, attention, mlp) })?;
    if alibi {
        stack.positions = Positions::Alibi;
    }
    task::decoder(config, stack)
}

fn kv_heads(config: Reader, heads: u64) -> Result<u64, ModelError> {
    if config.flag("new_decoder_architecture")? {
        return config.heads_dividing("num_kv_heads", "num_attention_heads", heads);
    }
    Ok(if config.flag("multi_query")? { 1 } else { heads })
}

fn layout(config: Reader) -> Result<Layout, ModelError> {
    if !config.flag("parallel_attn")? {
        return Ok(Layout::PreNorm);
    }
    let usual = if config.flag("new_decoder_architecture")? { 2 } else { 1 };
    let norms = config.optional_size("num_ln_in_parallel_attn", 1..=2)?.unwrap_or(usual);
    Ok(Layout::Parallel { shared_norm: norms == 1 })
}
