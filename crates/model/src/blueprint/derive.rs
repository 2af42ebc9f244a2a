//! Narrows an architecture to what the backends can build.

use super::{Activation, Blueprint, Head, Norm, Positions};
use crate::ModelError;
use crate::architecture::{self, Body, Gate, Layout, NormKind, Output, Projection, Source, Stack};
use crate::error::excerpt;
use crate::family;
use crate::fields::Fields;

/// The families whose blocks are all alike, and have nothing that a blueprint cannot express.
const TRAINABLE: [&str; 9] =
    ["gpt2", "bert", "roberta", "xlm-roberta", "camembert", "distilbert", "llama", "mistral", "qwen2"];

pub(crate) fn blueprint(fields: Fields) -> Result<Blueprint, ModelError> {
    let model_type = fields.text("model_type")?;
    let untrainable = || {
        fields.unsupported(format!(
            "a `{}` model cannot be built from its config; the trainable families are {}",
            excerpt(model_type),
            TRAINABLE.join(", ")
        ))
    };
    if !TRAINABLE.contains(&model_type) {
        return Err(untrainable());
    }
    let model = family::describe(fields)?;
    let Body::Single(stack) = &model.body else {
        return Err(untrainable());
    };
    let activation = activation(fields)?;
    refuse_options(fields)?;
    // Only the head is left to have been assumed.
    if model.approximation.is_some() {
        let example = if matches!(model.output, Output::MaskedLm { .. }) { "ForMaskedLM" } else { "ForCausalLM" };
        return Err(fields.unsupported(format!(
            "the head of `{}` cannot be built, though the same config can with a class that ends in \
             `{example}` or `ForSequenceClassification` under `architectures`",
            excerpt(family::class(fields)?.unwrap_or_default())
        )));
    }
    head(model.output).and_then(|head| narrow(stack, activation, head)).ok_or_else(untrainable)
}

fn narrow(stack: &Stack, activation: Activation, head: Head) -> Option<Blueprint> {
    let Source::Tokens { vocabulary, token_types, .. } = stack.source else {
        return None;
    };
    let block = stack.blocks.first()?;
    let (attention, mlp) = (*block.attention()?, block.mlp?);
    let (Projection::Separate { query: qkv, .. } | Projection::Fused(qkv)) = attention.projection else {
        return None;
    };
    Some(Blueprint {
        vocabulary: vocabulary as usize,
        hidden: stack.hidden as usize,
        layers: stack.blocks.len(),
        heads: attention.heads as usize,
        kv_heads: attention.kv_heads as usize,
        head_dim: attention.head_dim as usize,
        intermediate: mlp.width as usize,
        max_positions: stack.max_positions? as usize,
        positions: match stack.positions {
            architecture::Positions::Learned { rows } => Positions::Learned { rows: rows as usize },
            architecture::Positions::Rotary { theta } => Positions::Rotary { theta },
            _ => return None,
        },
        token_types: token_types as usize,
        embedding_norm: stack.embedding_norm.is_some(),
        norm: if block.norm.kind == NormKind::Layer { Norm::Layer } else { Norm::Rms },
        norm_eps: block.norm.eps,
        pre_norm: block.layout == Layout::PreNorm,
        final_norm: stack.final_norm.is_some(),
        causal: stack.causal,
        gated_mlp: mlp.gate != Gate::None,
        activation,
        qkv_bias: qkv.bias,
        attention_output_bias: attention.output.bias,
        mlp_bias: mlp.up.bias,
        embedding_dropout: stack.embedding_dropout,
        attention_dropout: attention.dropout,
        residual_dropout: mlp.output_dropout,
        head,
    })
}

fn head(output: Output) -> Option<Head> {
    Some(match output {
        Output::LanguageModel { tied, .. } => Head::CausalLm { tied },
        Output::MaskedLm { tied, .. } => Head::MaskedLm { tied },
        Output::Classifier { labels, .. } => Head::Classifier { labels: labels as usize },
        Output::TokenClassifier { labels, bias } => Head::TokenClassifier { labels: labels as usize, bias },
        Output::Hidden { pooler: true } => Head::Pooler,
        Output::Hidden { pooler: false } => Head::Bare,
        Output::DeepClassifier { .. } => return None,
    })
}

/// Goes by the name, because the architecture has a stand-in for an unknown activation.
fn activation(config: Fields) -> Result<Activation, ModelError> {
    use architecture::Activation::{Gelu, GeluTanh, GeluWrittenOut, Relu, Silu};
    let field = match config.text("model_type")? {
        "gpt2" => "activation_function",
        "distilbert" => "activation",
        _ => "hidden_act",
    };
    let name = config.text(field)?;
    match family::activation_named(name) {
        Some(Gelu) => Ok(Activation::Gelu),
        Some(GeluWrittenOut) if name == "gelu_python" => Ok(Activation::Gelu),
        Some(GeluTanh | GeluWrittenOut) => Ok(Activation::GeluTanh),
        Some(Relu) => Ok(Activation::Relu),
        Some(Silu) => Ok(Activation::Silu),
        _ => {
            Err(config
                .unsupported(format!("`{field}` is `{}`, and only GELU, ReLU and SiLU can be built", excerpt(name))))
        }
    }
}

fn refuse_options(config: Fields) -> Result<(), ModelError> {
    if config.flag("add_cross_attention")? {
        return Err(config.unsupported("`add_cross_attention` is set, and cross-attention cannot be built".into()));
    }
    match config.get("position_embedding_type") {
        Some(kind) if kind != "absolute" && config.get("rope_theta").is_none() => Err(config.unsupported(format!(
            "`position_embedding_type` is {}, and only absolute positions can be built",
            excerpt(&kind.to_string())
        ))),
        _ => Ok(()),
    }
}
