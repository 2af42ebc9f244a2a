//! A language model beside towers for images or sound. Text alone leaves those idle, so only their weights are counted.

use serde_json::{Value, json};

use super::{Described, Family, Pairs, Reader, hybrid, llama, overlay, qwen, task, towers};
use crate::ModelError;
use crate::error::excerpt;
use crate::fields::WIDTH;
use crate::json::Object;
use crate::parameters::Count;

pub(super) const QWEN3_5: Family =
    qwen3("qwen3_5", &[("text_config", "qwen3_5_text"), ("vision_config", "qwen3_5_vision")]);
pub(super) const QWEN3_5_MOE: Family =
    qwen3("qwen3_5_moe", &[("text_config", "qwen3_5_moe_text"), ("vision_config", "qwen3_5_moe_vision")]);
pub(super) const QWEN3_VL: Family =
    qwen3("qwen3_vl", &[("text_config", "qwen3_vl_text"), ("vision_config", "qwen3_vl_vision")]);

pub(super) const QWEN3_VL_TEXT: Family = Family {
    model_type: "qwen3_vl_text",
    defaults: || {
        let changes = json!({
            "vocab_size": 151_936, "intermediate_size": 22016, "num_key_value_heads": 32, "head_dim": 128,
            "max_position_embeddings": 128_000, "rope_theta": 5e5,
        });
        overlay(llama::defaults(), changes)
    },
    ..qwen::QWEN3
};

pub(super) const QWEN2_5_VL: Family = Family {
    parts: &[("text_config", "qwen2_5_vl_text"), ("vision_config", "qwen2_5_vl_vision")],
    prepare: nest_text,
    ..Family::new("qwen2_5_vl", no_defaults, |config| {
        let is_tied = config.flag("tie_word_embeddings")? || config.part("text_config")?.flag("tie_word_embeddings")?;
        beside(config, is_tied, |_| towers::qwen2_5(config.part("vision_config")?))
    })
};

pub(super) const QWEN2_5_VL_TEXT: Family = llama::relative(
    "qwen2_5_vl_text",
    || {
        let changes = json!({
            "vocab_size": 152_064, "hidden_size": 8192, "intermediate_size": 29568, "num_hidden_layers": 80,
            "num_attention_heads": 64, "num_key_value_heads": 8, "rms_norm_eps": 1e-5, "rope_theta": 1e6,
            "max_window_layers": 80,
        });
        overlay(qwen::defaults(), changes)
    },
    |config| qwen::dense(config, llama::attention(config, true, false)?),
);

pub(super) const MISTRAL3: Family = Family {
    parts: &[("text_config", "mistral"), ("vision_config", "pixtral")],
    prepare: |config| {
        let text = json!({
            "vocab_size": 131_072, "hidden_size": 5120, "intermediate_size": 32768, "num_hidden_layers": 40,
            "head_dim": 128, "rms_norm_eps": 1e-5, "rope_theta": 1e9, "sliding_window": null,
        });
        // The published files do not say, and their checkpoints bring a head of their own.
        if let Some(given) = config.get("text_config") {
            let is_tied = given["tie_word_embeddings"] == true;
            config.entry("tie_word_embeddings").or_insert(is_tied.into());
        }
        config.entry("text_config").or_insert(text);
        config.entry("vision_config").or_insert(json!({"image_size": 1540, "patch_size": 14}));
    },
    ..Family::new(
        "mistral3",
        || json!({"tie_word_embeddings": true, "spatial_merge_size": 2}),
        |config| beside(config, config.flag("tie_word_embeddings")?, |hidden| towers::pixtral(config, hidden)),
    )
};

pub(super) const GEMMA4: Family = Family {
    parts: &[("text_config", "gemma4_text")],
    prepare: |config| {
        for (field, model_type) in [("vision_config", "gemma4_vision"), ("audio_config", "gemma4_audio")] {
            if let Some(Value::Object(tower)) = config.get_mut(field) {
                tower.entry("model_type").or_insert(model_type.into());
            }
        }
    },
    ..Family::new(
        "gemma4",
        || json!({"tie_word_embeddings": true}),
        |config| beside(config, config.flag("tie_word_embeddings")?, |hidden| towers::gemma4(config, hidden)),
    )
};

pub(super) const LLAMA4: Family = Family {
    parts: &[("text_config", "llama4_text"), ("vision_config", "llama4_vision_model")],
    ..Family::new("llama4", no_defaults, |config| {
        let is_tied = config.part("text_config")?.flag("tie_word_embeddings")?;
        beside(config, is_tied, |hidden| towers::llama4(config.part("vision_config")?, hidden))
    })
};

const fn qwen3(model_type: &'static str, parts: Pairs) -> Family {
    let describe = |config: Reader| {
        beside(config, config.flag("tie_word_embeddings")?, |_| towers::qwen3(config.part("vision_config")?))
    };
    Family { parts, ..Family::new(model_type, no_defaults, describe) }
}

fn no_defaults() -> Value {
    json!({})
}

/// Older files have the language model's fields at the top.
fn nest_text(config: &mut Object) {
    if config.get("text_config").is_none_or(Value::is_null) {
        let is_its_own = |field: &str| !field.ends_with("_config") && !["model_type", "architectures"].contains(&field);
        let text: Object =
            config.iter().filter(|(field, _)| is_its_own(field)).map(|(a, b)| (a.clone(), b.clone())).collect();
        config.insert("text_config".into(), text.into());
    }
}

/// The model of `text_config`, with the head that `config` names. `towers` gets its width, and counts the rest.
fn beside(config: Reader, is_tied: bool, towers: impl Fn(u64) -> Result<Count, ModelError>) -> Described {
    let text = config.part("text_config")?;
    let name = text.text("model_type")?;
    let family = Family::find(name).filter(|family| family.parts.is_empty());
    let family = family
        .ok_or_else(|| config.unsupported(format!("its language model, `{}`, is an unknown family", excerpt(name))))?;
    let mut model = (family.describe)(text)?;
    task::replace_head(config, &mut model)?;
    task::set_tied(&mut model, is_tied);
    model.idle_parameters = towers(text.size("hidden_size", WIDTH)?)?.0;
    hybrid::for_inference(Ok(model))
}
