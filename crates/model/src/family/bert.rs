//! BERT and its relatives: post-norm encoders with learned positions.

use serde_json::{Value, json};

use super::inputs::usable_positions;
use super::{Described, Family, Reader, overlay, parts, task};
use crate::ModelError;
use crate::architecture::{Attention, Block, Layout, Mlp, Output, Positions, Source, Stack};
use crate::error::excerpt;
use crate::fields::{LAYERS, POSITIONS, VOCABULARY, WIDTH, or_zero};

pub(super) const BERT: Family = Family::new("bert", defaults, describe_bert);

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
    ..Family::new("distilbert", distilbert_defaults, describe_distilbert)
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

fn describe_bert(config: Reader) -> Described {
    let (hidden, heads) = config.hidden_and_heads("hidden_size", "num_attention_heads")?;
    let output_dropout = config.rate("hidden_dropout_prob")?;
    let projection = parts::separate(["attention.self.query", "attention.self.key", "attention.self.value"], true);
    let attention = Attention {
        dropout: config.rate("attention_probs_dropout_prob")?,
        output_dropout,
        ..parts::attention(heads, hidden / heads, projection, parts::linear("attention.output.dense", true))
    };
    let (width, activation) = (config.size("intermediate_size", WIDTH)?, config.activation("hidden_act")?);
    let mlp = Mlp { output_dropout, ..parts::mlp(width, activation, ["intermediate.dense", "output.dense"], true) };
    let block = parts::block(parts::layer_norm(config.positive("layer_norm_eps")?), attention, mlp);
    let vocabulary = config.size("vocab_size", VOCABULARY)?;
    let token_types = config.size("type_vocab_size", or_zero(VOCABULARY))?;
    let stack = Stack {
        source: Source::Tokens { vocabulary, width: hidden, token_types },
        causal: config.flag("is_decoder")?,
        ..encoder(config, hidden, block, "num_hidden_layers")?
    };
    if let Some(kind) = config.get("position_embedding_type").filter(|kind| *kind != "absolute") {
        config.assume(format!("absolute positions were assumed in place of {}", excerpt(&kind.to_string())));
    }
    let cross_attention = if config.flag("add_cross_attention")? { parts::idle_cross_attention(&stack) } else { 0 };
    let mut model = task::encoder(config, stack, true)?;
    // The head keeps a second bias, which only tying makes one with its last layer's.
    let spare_bias = if matches!(model.output, Output::MaskedLm { tied: false, .. }) { vocabulary } else { 0 };
    model.idle_parameters = cross_attention + spare_bias;
    Ok(model)
}

fn describe_distilbert(config: Reader) -> Described {
    let (hidden, heads) = config.hidden_and_heads("dim", "n_heads")?;
    let projection = parts::separate(["attention.q_lin", "attention.k_lin", "attention.v_lin"], true);
    let attention = Attention {
        dropout: config.rate("attention_dropout")?,
        ..parts::attention(heads, hidden / heads, projection, parts::linear("attention.out_lin", true))
    };
    let (width, activation) = (config.size("hidden_dim", WIDTH)?, config.activation("activation")?);
    let mlp = Mlp {
        output_dropout: config.rate("dropout")?,
        ..parts::mlp(width, activation, ["ffn.lin1", "ffn.lin2"], true)
    };
    let block = parts::block(parts::layer_norm(1e-12), attention, mlp);
    task::encoder(config, encoder(config, hidden, block, "n_layers")?, false)
}

fn encoder(config: Reader, hidden: u64, block: Block, layers: &str) -> Result<Stack, ModelError> {
    let rows = config.size("max_position_embeddings", POSITIONS)?;
    let source = parts::tokens(config.size("vocab_size", VOCABULARY)?, hidden);
    let block = Block { layout: Layout::PostNorm, ..block };
    Ok(Stack {
        max_positions: Some(usable_positions(*config, rows)?),
        embedding_norm: Some(block.norm),
        embedding_dropout: block.mlp.map_or(0.0, |mlp| mlp.output_dropout),
        ..parts::encoder(source, hidden, Positions::Learned { rows }, block, config.size(layers, LAYERS)?)
    })
}
