//! The transformer that is built from a config.

use batchfit_backend::{DType, ErrorKind, Fill, Input, Mode, Outcome, Precision, Trial, TrialBackend};
use batchfit_backend_tch::TchBackend;
use batchfit_model::{Blueprint, ModelConfig};
use serde_json::{Value, json};

use crate::{alone, changed_by, cpu, loss, peak, refused};

const VOCABULARY: u64 = 48;
const POSITIONS: u64 = 12;

/// A tiny config, under the names that all of transformers' classes accept.
fn tiny(model_type: &str, changes: Value) -> ModelConfig {
    let mut fields = json!({
        "model_type": model_type, "vocab_size": VOCABULARY, "hidden_size": 16, "num_hidden_layers": 2,
        "num_attention_heads": 4, "num_key_value_heads": 2, "intermediate_size": 24, "hidden_dim": 24,
        "max_position_embeddings": POSITIONS,
    });
    fields.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    ModelConfig::from_json(model_type, &fields.to_string()).unwrap()
}

/// Every family with every kind of head.
fn variants() -> Vec<ModelConfig> {
    let class = |name: &str| json!({"architectures": [name]});
    vec![
        tiny("gpt2", class("GPT2ForSequenceClassification")),
        tiny("bert", json!({"tie_word_embeddings": false})),
        tiny("bert", class("BertModel")),
        tiny("bert", class("BertForSequenceClassification")),
        tiny("bert", json!({"architectures": ["BertForSequenceClassification"], "num_labels": 1})),
        tiny("roberta", json!({})),
        tiny("distilbert", class("DistilBertModel")),
        tiny("llama", json!({"head_dim": 6, "attention_bias": true, "mlp_bias": true})),
        tiny("mistral", class("MistralModel")),
        tiny("qwen2", json!({"tie_word_embeddings": true})),
    ]
}

fn built(config: &ModelConfig) -> TchBackend {
    TchBackend::from_config(config, &cpu(), Mode::Train).unwrap()
}

fn tokens(mode: Mode, batch: u64, length: u64) -> Trial {
    let ids = Input::new("input_ids", DType::I64, [batch, length]).with_fill(Fill::Ids { below: VOCABULARY });
    Trial::new(batch).with_mode(mode).with_inputs(vec![ids])
}

fn with_mask(mut trial: Trial, fill: Fill) -> Trial {
    trial.inputs.push(Input::new("attention_mask", DType::I64, trial.inputs[0].shape.clone()).with_fill(fill));
    trial
}

#[test]
fn every_variable_is_counted_and_trained() {
    let _turn = alone();
    tch::manual_seed(0);
    let presets = ["tiny-gpt2", "tiny-bert", "tiny-llama"].map(|name| ModelConfig::load(name).unwrap());
    for config in presets.into_iter().chain(variants()) {
        let (mut backend, blueprint) = (built(&config), Blueprint::from_config(&config).unwrap());
        let description = backend.describe().unwrap();
        assert_eq!(description.parameters, Some(blueprint.parameters()), "{config:?}");
        assert_eq!(description.signature, Some(blueprint.signature()));
        let names: Vec<_> = backend.variables().map(|(name, _)| name.to_owned()).collect();
        assert_eq!(changed_by(&mut backend, &tokens(Mode::Train, 3, 5)), names, "{config:?}");
    }
}

#[test]
fn every_variant_runs_in_both_modes_in_half_precision() {
    let _turn = alone();
    for (config, precision) in variants().into_iter().zip([Precision::Fp16, Precision::Bf16].into_iter().cycle()) {
        let mut backend = TchBackend::from_config(&config, &cpu().with_precision(precision), Mode::Train).unwrap();
        for mode in [Mode::Train, Mode::Infer] {
            loss(&mut backend, &tokens(mode, 1, 1));
            loss(&mut backend, &with_mask(tokens(mode, 2, 3), Fill::Ones));
        }
    }
}

#[test]
fn the_loss_starts_at_chance_and_falls() {
    let _turn = alone();
    tch::manual_seed(0);
    for model_type in ["gpt2", "bert", "llama"] {
        let without_dropout = json!({
            "embd_pdrop": 0, "attn_pdrop": 0, "resid_pdrop": 0,
            "hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0,
        });
        let (mut backend, trial) = (built(&tiny(model_type, without_dropout)), tokens(Mode::Train, 4, 8));
        let first = loss(&mut backend, &trial.clone().with_steps(1));
        assert!((first - (VOCABULARY as f32).ln()).abs() < 0.2, "{model_type}: {first}");
        assert!(loss(&mut backend, &trial.with_steps(10)) < first, "{model_type}");
    }
}

#[test]
fn an_attention_mask_is_honoured() {
    let _turn = alone();
    tch::manual_seed(0);
    let (mut backend, trial) = (built(&tiny("llama", json!({}))), tokens(Mode::Infer, 4, 8));
    let unmasked = loss(&mut backend, &trial);
    assert!((loss(&mut backend, &with_mask(trial.clone(), Fill::Ones)) - unmasked).abs() < 1e-4);
    assert!((loss(&mut backend, &with_mask(trial, Fill::Random)) - unmasked).abs() > 1e-3);
}

#[test]
fn a_length_past_the_position_limit_is_a_size_limit() {
    let _turn = alone();
    for (model_type, limit) in [("gpt2", POSITIONS), ("llama", POSITIONS), ("roberta", POSITIONS - 2)] {
        let mut backend = built(&tiny(model_type, json!({})));
        loss(&mut backend, &tokens(Mode::Train, 1, limit));
        assert!(matches!(backend.run(&tokens(Mode::Train, 1, limit + 1)), Ok(Outcome::SizeLimit(_))));
    }
}

#[test]
fn other_families_and_shapes_are_usage_errors() {
    let _turn = alone();
    refused(
        TchBackend::from_config(&tiny("mamba", json!({})), &cpu(), Mode::Train),
        ErrorKind::Usage,
        &["mamba", "gpt2"],
    );
    refused(built(&tiny("gpt2", json!({}))).run(&Trial::new(2)), ErrorKind::Usage, &["(batch_size, seq_len)"]);
}

#[test]
fn attention_gets_a_mask_unless_the_rows_are_full() {
    let _turn = alone();
    let (batch, length) = (16, 256);
    let config = tiny("llama", json!({"max_position_embeddings": length}));
    let ids = |rows, tokens| Input::new("input_ids", DType::I64, [rows, tokens]).with_fill(Fill::Ones);
    let [padded, unpadded] = [false, true].map(|unpadded| {
        let mut backend = TchBackend::from_config(&config, &cpu().with_unpadded(unpadded), Mode::Train).unwrap();
        // The peak also counts what the process holds, which other tests change.
        let short = peak(&mut backend, &Trial::new(1).with_inputs(vec![ids(1, 2)]));
        peak(&mut backend, &Trial::new(batch).with_inputs(vec![ids(batch, length)])) - short
    });
    // Each layer keeps the mask as numbers.
    assert!(padded > unpadded + 4 * batch * length * length, "{padded} and {unpadded}");
}
