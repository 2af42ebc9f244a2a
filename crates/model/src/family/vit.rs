//! Vision transformers: ViT, and the SigLIP tower of multimodal models.

use serde_json::{Value, json};

use super::{Described, Family, Reader, overlay, parts, task};
use crate::ModelError;
use crate::architecture::{Attention, Body, Mlp, Output, Positions, Source, Stack};
use crate::fields::{CHANNELS, LAYERS, PIXELS, WIDTH};

pub(super) const VIT: Family = Family::new("vit", defaults, describe);
pub(super) const SIGLIP: Family = Family::new("siglip_vision_model", siglip_defaults, describe_siglip);

fn defaults() -> Value {
    json!({
        "hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12, "intermediate_size": 3072,
        "hidden_act": "gelu", "layer_norm_eps": 1e-12, "image_size": 224, "patch_size": 16, "num_channels": 3,
        "qkv_bias": true,
    })
}

fn siglip_defaults() -> Value {
    overlay(defaults(), json!({"hidden_act": "gelu_pytorch_tanh", "layer_norm_eps": 1e-6, "vision_use_head": true}))
}

fn describe(config: Reader) -> Described {
    task::vision(config, Body::Single(stack(config)?), true)
}

/// As a ViT, which has a class token more, and with a whole block for the pooling head. Both take more than SigLIP does.
fn describe_siglip(config: Reader) -> Described {
    Ok(parts::whole(Body::Single(siglip_stack(config)?), Output::Hidden { pooler: false }))
}

fn siglip_stack(config: Reader) -> Result<Stack, ModelError> {
    let mut stack = stack(config)?;
    if config.flag("vision_use_head")? {
        stack.blocks.extend_from_within(..1);
    }
    Ok(stack)
}

pub(super) fn siglip_parameters(config: Reader) -> Result<u64, ModelError> {
    let stack = siglip_stack(config)?;
    // It has no class token, and so no position for one. Its pooling head has one norm less than a block, and a query.
    let absent = stack.hidden * if config.flag("vision_use_head")? { 3 } else { 2 };
    Ok(parts::parameters_of(stack) - absent)
}

fn stack(config: Reader) -> Result<Stack, ModelError> {
    let (heads, head_dim) = config.heads_and_width("hidden_size", "num_attention_heads")?;
    let output_dropout = config.rate("hidden_dropout_prob")?;
    let projection =
        parts::separate(["attention.q_proj", "attention.k_proj", "attention.v_proj"], config.flag("qkv_bias")?);
    let attention = Attention {
        dropout: config.rate("attention_probs_dropout_prob")?,
        output_dropout,
        softmax_in_fp32: true,
        ..parts::attention(heads, head_dim, projection, parts::linear("attention.o_proj", true))
    };
    let (width, activation) = (config.size("intermediate_size", WIDTH)?, config.activation("hidden_act")?);
    let mlp = Mlp { output_dropout, ..parts::mlp(width, activation, ["mlp.fc1", "mlp.fc2"], true) };
    let block = parts::block(parts::layer_norm(config.positive("layer_norm_eps")?), attention, mlp);
    let (source, rows) = patches(config)?;
    let (hidden, layers) = (config.size("hidden_size", WIDTH)?, config.size("num_hidden_layers", LAYERS)?);
    Ok(Stack {
        max_positions: Some(rows),
        embedding_dropout: output_dropout,
        ..parts::encoder(source, hidden, Positions::Learned { rows }, block, layers)
    })
}

/// The patches, and how many positions they and the class token take.
pub(super) fn patches(config: Reader) -> Result<(Source, u64), ModelError> {
    let image = side(config, "image_size", *PIXELS.end())?;
    let patch = side(config, "patch_size", image)?;
    let channels = config.optional_size("num_channels", CHANNELS)?.unwrap_or(3);
    Ok((Source::Patches { channels, image, patch }, (image / patch).pow(2) + 1))
}

fn side(config: Reader, field: &str, longest: u64) -> Result<u64, ModelError> {
    if !config.get(field).is_some_and(Value::is_array) {
        return config.size(field, 1..=longest);
    }
    let [height, width] = config.sizes(field, 1..=longest)?[..] else {
        return Err(config.invalid(field, "must be one number, or a height and a width".into()));
    };
    if height != width {
        config.assume(format!("`{field}` was taken as a square of the same area"));
    }
    Ok((height * width).isqrt())
}
