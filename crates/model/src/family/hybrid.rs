//! Decoders in which most layers are recurrent, and only some attend.

use serde_json::{Value, json};

use super::{Described, Family, Reader, llama, overlay, parts, qwen, task};
use crate::ModelError;
use crate::architecture::{
    Activation, Architecture, Attention, Block, Experts, Gate, Mixer, Mlp, Norm, NormKind, Positions, QkNorm,
    Recurrent, RecurrentKind, Stack,
};
use crate::error::excerpt;
use crate::fields::{HEAD_DIM, HEADS, KERNEL, LAYERS, POSITIONS, VOCABULARY, WIDTH, or_zero};

pub(super) const QWEN3_5_TEXT: Family = Family::new("qwen3_5_text", qwen3_5_defaults, |config| {
    for_inference(task::decoder(config, delta_rule_stack(config)?))
});

pub(super) const QWEN3_5_MOE_TEXT: Family = Family::new(
    "qwen3_5_moe_text",
    || {
        overlay(
            qwen3_next_defaults(),
            json!({"vocab_size": 248_320, "num_hidden_layers": 40, "num_experts": 256, "num_experts_per_tok": 8}),
        )
    },
    describe_qwen3_next,
);

pub(super) const QWEN3_NEXT: Family = Family::new("qwen3_next", qwen3_next_defaults, describe_qwen3_next);

pub(super) const LFM2: Family = Family {
    aliases: &[("tie_embedding", "tie_word_embeddings"), ("block_ff_dim", "intermediate_size")],
    ..Family::new("lfm2", lfm2_defaults, describe_lfm2)
};

pub(super) const NEMOTRON_H: Family = Family {
    aliases: &[
        ("layer_types", "layers_block_type"),
        ("num_local_experts", "n_routed_experts"),
        ("mamba_n_groups", "n_groups"),
        ("mamba_d_conv", "conv_kernel"),
        ("mamba_conv_bias", "use_conv_bias"),
        ("mamba_chunk_size", "chunk_size"),
    ],
    ..llama::relative("nemotron_h", nemotron_h_defaults, describe_nemotron_h)
};

fn qwen3_5_defaults() -> Value {
    let changes = json!({
        "vocab_size": 248_320, "intermediate_size": 12288, "num_attention_heads": 16, "num_key_value_heads": 4,
        "head_dim": 256, "max_position_embeddings": 32768, "partial_rotary_factor": 0.25, "full_attention_interval": 4,
        "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128, "linear_num_key_heads": 16,
        "linear_num_value_heads": 32, "linear_value_head_dim": 128,
    });
    overlay(llama::defaults(), changes)
}

fn qwen3_next_defaults() -> Value {
    let changes = json!({
        "vocab_size": 151_936, "hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 48,
        "num_key_value_heads": 2, "decoder_sparse_step": 1, "num_experts": 512, "num_experts_per_tok": 10,
        "moe_intermediate_size": 512, "shared_expert_intermediate_size": 512,
    });
    overlay(qwen3_5_defaults(), changes)
}

fn lfm2_defaults() -> Value {
    json!({
        "vocab_size": 65536, "hidden_size": 2560, "intermediate_size": 12288, "num_hidden_layers": 32,
        "num_attention_heads": 32, "num_key_value_heads": 8, "max_position_embeddings": 128_000, "norm_eps": 1e-5,
        "rope_theta": 1e6, "tie_word_embeddings": true, "conv_L_cache": 3, "block_auto_adjust_ff_dim": true,
        "block_ffn_dim_multiplier": 1.0, "block_multiple_of": 256,
    })
}

fn nemotron_h_defaults() -> Value {
    json!({
        "vocab_size": 131_072, "hidden_size": 4096, "intermediate_size": 21504, "num_attention_heads": 32,
        "num_key_value_heads": 8, "head_dim": 128, "max_position_embeddings": 4096, "layer_norm_epsilon": 1e-5,
        "mlp_hidden_act": "relu2", "mamba_num_heads": 128, "mamba_head_dim": 64, "n_groups": 8, "ssm_state_size": 128,
        "conv_kernel": 4, "use_conv_bias": true, "chunk_size": 128, "n_routed_experts": 8, "num_experts_per_tok": 2,
        "moe_intermediate_size": 7688, "moe_shared_expert_intermediate_size": 7688,
    })
}

