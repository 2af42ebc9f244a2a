//! Mixtral and gpt-oss: Llama-like decoders with experts in every block.

use serde_json::{Value, json};

use super::{Described, Family, Reader, llama, overlay, parts, task};
use crate::architecture::{Activation, Attention, Experts, NormKind};
use crate::fields::WIDTH;

pub(super) const MIXTRAL: Family = Family {
    aliases: &[("num_experts", "num_local_experts")],
    ..llama::relative("mixtral", mixtral_defaults, describe_mixtral)
};

pub(super) const GPT_OSS: Family =
    Family { model_type: "gpt_oss", defaults: gpt_oss_defaults, describe: describe_gpt_oss, ..MIXTRAL };

fn mixtral_defaults() -> Value {
    let changes = json!({
        "rms_norm_eps": 1e-5, "rope_theta": 1e6, "sliding_window": null,
        "num_local_experts": 8, "num_experts_per_tok": 2,
    });
    overlay(llama::mistral_defaults(), changes)
}

fn gpt_oss_defaults() -> Value {
    let changes = json!({
        "vocab_size": 201_088, "hidden_size": 2880, "intermediate_size": 2880, "num_hidden_layers": 36,
        "num_attention_heads": 64, "head_dim": 64, "attention_bias": true, "rope_theta": 150_000.0,
        "sliding_window": 128, "num_local_experts": 128, "num_experts_per_tok": 4,
    });
    overlay(mixtral_defaults(), changes)
}

fn describe_mixtral(config: Reader) -> Described {
    let experts = config.experts("num_local_experts", "num_experts_per_tok")?;
    let mlp =
        parts::sparse_mlp(config.size("intermediate_size", WIDTH)?, config.activation("hidden_act")?, false, experts);
    let mut stack = llama::stack(config, llama::block(config, llama::attention(config, false, false)?, mlp)?)?;
    config.slide(&mut stack, |_| true)?;
    task::decoder(config, stack)
}

fn describe_gpt_oss(config: Reader) -> Described {
    let bias = config.flag("attention_bias")?;
    let attention = Attention { sinks: true, softmax_in_fp32: false, ..llama::attention(config, bias, bias)? };
    let experts = Experts { router_bias: true, ..config.experts("num_local_experts", "num_experts_per_tok")? };
    let mlp = parts::sparse_mlp(config.size("intermediate_size", WIDTH)?, Activation::ClampedSwiglu, true, experts);
    let mut block = llama::block(config, attention, mlp)?;
    block.norm.kind = NormKind::RmsWeightedInFp32;
    let mut stack = llama::stack(config, block)?;
    config.slide(&mut stack, |layer| layer.is_multiple_of(2))?;
    task::decoder(config, stack)
}
