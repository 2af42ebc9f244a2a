//! The trainable transformer.

use batchfit_backend::{Fill, Mode, Outcome, Precision, StepSettings, TrialBackend};
use batchfit_backend_candle::CandleBackend;
use batchfit_model::{Blueprint, ModelConfig};
use serde_json::json;

use crate::{POSITIONS, VOCABULARY, changed_by, loss, tiny, token_trial, values, with_mask};

fn trainable(config: &ModelConfig) -> CandleBackend {
    CandleBackend::from_config(config, &StepSettings::new(), Mode::Train).unwrap()
}

/// Every family with every kind of head.
fn variants() -> Vec<ModelConfig> {
    let class = |name: &str| json!({"architectures": [name]});
    vec![
        tiny("gpt2", json!({})),
        tiny("gpt2", class("GPT2ForSequenceClassification")),
        tiny("bert", json!({"tie_word_embeddings": false})),
        tiny("bert", class("BertModel")),
        tiny("bert", class("BertForSequenceClassification")),
        tiny("bert", json!({"architectures": ["BertForSequenceClassification"], "num_labels": 1})),
        tiny("bert", class("BertForTokenClassification")),
        tiny("roberta", json!({})),
        tiny("distilbert", class("DistilBertModel")),
        tiny("llama", json!({"head_dim": 6, "attention_bias": true, "mlp_bias": true})),
        tiny("mistral", class("MistralModel")),
        tiny("qwen2", json!({"tie_word_embeddings": true})),
    ]
}

#[test]
fn every_variable_is_counted_and_trained() {
    let presets = ["tiny-gpt2", "tiny-bert", "tiny-llama"].map(|name| ModelConfig::load(name).unwrap());
    for config in presets.into_iter().chain(variants()) {
        let mut backend = trainable(&config);
        let description = backend.describe().unwrap();
        let blueprint = Blueprint::from_config(&config).unwrap();
        assert_eq!(description.parameters, Some(blueprint.parameters()), "{config:?}");
        assert_eq!(description.signature, Some(blueprint.signature()));
        let names: Vec<_> = values(&backend).into_keys().collect();
        assert_eq!(changed_by(&mut backend, &token_trial(Mode::Train, 3, 5).with_steps(1)), names, "{config:?}");
    }
}

#[test]
fn every_variant_runs_in_both_modes_at_the_smallest_size_and_in_fp16() {
    for config in variants() {
        let settings = StepSettings::new().with_precision(Precision::Fp16);
        let mut backend = CandleBackend::from_config(&config, &settings, Mode::Train).unwrap();
        for mode in [Mode::Train, Mode::Infer] {
            loss(&mut backend, &token_trial(mode, 1, 1));
            loss(&mut backend, &with_mask(token_trial(mode, 2, 3), Fill::Ones));
        }
    }
}

#[test]
fn the_loss_starts_at_chance_and_falls() {
    for model_type in ["gpt2", "bert", "llama"] {
        let without_dropout = json!({
            "embd_pdrop": 0, "attn_pdrop": 0, "resid_pdrop": 0,
            "hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0,
        });
        let mut backend = trainable(&tiny(model_type, without_dropout));
        let trial = token_trial(Mode::Train, 4, 8);
        let first = loss(&mut backend, &trial.clone().with_steps(1));
        assert!((first - (VOCABULARY as f32).ln()).abs() < 0.2, "{model_type}: {first}");
        assert!(loss(&mut backend, &trial.with_steps(10)) < first, "{model_type}");
    }
}

#[test]
fn dropout_is_on_in_training_only() {
    let config = tiny("gpt2", json!({}));
    let twice = |mode| [(); 2].map(|()| loss(&mut trainable(&config), &token_trial(mode, 4, 8)));
    let ([trained, trained_again], [inferred, inferred_again]) = (twice(Mode::Train), twice(Mode::Infer));
    assert_ne!(trained, trained_again);
    assert_eq!(inferred, inferred_again);
}

#[test]
fn an_attention_mask_is_honoured() {
    let mut backend = trainable(&tiny("llama", json!({})));
    let trial = token_trial(Mode::Infer, 4, 8);
    let unmasked = loss(&mut backend, &trial);
    assert_eq!(loss(&mut backend, &with_mask(trial.clone(), Fill::Ones)), unmasked);
    assert_ne!(loss(&mut backend, &with_mask(trial, Fill::Random)), unmasked);
}

#[test]
fn a_length_past_the_position_limit_is_a_size_limit() {
    for (model_type, limit) in [("gpt2", POSITIONS), ("llama", POSITIONS), ("roberta", POSITIONS - 2)] {
        for mode in [Mode::Train, Mode::Infer] {
            let mut backend =
                CandleBackend::from_config(&tiny(model_type, json!({})), &StepSettings::new(), mode).unwrap();
            loss(&mut backend, &token_trial(mode, 1, limit));
            assert!(matches!(backend.run(&token_trial(mode, 1, limit + 1)), Ok(Outcome::SizeLimit(_))));
        }
    }
}
