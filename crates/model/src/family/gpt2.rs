//! GPT-2: a pre-norm decoder with learned positions.

use serde_json::{Value, json};

use super::{Family, activation, refuse_cross_attention, task};
use crate::fields::{Fields, LAYERS, POSITIONS, VOCABULARY, WIDTH};
use crate::{Blueprint, ModelError, Norm, Positions};

pub(super) const GPT2: Family = Family {
    aliases: &[
        ("hidden_size", "n_embd"),
        ("max_position_embeddings", "n_positions"),
        ("num_attention_heads", "n_head"),
        ("num_hidden_layers", "n_layer"),
    ],
    describe: Some(describe),
    ..Family::new("gpt2", defaults)
};

fn defaults() -> Value {
    json!({
        "vocab_size": 50257, "n_positions": 1024, "n_embd": 768, "n_layer": 12, "n_head": 12,
        "activation_function": "gelu_new", "layer_norm_epsilon": 1e-5,
        "embd_pdrop": 0.1, "attn_pdrop": 0.1, "resid_pdrop": 0.1, "tie_word_embeddings": true,
    })
}

fn describe(config: Fields) -> Result<Blueprint, ModelError> {
    let hidden = config.size("n_embd", WIDTH)?;
    let heads = config.heads_dividing("n_head", "n_embd", hidden)?;
    let rows = config.size("n_positions", POSITIONS)?;
    let blueprint = Blueprint {
        vocabulary: config.size("vocab_size", VOCABULARY)?,
        hidden,
        layers: config.size("n_layer", LAYERS)?,
        heads,
        kv_heads: heads,
        head_dim: hidden / heads,
        intermediate: config.optional_size("n_inner", WIDTH)?.unwrap_or(4 * hidden),
        max_positions: rows,
        positions: Positions::Learned { rows },
        token_types: 0,
        embedding_norm: false,
        norm: Norm::Layer,
        norm_eps: config.positive("layer_norm_epsilon")?,
        pre_norm: true,
        final_norm: true,
        causal: true,
        gated_mlp: false,
        qkv_bias: true,
        attention_output_bias: true,
        mlp_bias: true,
        embedding_dropout: config.rate("embd_pdrop")?,
        attention_dropout: config.rate("attn_pdrop")?,
        residual_dropout: config.rate("resid_pdrop")?,
        activation: activation(config, "activation_function")?,
        head: task::decoder_head(config)?,
    };
    refuse_cross_attention(config)?;
    Ok(blueprint)
}
