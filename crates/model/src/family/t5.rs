//! T5, T5 v1.1, Flan-T5 and mT5: encoder-decoders with relative positions and no biases.

use serde_json::{Value, json};

use super::{Described, Family, Reader, overlay, parts, task};
use crate::ModelError;
use crate::architecture::{Activation, Attention, Block, Gate, Mlp, Norm, NormKind, Positions, Stack};
use crate::fields::{HEAD_DIM, HEADS, LAYERS, POSITIONS, VOCABULARY, WIDTH};

pub(super) const T5: Family = Family {
    aliases: &[
        ("hidden_size", "d_model"),
        ("num_attention_heads", "num_heads"),
        ("num_hidden_layers", "num_layers"),
        ("head_dim", "d_kv"),
    ],
    fallbacks: &[("num_decoder_layers", "num_layers")],
    ..Family::new("t5", defaults, describe_t5)
};

/// mT5's checkpoints have a head of their own, which version 5 loads though it writes that it is tied.
pub(super) const MT5: Family =
    Family { model_type: "mt5", defaults: mt5_defaults, describe: |config| describe(config, false), ..T5 };

fn defaults() -> Value {
    json!({
        "vocab_size": 32128, "d_model": 512, "d_kv": 64, "d_ff": 2048, "num_layers": 6, "num_heads": 8,
        "relative_attention_num_buckets": 32, "dropout_rate": 0.1, "layer_norm_epsilon": 1e-6,
        "feed_forward_proj": "relu",
    })
}

fn mt5_defaults() -> Value {
    let changes = json!({"vocab_size": 250_112, "d_ff": 1024, "num_layers": 8, "num_heads": 6, "feed_forward_proj": "gated-gelu"});
    overlay(defaults(), changes)
}

/// Version 5 writes every head as tied, and marks one that is not by leaving its input unscaled.
fn describe_t5(config: Reader) -> Described {
    let holds = |field| config.get(field).map_or(Ok(true), |_| config.flag(field));
    describe(config, holds("tie_word_embeddings")? && holds("scale_decoder_outputs")?)
}

fn describe(config: Reader, tied: bool) -> Described {
    let (hidden, dropout) = (config.size("d_model", WIDTH)?, config.rate("dropout_rate")?);
    let (heads, head_dim) = (config.size("num_heads", HEADS)?, config.size("d_kv", HEAD_DIM)?);
    let attention = |names, output| Attention {
        dropout,
        output_dropout: dropout,
        ..parts::attention(heads, head_dim, parts::separate(names, false), parts::linear(output, false))
    };
    let own = attention(["SelfAttention.q", "SelfAttention.k", "SelfAttention.v"], "SelfAttention.o");
    let cross = attention(["EncDecAttention.q", "EncDecAttention.k", "EncDecAttention.v"], "EncDecAttention.o");
    let norm = Norm { kind: NormKind::RmsVarianceInFp32, eps: config.positive("layer_norm_epsilon")? };
    let block = parts::block(norm, own, Mlp { inner_dropout: dropout, output_dropout: dropout, ..mlp(config)? });
    let source = parts::tokens(config.size("vocab_size", VOCABULARY)?, hidden);
    let positions = Positions::RelativeBias { buckets: config.size("relative_attention_num_buckets", WIDTH)? };
    let encoder = Stack {
        max_positions: config.optional_size("n_positions", POSITIONS)?,
        embedding_dropout: dropout,
        final_dropout: dropout,
        ..parts::encoder(source, hidden, positions, block, config.size("num_layers", LAYERS)?)
    };
    let blocks =
        vec![Block { cross_attention: Some(cross), ..block }; config.size("num_decoder_layers", LAYERS)? as usize];
    let decoder = Stack { blocks, causal: true, ..encoder.clone() };
    task::encoder_decoder(config, encoder, decoder, parts::language_model(tied))
}

fn mlp(config: Reader) -> Result<Mlp, ModelError> {
    let (width, kind) = (config.size("d_ff", WIDTH)?, config.text("feed_forward_proj")?);
    let gated = kind.strip_prefix("gated-");
    let activation = match (config.get("dense_act_fn"), gated) {
        (Some(_), _) => config.activation("dense_act_fn")?,
        (None, Some("gelu")) => Activation::GeluWrittenOut,
        (None, _) => config.activation_or_silu(gated.unwrap_or(kind)),
    };
    let (gate, up) = match gated {
        Some(_) => (Gate::Separate(parts::linear("DenseReluDense.wi_0", false)), "DenseReluDense.wi_1"),
        None => (Gate::None, "DenseReluDense.wi"),
    };
    Ok(Mlp { gate, ..parts::mlp(width, activation, [up, "DenseReluDense.wo"], false) })
}