pub(super) fn for_inference(model: Described) -> Described {
    model.map(|model| Architecture { is_only_for_inference: true, ..model })
}

fn describe_qwen3_next(config: Reader) -> Described {
    for_inference(task::decoder(config, qwen::sparse(config, delta_rule_stack(config)?, qwen::with_shared_expert)?))
}

fn delta_rule_stack(config: Reader) -> Result<Stack, ModelError> {
    let attention = Attention { gated: true, ..llama::partly_rotated(config, qwen::qwen3_attention(config)?)? };
    let mut block = llama::block(config, attention, llama::mlp(config, false)?)?;
    block.norm.kind = NormKind::RmsWeightedInFp32;
    let layer = Recurrent {
        kind: RecurrentKind::DeltaRule { is_fused: config.text("model_type")? == QWEN3_NEXT.model_type },
        heads: config.size("linear_num_value_heads", HEADS)?,
        head_dim: config.size("linear_value_head_dim", HEAD_DIM)?,
        groups: config.size("linear_num_key_heads", HEADS)?,
        state: config.size("linear_key_head_dim", HEAD_DIM)?,
        kernel: config.size("linear_conv_kernel_dim", KERNEL)?,
        bias: false,
        convolution_bias: false,
    };
    let interval = config.size("full_attention_interval", LAYERS)?;
    with_recurrent_layers(config, llama::stack(config, block)?, layer, |layer| (layer + 1).is_multiple_of(interval))
}

/// Puts `layer` in the place of attention where `layer_types` says so, or else in the layers of which `attends` is false.
fn with_recurrent_layers(
    config: Reader,
    mut stack: Stack,
    layer: Recurrent,
    attends: impl Fn(u64) -> bool,
) -> Result<Stack, ModelError> {
    let usual = |layer| if attends(layer) { "full_attention" } else { "linear_attention" };
    let kinds = config.layer_types("layer_types", stack.blocks.len(), usual)?;
    for (block, kind) in stack.blocks.iter_mut().zip(kinds) {
        if ["linear_attention", "conv"].contains(&kind) {
            block.mixer = Some(Mixer::Recurrent(layer));
        }
    }
    Ok(stack)
}

fn describe_lfm2(config: Reader) -> Described {
    let output = parts::linear("self_attn.out_proj", false);
    let attention = Attention { qk_norm: Some(QkNorm::EachHead), output, ..llama::attention(config, false, false)? };
    let mlp = Mlp {
        gate: Gate::Separate(parts::linear("feed_forward.w1", false)),
        ..parts::mlp(lfm2_width(config)?, Activation::Silu, ["feed_forward.w3", "feed_forward.w2"], false)
    };
    let norm = Norm { kind: NormKind::Rms, eps: config.positive("norm_eps")? };
    let stack = llama::stack(config, parts::block(norm, attention, mlp))?;
    let layer = parts::convolution(stack.hidden, config.size("conv_L_cache", KERNEL)?, config.flag("conv_bias")?);
    let attending = config.layers_in("full_attn_idxs")?;
    let attends = |layer| attending.as_ref().is_none_or(|layers| layers.contains(&layer));
    for_inference(task::decoder(config, with_recurrent_layers(config, stack, layer, attends)?))
}

fn lfm2_width(config: Reader) -> Result<u64, ModelError> {
    let mut width = config.size("intermediate_size", WIDTH)?;
    if config.flag("block_auto_adjust_ff_dim")? {
        width = 2 * width / 3;
        if config.get("block_ffn_dim_multiplier").is_some() {
            let scaled = (config.positive("block_ffn_dim_multiplier")? * width as f64).min(*WIDTH.end() as f64);
            width = (scaled as u64).next_multiple_of(config.size("block_multiple_of", WIDTH)?);
        }
    }
    Ok(width)
}

