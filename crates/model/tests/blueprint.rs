//! Blueprints against the models that transformers builds.

use batchfit_model::{Activation, Blueprint, Head, ModelConfig, ModelError, Norm, Positions};
use serde_json::{Value, json};

fn describe(config: Value) -> Result<Blueprint, ModelError> {
    Blueprint::from_config(&ModelConfig::from_json("net", &config.to_string())?)
}

fn preset(name: &str) -> Blueprint {
    Blueprint::from_config(&ModelConfig::load(name).unwrap()).unwrap()
}

/// Each row holds a config, and the parameters of the class that transformers 5.27 builds from it.
#[test]
fn every_family_and_head_has_transformers_count() {
    let rows: Vec<_> = include_str!("fixtures/parameters.jsonl").lines().collect();
    assert!(!rows.is_empty());
    for line in rows {
        let row: Value = serde_json::from_str(line).unwrap();
        let blueprint = describe(row["config"].clone()).unwrap();
        assert_eq!(row["parameters"], blueprint.parameters(), "{line}");
    }
}

#[test]
fn presets_have_the_published_counts() {
    for (name, parameters) in [
        ("gpt2", 124_439_808),
        ("distilgpt2", 81_912_576),
        ("bert-base", 109_514_298),
        ("minilm-l6", 22_713_216),
        ("smollm2-135m", 134_515_008),
    ] {
        assert_eq!(preset(name).parameters(), parameters, "{name}");
    }
}

#[test]
fn a_config_and_its_blueprint_agree_on_the_inputs() {
    let untrainable = ["qwen3-8b", "t5-small", "vit-base", "resnet-50"];
    for name in ModelConfig::presets().into_iter().filter(|name| !untrainable.contains(name)) {
        let config = ModelConfig::load(name).unwrap();
        assert_eq!(config.signature().unwrap(), preset(name).signature(), "{name}");
    }
}

#[test]
fn families_differ_in_layout_as_well_as_in_count() {
    let layout = |b: Blueprint| (b.causal, b.pre_norm, b.norm, b.activation, b.residual_dropout);
    let (gelu, tanh, silu) = (Activation::Gelu, Activation::GeluTanh, Activation::Silu);
    assert_eq!(layout(preset("tiny-gpt2")), (true, true, Norm::Layer, tanh, 0.1));
    assert_eq!(layout(preset("tiny-bert")), (false, false, Norm::Layer, gelu, 0.1));
    assert_eq!(layout(preset("tiny-llama")), (true, true, Norm::Rms, silu, 0.0));
    assert_eq!(preset("minilm-l6").head, Head::Pooler);
}

#[test]
fn roberta_reserves_positions_for_padding() {
    let roberta = describe(json!({"model_type": "roberta", "max_position_embeddings": 514})).unwrap();
    assert_eq!(roberta.max_positions, 512);
    assert_eq!(roberta.positions, Positions::Learned { rows: 514 });
}

#[test]
fn the_largest_dimensions_do_not_overflow() {
    let mut blueprint = describe(json!({
        "model_type": "llama", "vocab_size": 1 << 24, "hidden_size": 1 << 20,
        "intermediate_size": 1 << 20, "num_hidden_layers": 1024, "num_attention_heads": 4096,
        "head_dim": 1 << 16,
    }))
    .unwrap();
    assert!((1 << 60..u64::MAX).contains(&blueprint.parameters()));

    (blueprint.hidden, blueprint.heads) = (usize::MAX, usize::MAX);
    assert_eq!(blueprint.parameters(), u64::MAX);
}

#[test]
fn what_cannot_be_built_loads_and_then_says_why() {
    let messages = [
        json!({"model_type": "t5"}),
        json!({"model_type": "llava", "text_config": {"model_type": "llama"}}),
        json!({"model_type": "bert", "architectures": ["BertForPreTraining"]}),
        json!({"model_type": "gpt2", "architectures": ["GPT2DoubleHeadsModel"]}),
        json!({"model_type": "bert", "position_embedding_type": "alibi"}),
        json!({"model_type": "gpt2", "add_cross_attention": true}),
        json!({"model_type": "llama", "hidden_act": "relu2"}),
    ]
    .map(|config| {
        let config = ModelConfig::from_json("net", &config.to_string()).unwrap();
        Blueprint::from_config(&config).unwrap_err().to_string()
    });
    insta::assert_snapshot!(messages.join("\n"));
}
