//! ModernBERT: a pre-norm encoder with rotary positions, in which most layers see only their neighbours.

use serde_json::{Value, json};

use super::{Described, Family, Reader, parts, task};
use crate::architecture::{
    Attention, Body, Gate, Layout, Mlp, Norm, NormKind, Output, Positions, Projection, Rotation, Stack,
};
use crate::fields::{LAYERS, POSITIONS, VOCABULARY, WIDTH};

pub(super) const MODERNBERT: Family = Family::new("modernbert", defaults, describe);

fn defaults() -> Value {
    json!({
        "vocab_size": 50368, "hidden_size": 768, "intermediate_size": 1152, "num_hidden_layers": 22,
        "num_attention_heads": 12, "hidden_activation": "gelu", "max_position_embeddings": 8192, "norm_eps": 1e-5,
        "global_attn_every_n_layers": 3, "local_attention": 128, "decoder_bias": true, "tie_word_embeddings": true,
    })
}

fn describe(config: Reader) -> Described {
    let (hidden, heads) = config.hidden_and_heads("hidden_size", "num_attention_heads")?;
    let (bias, dropout) = (config.flag("attention_bias")?, config.rate("attention_dropout")?);
    let projection = Projection::Fused(parts::linear("attn.Wqkv", bias));
    let attention = Attention {
        rotary: hidden / heads,
        rotation: Rotation::OnFp32Copies,
        softmax_in_fp32: true,
        dropout,
        output_dropout: dropout,
        ..parts::attention(heads, hidden / heads, projection, parts::linear("attn.Wo", bias))
    };
    let (width, activation) = (config.size("intermediate_size", WIDTH)?, config.activation("hidden_activation")?);
    let mlp = Mlp {
        gate: Gate::Fused,
        inner_dropout: config.rate("mlp_dropout")?,
        ..parts::mlp(width, activation, ["mlp.Wi", "mlp.Wo"], config.flag("mlp_bias")?)
    };
    let kind = if config.flag("norm_bias")? { NormKind::Layer } else { NormKind::LayerWithoutBias };
    let block = parts::block(Norm { kind, eps: config.positive("norm_eps")? }, attention, mlp);
    let source = parts::tokens(config.size("vocab_size", VOCABULARY)?, hidden);
    let positions = Positions::Rotary { theta: config.positive("rope_theta").unwrap_or(160_000.0) };
    let mut stack = Stack {
        max_positions: Some(config.size("max_position_embeddings", POSITIONS)?),
        embedding_norm: Some(block.norm),
        embedding_dropout: config.rate("embedding_dropout")?,
        ..parts::encoder(source, hidden, positions, block, config.size("num_hidden_layers", LAYERS)?)
    };
    stack.blocks[0].layout = Layout::PreNormOfMlp;
    let (reach, period) =
        (config.size("local_attention", POSITIONS)? / 2, config.size("global_attn_every_n_layers", LAYERS)?);
    config.slide_by(&mut stack, Some(reach + 1), |layer| !layer.is_multiple_of(period))?;

    let dense_bias = config.flag("classifier_bias")?;
    let masked =
        Output::MaskedLm { tied: config.flag("tie_word_embeddings")?, dense_bias, bias: config.flag("decoder_bias")? };
    let classifier =
        |per_token| task::labels(config).map(|labels| Output::DeepClassifier { labels, per_token, dense_bias });
    let output = match task::task(config)? {
        None | Some("MaskedLM") => masked,
        Some("SequenceClassification") => classifier(false)?,
        Some("TokenClassification" | "QuestionAnswering") => classifier(true)?,
        Some("Model") => Output::Hidden { pooler: false },
        Some(_) => task::stand_in(config, "a masked language model's", masked)?,
    };
    Ok(parts::whole(Body::Single(stack), output))
}