/// Each block is one part alone, and nothing marks positions.
fn describe_nemotron_h(config: Reader) -> Described {
    let (activation, bias) = (config.activation("mlp_hidden_act")?, config.flag("mlp_bias")?);
    let mlp =
        parts::mlp(config.size("intermediate_size", WIDTH)?, activation, ["mixer.up_proj", "mixer.down_proj"], bias);
    let attention = Attention { rotary: 0, ..llama::attention(config, false, false)? };
    let norm = Norm { kind: NormKind::Rms, eps: config.positive("layer_norm_epsilon")? };
    let whole = parts::block(norm, attention, mlp);
    let block = |kind: &str| {
        Ok(match kind {
            "*" | "attention" | "full_attention" => Block { mlp: None, ..whole },
            "M" | "mamba" | "linear_attention" => {
                Block { mixer: Some(Mixer::Recurrent(mamba(config)?)), mlp: None, ..whole }
            }
            "-" | "mlp" => Block { mixer: None, ..whole },
            "E" | "moe" => Block { mixer: None, mlp: Some(nemotron_experts(config, mlp)?), ..whole },
            _ => return Err(config.unsupported(format!("`{}` is an unknown type of layer", excerpt(kind)))),
        })
    };
    let blocks = nemotron_layers(config)?.into_iter().map(block).collect::<Result<_, _>>()?;
    let hidden = config.size("hidden_size", WIDTH)?;
    let source = parts::tokens(config.size("vocab_size", VOCABULARY)?, hidden);
    let max_positions = Some(config.size("max_position_embeddings", POSITIONS)?);
    let stack = Stack { blocks, max_positions, ..parts::decoder(source, hidden, Positions::None, whole, 0) };
    let mut model = task::decoder(config, stack)?;
    task::set_tied(&mut model, false);
    for_inference(Ok(model))
}

fn nemotron_layers(config: Reader<'_>) -> Result<Vec<&str>, ModelError> {
    let Some(field) = config.first_present(&["layers_block_type", "hybrid_override_pattern"]) else {
        return Ok(vec!["M", "E", "*", "-"]);
    };
    config.read(field, &format!("the types of 1 to {} layers", LAYERS.end()), |value| {
        let kinds: Vec<_> = match value {
            Value::String(pattern) => pattern.split_inclusive(|_| true).collect(),
            list => list.as_array()?.iter().map(Value::as_str).collect::<Option<_>>()?,
        };
        LAYERS.contains(&(kinds.len() as u64)).then_some(kinds)
    })
}

fn mamba(config: Reader) -> Result<Recurrent, ModelError> {
    Ok(Recurrent {
        kind: RecurrentKind::StateSpace { chunk: config.size("chunk_size", HEAD_DIM)? },
        heads: config.size("mamba_num_heads", HEADS)?,
        head_dim: config.size("mamba_head_dim", HEAD_DIM)?,
        groups: config.size("n_groups", HEADS)?,
        state: config.size("ssm_state_size", HEAD_DIM)?,
        kernel: config.size("conv_kernel", KERNEL)?,
        bias: config.flag("use_bias")?,
        convolution_bias: config.flag("use_conv_bias")?,
    })
}

fn nemotron_experts(config: Reader, dense: Mlp) -> Result<Mlp, ModelError> {
    if dense.up.bias {
        config.assume("each routed expert was given the biases of the shared one".into());
    }
    let experts = Experts {
        router_in_fp32: true,
        shared_width: config.size("moe_shared_expert_intermediate_size", or_zero(WIDTH))?,
        latent_width: config.optional_size("moe_latent_size", WIDTH)?,
        ..config.experts("n_routed_experts", "num_experts_per_tok")?
    };
    Ok(Mlp { width: config.size("moe_intermediate_size", WIDTH)?, experts: Some(experts), ..dense })
}
