//! GPT-2: a pre-norm decoder with learned positions.

use serde_json::{Value, json};

use super::{Described, Family, Reader, parts, task};
use crate::architecture::{Architecture, Attention, Mlp, Positions, Projection, Stack};
use crate::fields::{LAYERS, POSITIONS, VOCABULARY, WIDTH};

pub(super) const GPT2: Family = Family {
    aliases: &[
        ("hidden_size", "n_embd"),
        ("max_position_embeddings", "n_positions"),
        ("num_attention_heads", "n_head"),
        ("num_hidden_layers", "n_layer"),
    ],
    ..Family::new("gpt2", defaults, describe)
};

fn defaults() -> Value {
    json!({
        "vocab_size": 50257, "n_positions": 1024, "n_embd": 768, "n_layer": 12, "n_head": 12,
        "activation_function": "gelu_new", "layer_norm_epsilon": 1e-5,
        "embd_pdrop": 0.1, "attn_pdrop": 0.1, "resid_pdrop": 0.1, "tie_word_embeddings": true,
    })
}

fn describe(config: Reader) -> Described {
    let (hidden, heads) = config.hidden_and_heads("n_embd", "n_head")?;
    let rows = config.size("n_positions", POSITIONS)?;
    let output_dropout = config.rate("resid_pdrop")?;
    let projection = Projection::Fused(parts::linear("attn.c_attn", true));
    let attention = Attention {
        dropout: config.rate("attn_pdrop")?,
        output_dropout,
        softmax_in_fp32: config.flag("reorder_and_upcast_attn")?,
        ..parts::attention(heads, hidden / heads, projection, parts::linear("attn.c_proj", true))
    };
    let width = config.optional_size("n_inner", WIDTH)?.unwrap_or(4 * hidden);
    let activation = config.activation("activation_function")?;
    let mlp = Mlp { output_dropout, ..parts::mlp(width, activation, ["mlp.c_fc", "mlp.c_proj"], true) };
    let block = parts::block(parts::layer_norm(config.positive("layer_norm_epsilon")?), attention, mlp);
    let source = parts::tokens(config.size("vocab_size", VOCABULARY)?, hidden);
    let stack = Stack {
        max_positions: Some(rows),
        embedding_dropout: config.rate("embd_pdrop")?,
        ..parts::decoder(source, hidden, Positions::Learned { rows }, block, config.size("n_layer", LAYERS)?)
    };
    let idle_parameters = if config.flag("add_cross_attention")? { parts::idle_cross_attention(&stack) } else { 0 };
    Ok(Architecture { idle_parameters, ..task::decoder(config, stack)? })
}
