//! Counts the parameters of the towers beside a language model, each with what projects its output to the text's width.

use std::num::Saturating;

use serde_json::{Value, json};

use super::{Family, Reader, overlay, parts, unknown};
use crate::ModelError;
use crate::architecture::{Activation, Attention, Block, Gate, Layout, Mlp, Norm, QkNorm};
use crate::fields::{CHANNELS, HEAD_DIM, HEADS, KERNEL, LAYERS, PIXELS, POSITIONS, WIDTH};
use crate::parameters::{self, Count, linear, norm, times};

/// Their defaults. One that stands alone is no more known than any other family.
pub(super) const TOWERS: &[Family] = &[
    tower("qwen3_5_vision", qwen3_defaults),
    tower("qwen3_5_moe_vision", qwen3_defaults),
    tower("qwen3_vl_vision", || overlay(qwen3_defaults(), json!({"deepstack_visual_indexes": [8, 16, 24]}))),
    tower("qwen2_5_vl_vision", || {
        json!({
            "depth": 32, "hidden_size": 3584, "intermediate_size": 3420, "in_channels": 3, "patch_size": 14,
            "temporal_patch_size": 2, "spatial_merge_size": 2, "out_hidden_size": 3584,
        })
    }),
    tower(
        "pixtral",
        || json!({"num_hidden_layers": 24, "hidden_size": 1024, "intermediate_size": 4096, "num_channels": 3, "patch_size": 16}),
    ),
    tower("llama4_vision_model", || {
        json!({
            "num_hidden_layers": 34, "hidden_size": 768, "intermediate_size": 5632, "num_channels": 3, "patch_size": 14,
            "image_size": 448, "projector_input_dim": 4096, "projector_output_dim": 4096, "vision_output_dim": 7680,
        })
    }),
    tower("gemma4_vision", || {
        json!({
            "num_hidden_layers": 16, "hidden_size": 768, "intermediate_size": 3072, "num_attention_heads": 12,
            "num_key_value_heads": 12, "head_dim": 64, "patch_size": 16, "position_embedding_size": 10240,
        })
    }),
    tower("gemma4_audio", || {
        json!({
            "num_hidden_layers": 12, "hidden_size": 1024, "num_attention_heads": 8, "conv_kernel_size": 5,
            "subsampling_conv_channels": [128, 32], "output_proj_dims": 1536,
        })
    }),
];

const fn tower(model_type: &'static str, defaults: fn() -> Value) -> Family {
    Family::new(model_type, defaults, unknown::describe)
}

fn qwen3_defaults() -> Value {
    json!({
        "depth": 27, "hidden_size": 1152, "intermediate_size": 4304, "in_channels": 3, "patch_size": 16,
        "temporal_patch_size": 2, "spatial_merge_size": 2, "out_hidden_size": 3584, "num_position_embeddings": 2304,
    })
}

/// What all towers have: patches that a linear layer embeds, and like blocks.
struct Tower<'a> {
    config: Reader<'a>,
    hidden: u64,
}

impl<'a> Tower<'a> {
    fn of(config: Reader<'a>) -> Result<Self, ModelError> {
        Ok(Self { config, hidden: config.size("hidden_size", WIDTH)? })
    }

    fn patches(&self, bias: bool) -> Result<Count, ModelError> {
        let channels = self.config.first_present(&["in_channels", "num_channels"]);
        let channels = channels.map_or(Ok(3), |field| self.config.size(field, CHANNELS))?;
        let frames = self.config.optional_size("temporal_patch_size", KERNEL)?.unwrap_or(1);
        Ok(linear(channels * frames * self.config.size("patch_size", PIXELS)?.pow(2), self.hidden, bias))
    }

    /// How the heads divide the width does not change the count.
    fn block(&self, norm: Norm, is_gated: bool, bias: bool) -> Result<Block, ModelError> {
        let mlp = parts::gated_mlp(self.config.size("intermediate_size", WIDTH)?, Activation::Gelu, bias);
        let mlp = if is_gated { mlp } else { Mlp { gate: Gate::None, ..mlp } };
        Ok(parts::block(norm, parts::llama_attention(1, 1, self.hidden, bias, bias), mlp))
    }

    fn blocks(&self, block: Block) -> Result<Count, ModelError> {
        Ok(parameters::block(&block, self.hidden) * self.depth()?)
    }

    fn depth(&self) -> Result<Count, ModelError> {
        let field = self.config.first_present(&["num_hidden_layers"]).unwrap_or("depth");
        self.config.size(field, LAYERS).map(Saturating)
    }

    /// Qwen's: the width of a square of patches side by side, and the two layers from that to the text's width.
    fn merger(&self) -> Result<(u64, Count), ModelError> {
        let merged = self.hidden * self.config.size("spatial_merge_size", KERNEL)?.pow(2);
        Ok((merged, linear(merged, merged, true) + linear(merged, self.config.size("out_hidden_size", WIDTH)?, true)))
    }
}

