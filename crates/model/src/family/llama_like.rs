//! Decoders that are Llama with one or two changes.

use serde_json::json;

use super::{Described, Family, Reader, deepseek, llama, overlay, task};
use crate::ModelError;
use crate::architecture::{Attention, Block, Layout, Logits, NormKind, QkNorm, Rotation, Stack};
use crate::fields::LAYERS;

pub(super) const GRANITE: Family = llama::relative("granite", llama::defaults, |config| {
    task::decoder_with(config, llama::own_stack(config)?, Logits::Scaled)
});

pub(super) const MINISTRAL3: Family = Family {
    model_type: "ministral3",
    defaults: || {
        let changes = json!({
            "vocab_size": 131_072, "num_hidden_layers": 34, "head_dim": 128, "max_position_embeddings": 262_144,
            "rms_norm_eps": 1e-5, "rope_theta": 1e6, "sliding_window": null,
        });
        overlay(llama::mistral_defaults(), changes)
    },
    ..llama::MISTRAL
};

pub(super) const SMOLLM3: Family = llama::relative(
    "smollm3",
    || {
        let changes = json!({
            "vocab_size": 128_256, "hidden_size": 2048, "num_hidden_layers": 36, "num_attention_heads": 16,
            "num_key_value_heads": 4, "max_position_embeddings": 32768, "rope_theta": 2e6, "no_rope_layer_interval": 4,
            "tie_word_embeddings": true,
        });
        overlay(llama::defaults(), changes)
    },
    describe_smollm3,
);

pub(super) const OLMO3: Family = llama::relative(
    "olmo3",
    || {
        let changes = json!({"vocab_size": 50304, "rms_norm_eps": 1e-5, "rope_theta": 5e5, "sliding_window": 4096});
        overlay(llama::defaults(), changes)
    },
    describe_olmo,
);

pub(super) const OLMO2: Family = llama::relative(
    "olmo2",
    || overlay(llama::defaults(), json!({"vocab_size": 50304, "rms_norm_eps": 1e-5})),
    describe_olmo,
);

pub(super) const GLM4_MOE: Family = Family {
    aliases: &[("num_local_experts", "n_routed_experts")],
    ..Family::new(
        "glm4_moe",
        || {
            let changes = json!({
                "vocab_size": 151_552, "intermediate_size": 10944, "num_hidden_layers": 46, "num_attention_heads": 96,
                "num_key_value_heads": 8, "max_position_embeddings": 131_072, "rms_norm_eps": 1e-5,
                "partial_rotary_factor": 0.5, "first_k_dense_replace": 1, "n_routed_experts": 128,
                "num_experts_per_tok": 8, "n_shared_experts": 1, "moe_intermediate_size": 1408,
            });
            overlay(llama::defaults(), changes)
        },
        describe_glm4_moe,
    )
};

fn describe_smollm3(config: Reader) -> Described {
    let mut stack = llama::own_stack(config)?;
    let rotates = leave_some_unrotated(config, &mut stack)?;
    if config.flag("use_sliding_window")? {
        config.slide(&mut stack, |layer| !rotates[layer as usize])?;
    }
    task::decoder(config, stack)
}

/// Returns whether each layer still rotates. Despite its name, `no_rope_layers` has a 1 for those that do.
pub(super) fn leave_some_unrotated(config: Reader, stack: &mut Stack) -> Result<Vec<bool>, ModelError> {
    let listed = config.layers_in("no_rope_layers")?.unwrap_or_default();
    let interval = config.size("no_rope_layer_interval", LAYERS)? as usize;
    let rotates = |layer: usize| listed.get(layer).map_or(!(layer + 1).is_multiple_of(interval), |&mark| mark > 0);
    for (layer, attention) in stack.blocks.iter_mut().filter_map(Block::attention_mut).enumerate() {
        attention.rotary *= u64::from(rotates(layer));
    }
    Ok((0..stack.blocks.len()).map(rotates).collect())
}

fn describe_olmo(config: Reader) -> Described {
    let bias = config.flag("attention_bias")?;
    let attention = Attention {
        qk_norm: Some(QkNorm::AllHeads),
        rotation: Rotation::ByFp32Angles,
        ..llama::attention(config, bias, bias)?
    };
    let mut block =
        Block { layout: Layout::NormedUpdate, ..llama::block(config, attention, llama::mlp(config, false)?)? };
    block.norm.kind = NormKind::RmsWeightedInFp32;
    let mut stack = llama::stack(config, block)?;
    config.slide(&mut stack, |layer| !(layer + 1).is_multiple_of(4))?;
    task::decoder(config, stack)
}

fn describe_glm4_moe(config: Reader) -> Described {
    let attention = llama::attention(config, config.flag("attention_bias")?, false)?;
    let attention = Attention {
        qk_norm: config.flag("use_qk_norm")?.then_some(QkNorm::EachHead),
        ..llama::partly_rotated(config, attention)?
    };
    let mut stack = llama::stack(config, llama::block(config, attention, llama::mlp(config, false)?)?)?;
    deepseek::add_experts(config, &mut stack)?;
    task::decoder(config, stack)
}
