//! BERT and its relatives: post-norm encoders with learned positions.

use serde_json::{Value, json};

use super::{Family, activation, overlay, refuse_cross_attention, task};
use crate::error::excerpt;
use crate::fields::{Fields, LAYERS, POSITIONS, VOCABULARY, WIDTH};
use crate::signature::usable_positions;
use crate::{Blueprint, Head, ModelError, Norm, Positions};

pub(super) const BERT: Family = Family { describe: Some(describe_bert), ..Family::new("bert", defaults) };

pub(super) const XLM_ROBERTA: Family = Family {
    model_type: "xlm-roberta",
    defaults: || overlay(defaults(), json!({"pad_token_id": 1})),
    positions_follow_padding: true,
    ..BERT
};

pub(super) const CAMEMBERT: Family = Family { model_type: "camembert", ..XLM_ROBERTA };

pub(super) const ROBERTA: Family = Family {
    model_type: "roberta",
    defaults: || overlay(defaults(), json!({"vocab_size": 50265, "pad_token_id": 1})),
    ..XLM_ROBERTA
};

pub(super) const DISTILBERT: Family = Family {
    aliases: &[("hidden_size", "dim"), ("num_attention_heads", "n_heads"), ("num_hidden_layers", "n_layers")],
    describe: Some(describe_distilbert),
    ..Family::new("distilbert", distilbert_defaults)
};

fn defaults() -> Value {
    json!({
        "vocab_size": 30522, "hidden_size": 768, "num_hidden_layers": 12,
        "num_attention_heads": 12, "intermediate_size": 3072, "hidden_act": "gelu",
        "hidden_dropout_prob": 0.1, "attention_probs_dropout_prob": 0.1,
        "max_position_embeddings": 512, "position_embedding_type": "absolute",
        "type_vocab_size": 2, "initializer_range": 0.02, "layer_norm_eps": 1e-12,
        "pad_token_id": 0, "tie_word_embeddings": true,
    })
}

fn distilbert_defaults() -> Value {
    json!({
        "vocab_size": 30522, "dim": 768, "n_layers": 6, "n_heads": 12, "hidden_dim": 3072,
        "activation": "gelu", "dropout": 0.1, "attention_dropout": 0.1,
        "max_position_embeddings": 512, "initializer_range": 0.02, "pad_token_id": 0,
        "tie_word_embeddings": true,
    })
}

/// A class's names for the fields that all these encoders share.
struct Spelling {
    hidden: &'static str,
    layers: &'static str,
    heads: &'static str,
    intermediate: &'static str,
    activation: &'static str,
    dropout: &'static str,
    attention_dropout: &'static str,
}

fn describe_bert(config: Fields) -> Result<Blueprint, ModelError> {
    let spelling = Spelling {
        hidden: "hidden_size",
        layers: "num_hidden_layers",
        heads: "num_attention_heads",
        intermediate: "intermediate_size",
        activation: "hidden_act",
        dropout: "hidden_dropout_prob",
        attention_dropout: "attention_probs_dropout_prob",
    };
    let blueprint = Blueprint {
        token_types: config.size("type_vocab_size", 0..=*VOCABULARY.end())?,
        norm_eps: config.positive("layer_norm_eps")?,
        causal: config.flag("is_decoder")?,
        ..encoder(config, &spelling, Head::Pooler)?
    };
    refuse_cross_attention(config)?;
    match config.get("position_embedding_type") {
        Some(kind) if kind != "absolute" => Err(config.unsupported(format!(
            "`position_embedding_type` is {}, and only absolute positions can be built",
            excerpt(&kind.to_string())
        ))),
        _ => Ok(blueprint),
    }
}

fn describe_distilbert(config: Fields) -> Result<Blueprint, ModelError> {
    let spelling = Spelling {
        hidden: "dim",
        layers: "n_layers",
        heads: "n_heads",
        intermediate: "hidden_dim",
        activation: "activation",
        dropout: "dropout",
        attention_dropout: "attention_dropout",
    };
    encoder(config, &spelling, Head::Bare)
}

fn encoder(config: Fields, names: &Spelling, bare: Head) -> Result<Blueprint, ModelError> {
    let hidden = config.size(names.hidden, WIDTH)?;
    let heads = config.heads_dividing(names.heads, names.hidden, hidden)?;
    let rows = config.size("max_position_embeddings", POSITIONS)?;
    let dropout = config.rate(names.dropout)?;
    Ok(Blueprint {
        vocabulary: config.size("vocab_size", VOCABULARY)?,
        hidden,
        layers: config.size(names.layers, LAYERS)?,
        heads,
        kv_heads: heads,
        head_dim: hidden / heads,
        intermediate: config.size(names.intermediate, WIDTH)?,
        max_positions: usable_positions(config, rows)?,
        positions: Positions::Learned { rows },
        token_types: 0,
        embedding_norm: true,
        norm: Norm::Layer,
        norm_eps: 1e-12,
        pre_norm: false,
        final_norm: false,
        causal: false,
        gated_mlp: false,
        qkv_bias: true,
        attention_output_bias: true,
        mlp_bias: true,
        embedding_dropout: dropout,
        attention_dropout: config.rate(names.attention_dropout)?,
        residual_dropout: dropout,
        activation: activation(config, names.activation)?,
        head: task::encoder_head(config, bare)?,
    })
}
