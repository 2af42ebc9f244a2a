//! Gemma 1, 2 and 3.

use serde_json::{Value, json};

use super::{Described, Family, Reader, llama, overlay, parts, qwen, task, vit};
use crate::ModelError;
use crate::architecture::{Activation, Attention, Block, Layout, Logits, NormKind, Stack};
use crate::fields::{LAYERS, WIDTH};

pub(super) const GEMMA: Family = Family::new("gemma", gemma_defaults, describe_gemma);
pub(super) const GEMMA2: Family = Family::new("gemma2", gemma2_defaults, describe_gemma2);
pub(super) const GEMMA3_TEXT: Family = Family::new("gemma3_text", gemma3_defaults, describe_gemma3_text);

pub(super) const GEMMA3: Family = Family {
    parts: &[("text_config", "gemma3_text"), ("vision_config", "siglip_vision_model")],
    ..Family::new("gemma3", || json!({"tie_word_embeddings": true}), describe_gemma3)
};

fn gemma_defaults() -> Value {
    json!({
        "vocab_size": 256_000, "hidden_size": 3072, "intermediate_size": 24576, "num_hidden_layers": 28,
        "num_attention_heads": 16, "num_key_value_heads": 16, "head_dim": 256, "max_position_embeddings": 8192,
        "rms_norm_eps": 1e-6, "rope_theta": 10000.0, "tie_word_embeddings": true,
    })
}

pub(super) fn later_defaults() -> Value {
    let changes = json!({
        "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26, "num_attention_heads": 8,
        "num_key_value_heads": 4, "hidden_activation": "gelu_pytorch_tanh", "sliding_window": 4096,
    });
    overlay(gemma_defaults(), changes)
}

fn gemma2_defaults() -> Value {
    overlay(later_defaults(), json!({"attn_logit_softcapping": 50.0, "final_logit_softcapping": 30.0}))
}

fn gemma3_defaults() -> Value {
    let changes = json!({
        "vocab_size": 262_208, "max_position_embeddings": 131_072, "rope_theta": 1e6, "sliding_window_pattern": 6,
    });
    overlay(later_defaults(), changes)
}

fn describe_gemma(config: Reader) -> Described {
    // The first configs say `gelu`, and mean its tanh form.
    let named = config.get("hidden_act").filter(|name| *name != "gelu").map(|_| config.activation("hidden_act"));
    let block = block(config, attention(config)?, named.unwrap_or(Ok(Activation::GeluTanh))?)?;
    task::decoder(config, stack(config, block)?)
}

fn describe_gemma2(config: Reader) -> Described {
    let softcap = config.get("attn_logit_softcapping").is_some();
    let mut stack = stack(config, sandwich(config, Attention { softcap, ..attention(config)? })?)?;
    config.slide(&mut stack, |layer| layer.is_multiple_of(2))?;
    with_capped_logits(config, stack)
}

fn describe_gemma3_text(config: Reader) -> Described {
    with_capped_logits(config, gemma3_stack(config)?)
}

fn describe_gemma3(config: Reader) -> Described {
    let (stack, vision) = (gemma3_stack(config.part("text_config")?)?, config.part("vision_config")?);
    let norm_and_projection = vision.size("hidden_size", WIDTH)? * (1 + stack.hidden);
    let mut model = task::decoder(config, stack)?;
    model.idle_parameters = vit::siglip_parameters(vision)? + norm_and_projection;
    Ok(model)
}

fn gemma3_stack(config: Reader) -> Result<Stack, ModelError> {
    let mut stack = stack(config, sandwich(config, qwen::qwen3_attention(config)?)?)?;
    let period = config.optional_size("sliding_window_pattern", LAYERS)?.unwrap_or(1);
    config.slide(&mut stack, |layer| !(layer + 1).is_multiple_of(period))?;
    Ok(stack)
}

fn attention(config: Reader) -> Result<Attention, ModelError> {
    let bias = config.flag("attention_bias")?;
    llama::attention(config, bias, bias)
}

pub(super) fn sandwich(config: Reader, attention: Attention) -> Result<Block, ModelError> {
    Ok(Block { layout: Layout::Sandwich, ..block(config, attention, config.activation("hidden_activation")?)? })
}

fn block(config: Reader, attention: Attention, activation: Activation) -> Result<Block, ModelError> {
    let mlp = parts::gated_mlp(config.size("intermediate_size", WIDTH)?, activation, false);
    let mut block = llama::block(config, attention, mlp)?;
    block.norm.kind = NormKind::RmsWeightedInFp32;
    Ok(block)
}

fn stack(config: Reader, block: Block) -> Result<Stack, ModelError> {
    Ok(Stack { causal: !config.flag("use_bidirectional_attention")?, ..llama::stack(config, block)? })
}

fn with_capped_logits(config: Reader, stack: Stack) -> Described {
    task::decoder_with(config, stack, logits(config))
}

pub(super) fn logits(config: Reader) -> Logits {
    if config.get("final_logit_softcapping").is_some() { Logits::Capped } else { Logits::Plain }
}
