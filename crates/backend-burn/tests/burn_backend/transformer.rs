//! The built-in transformer, on the CPU.

use batchfit_backend::conformance::Suite;
use batchfit_backend::{DType, ErrorKind, Fill, Input, Mode, Outcome, Precision, Trial, TrialBackend};
use batchfit_backend_burn::BurnBackend;
use batchfit_model::{Blueprint, ModelConfig};

use crate::{POSITIONS, VOCABULARY, loss, on_cpu, tiny, token_trial, unchanged_by};

fn trainable(config: &ModelConfig) -> BurnBackend {
    BurnBackend::from_config(config, &on_cpu(), Mode::Train).unwrap()
}

fn with_mask(mut trial: Trial, fill: Fill) -> Trial {
    trial.inputs.push(Input::new("attention_mask", DType::I64, trial.inputs[0].shape.clone()).with_fill(fill));
    trial
}

/// Every family with every kind of head.
fn variants() -> Vec<ModelConfig> {
    let class = |name: &str| format!(r#""architectures": ["{name}"]"#);
    vec![
        tiny("gpt2", ""),
        tiny("gpt2", &class("GPT2ForSequenceClassification")),
        tiny("bert", r#""tie_word_embeddings": false"#),
        tiny("bert", &class("BertModel")),
        tiny("bert", &class("BertForSequenceClassification")),
        tiny("bert", &(class("BertForSequenceClassification") + r#", "num_labels": 1"#)),
        tiny("bert", &class("BertForTokenClassification")),
        tiny("roberta", ""),
        tiny("distilbert", &class("DistilBertModel")),
        tiny("llama", r#""head_dim": 6, "attention_bias": true, "mlp_bias": true"#),
        tiny("mistral", &class("MistralModel")),
        tiny("qwen2", r#""tie_word_embeddings": true"#),
    ]
}

#[test]
fn every_parameter_is_counted_and_trained() {
    let presets = ["tiny-gpt2", "tiny-bert", "tiny-llama"].map(|name| ModelConfig::load(name).unwrap());
    for config in presets.into_iter().chain(variants()) {
        let mut backend = trainable(&config);
        let (description, blueprint) = (backend.describe().unwrap(), Blueprint::from_config(&config).unwrap());
        assert_eq!(description.parameters, Some(blueprint.parameters()), "{config:?}");
        assert_eq!(description.signature, Some(blueprint.signature()));
        let mut unchanged = unchanged_by(&mut backend, &token_trial(Mode::Train, 3, 5).with_steps(1));
        // A key's bias adds the same to every score in a row, so its gradient is only rounding noise.
        unchanged.retain(|name| !name.ends_with("key.bias"));
        assert_eq!(unchanged, [""; 0], "{config:?}");
    }
}

#[test]
fn every_variant_runs_in_both_modes_at_the_smallest_size_and_in_half_precision() {
    let precisions = [(Precision::Fp16, burn::tensor::DType::F16), (Precision::Bf16, burn::tensor::DType::BF16)];
    for (config, (precision, dtype)) in variants().into_iter().zip(precisions.into_iter().cycle()) {
        let mut backend = BurnBackend::from_config(&config, &on_cpu().with_precision(precision), Mode::Infer).unwrap();
        for mode in [Mode::Infer, Mode::Train] {
            loss(&mut backend, &token_trial(mode, 1, 1));
            loss(&mut backend, &with_mask(token_trial(mode, 2, 3), Fill::Ones));
        }
        assert!(backend.variables().iter().all(|(_, values)| values.dtype() == dtype));
    }
}

#[test]
fn the_loss_starts_at_chance_and_falls() {
    let without_dropout = r#""embd_pdrop": 0, "attn_pdrop": 0, "resid_pdrop": 0, "hidden_dropout_prob": 0,
        "attention_probs_dropout_prob": 0"#;
    for model_type in ["gpt2", "bert", "llama"] {
        let mut backend = trainable(&tiny(model_type, without_dropout));
        let trial = token_trial(Mode::Train, 4, 8);
        let first = loss(&mut backend, &trial.clone().with_steps(1));
        assert!((first - (VOCABULARY as f32).ln()).abs() < 0.3, "{model_type}: {first}");
        assert!(loss(&mut backend, &trial.with_steps(10)) < first, "{model_type}");
    }
}

#[test]
fn inference_has_no_dropout_and_changes_nothing() {
    let (mut backend, trial) = (trainable(&tiny("gpt2", "")), token_trial(Mode::Infer, 4, 8));
    assert_eq!(loss(&mut backend, &trial), loss(&mut backend, &trial));
    assert_eq!(unchanged_by(&mut backend, &trial).len(), backend.variables().len());
}

#[test]
fn an_attention_mask_is_honoured() {
    let (mut backend, trial) = (trainable(&tiny("llama", "")), token_trial(Mode::Infer, 4, 8));
    let unmasked = loss(&mut backend, &trial);
    assert_eq!(loss(&mut backend, &with_mask(trial.clone(), Fill::Ones)), unmasked);
    assert_ne!(loss(&mut backend, &with_mask(trial, Fill::Random)), unmasked);
}

#[test]
fn a_length_past_the_position_limit_is_a_size_limit() {
    for (model_type, limit) in [("gpt2", POSITIONS), ("llama", POSITIONS), ("roberta", POSITIONS - 2)] {
        let mut backend = trainable(&tiny(model_type, ""));
        loss(&mut backend, &token_trial(Mode::Train, 1, limit));
        assert!(matches!(backend.run(&token_trial(Mode::Train, 1, limit + 1)), Ok(Outcome::SizeLimit(_))));
    }
}

#[test]
fn an_unknown_family_is_refused_before_any_weight_is_made() {
    let built = BurnBackend::from_config(&tiny("mamba", ""), &Default::default(), Mode::Train);
    assert_eq!(built.unwrap_err().kind(), ErrorKind::Usage);
}

#[test]
fn it_conforms() {
    let suite = Suite::new().with_wrong_shapes("(-1, 2, 3)".parse().unwrap()).with_too_large(1 << 50);
    suite.run(&mut trainable(&tiny("gpt2", ""))).unwrap();
}