pub(super) fn qwen3(config: Reader) -> Result<Count, ModelError> {
    let (tower, kind) = (Tower::of(config)?, parts::TORCH_NORM);
    let (merged, merger) = tower.merger()?;
    // Qwen3.5's files keep the list, and its class does not read it.
    let deep = config
        .layers_in("deepstack_visual_indexes")?
        .filter(|_| config.get("model_type").is_some_and(|it| it == "qwen3_vl_vision"));
    Ok(tower.patches(true)?
        + times(config.size("num_position_embeddings", POSITIONS)?, tower.hidden)
        + tower.blocks(tower.block(kind, false, true)?)?
        + (norm(kind, tower.hidden) + merger)
        + (norm(kind, merged) + merger) * Saturating(deep.map_or(0, |layers| layers.len() as u64)))
}

pub(super) fn qwen2_5(config: Reader) -> Result<Count, ModelError> {
    let (tower, kind) = (Tower::of(config)?, parts::LLAMA_NORM);
    Ok(tower.patches(false)?
        + tower.blocks(tower.block(kind, true, true)?)?
        + norm(kind, tower.hidden)
        + tower.merger()?.1)
}

/// `config` is the whole model's, which has the projector's settings.
pub(super) fn pixtral(config: Reader, text: u64) -> Result<Count, ModelError> {
    let (tower, kind) = (Tower::of(config.part("vision_config")?)?, parts::LLAMA_NORM);
    let (hidden, bias) = (tower.hidden, config.flag("multimodal_projector_bias")?);
    let features = config.get("vision_feature_layer").and_then(Value::as_array).map_or(1, Vec::len) as u64;
    let merger = times(hidden * config.size("spatial_merge_size", KERNEL)?.pow(2), hidden);
    let projector = norm(kind, hidden) + merger + linear(hidden * features, text, bias) + linear(text, text, bias);
    Ok(tower.patches(false)? + norm(kind, hidden) + tower.blocks(tower.block(kind, true, false)?)? + projector)
}

pub(super) fn llama4(config: Reader, text: u64) -> Result<Count, ModelError> {
    let (tower, kind, width) = (Tower::of(config)?, parts::TORCH_NORM, |field| config.size(field, WIDTH));
    // The class token, its position, and those of the patches.
    let rows = 2 + (config.size("image_size", PIXELS)? / config.size("patch_size", PIXELS)?).pow(2);
    Ok(tower.patches(false)?
        + times(rows, tower.hidden)
        + norm(kind, tower.hidden) * Saturating(2)
        + tower.blocks(tower.block(kind, false, true)?)?
        + times(width("intermediate_size")?, width("projector_input_dim")?)
        + times(width("projector_output_dim")?, width("projector_output_dim")?)
        + times(width("vision_output_dim")?, text))
}

/// `config` is the whole model's, which may lack either tower.
pub(super) fn gemma4(config: Reader, text: u64) -> Result<Count, ModelError> {
    let count = |field, count: fn(Tower, u64) -> Result<Count, ModelError>| match config.get(field) {
        Some(_) => count(Tower::of(config.part(field)?)?, text),
        None => Ok(Saturating(0)),
    };
    Ok(count("vision_config", gemma4_vision)? + count("audio_config", gemma4_audio)?)
}

fn gemma4_vision(tower: Tower, text: u64) -> Result<Count, ModelError> {
    let config = tower.config;
    let (heads, kv_heads) = (config.size("num_attention_heads", HEADS)?, config.size("num_key_value_heads", HEADS)?);
    let plain = parts::llama_attention(heads, kv_heads, config.size("head_dim", HEAD_DIM)?, false, false);
    let mlp = parts::gated_mlp(config.size("intermediate_size", WIDTH)?, Activation::Gelu, false);
    let block = parts::block(parts::LLAMA_NORM, Attention { qk_norm: Some(QkNorm::EachHead), ..plain }, mlp);
    Ok(tower.patches(false)?
        + times(2 * config.size("position_embedding_size", POSITIONS)?, tower.hidden)
        + tower.blocks(Block { layout: Layout::Sandwich, ..block })?
        + times(tower.hidden, text))
}

/// A conformer, after two convolutions of 3 × 3 that each have a norm.
fn gemma4_audio(tower: Tower, text: u64) -> Result<Count, ModelError> {
    let (config, hidden) = (tower.config, tower.hidden);
    let [first, second] = config.sizes("subsampling_conv_channels", CHANNELS)?[..] else {
        return Err(config.invalid("subsampling_conv_channels", "must be two numbers".into()));
    };
    let subsampling = Saturating(10 * first + (9 * first + 1) * second) + times(first / 4 * second, hidden);
    let square = times(hidden, hidden);
    let (two_mlps, norms) = (square * Saturating(2 * 8), Saturating(9 * hidden));
    let attention = square * Saturating(5) + Saturating(hidden / config.size("num_attention_heads", HEADS)?);
    let convolution = square * Saturating(3) + times(hidden, config.size("conv_kernel_size", KERNEL)?);
    let output = config.size("output_proj_dims", WIDTH)?;
    Ok(subsampling
        + (two_mlps + norms + attention + convolution) * tower.depth()?
        + linear(hidden, output, true)
        + times(output, text))
}
