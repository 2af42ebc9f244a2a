//! Inference with the models of candle-transformers.

use batchfit_backend::{Attention, ErrorKind, Fill, Mode, Precision, Run, StepSettings, TrialBackend};
use batchfit_backend_candle::CandleBackend;
use batchfit_model::{Blueprint, ModelConfig};
use serde_json::{Value, json};

use crate::{loss, tiny, token_trial, values, with_mask};

fn for_inference(config: &ModelConfig) -> CandleBackend {
    CandleBackend::from_config(config, &StepSettings::new(), Mode::Infer).unwrap()
}

fn has_variable(backend: &CandleBackend, ending: &str) -> bool {
    values(backend).keys().any(|name| name.ends_with(ending))
}

#[test]
fn each_encoder_runs_bare_and_with_its_head() {
    for model_type in ["bert", "distilbert", "roberta", "xlm-roberta", "camembert"] {
        let [bare, with_head] = ["EncoderModel", "EncoderForMaskedLM"].map(|class| {
            let mut backend = for_inference(&tiny(model_type, json!({"architectures": [class]})));
            assert!(has_variable(&backend, "word_embeddings.weight"), "{model_type} is not the stock model");
            loss(&mut backend, &token_trial(Mode::Infer, 3, 5));
            loss(&mut backend, &with_mask(token_trial(Mode::Infer, 2, 7), Fill::Ones));
            backend.describe().unwrap().parameters
        });
        assert!(bare < with_head, "{model_type}");
    }
}

#[test]
fn each_decoder_runs_and_forgets_its_cache() {
    let families = "llama mistral mixtral qwen2 qwen2_moe qwen3 qwen3_moe gemma gemma2 gemma3_text phi3 olmo olmo2";
    let extra = json!({
        "num_local_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 8, "head_dim": 4,
        "shared_expert_intermediate_size": 8, "eos_token_id": [1, 2], "rope_scaling": {"type": "linear", "factor": 2.0},
    });
    for model_type in families.split(' ') {
        let mut backend = for_inference(&tiny(model_type, extra.clone()));
        let first = loss(&mut backend, &token_trial(Mode::Infer, 3, 5).with_steps(1));
        loss(&mut backend, &token_trial(Mode::Infer, 1, 7));
        assert_eq!(loss(&mut backend, &token_trial(Mode::Infer, 3, 5)), first, "{model_type}");

        let generating = |tokens| {
            token_trial(Mode::Generate, 3, 5).with_run(&Run::new().with_mode(Mode::Generate).with_new_tokens(tokens))
        };
        assert_ne!(loss(&mut backend, &generating(8)), loss(&mut backend, &generating(1)), "{model_type}");
        assert_eq!(backend.run(&generating(9)).unwrap().name(), "size_limit", "{model_type}");
    }
}

#[test]
fn a_head_is_tied_as_the_config_says() {
    for (model_type, tied) in [("llama", true), ("llama", false), ("qwen2", true), ("qwen2", false)] {
        let config = tiny(model_type, json!({"tie_word_embeddings": tied}));
        let expected = Blueprint::from_config(&config).unwrap().parameters();
        assert_eq!(for_inference(&config).describe().unwrap().parameters, Some(expected), "{config:?}");
    }
}

#[test]
fn a_nested_language_model_runs_beside_the_weights_of_the_other_parts() {
    let text: Value = serde_json::from_str(&tiny("gemma3_text", json!({})).to_json()).unwrap();
    let whole = json!({
        "model_type": "gemma3", "architectures": ["Gemma3ForConditionalGeneration"], "text_config": text,
        "vision_config": {"hidden_size": 8, "num_attention_heads": 2, "num_hidden_layers": 1},
    });
    let mut backend = for_inference(&ModelConfig::from_json("gemma3", &whole.to_string()).unwrap());
    loss(&mut backend, &token_trial(Mode::Infer, 2, 5));
    assert!(has_variable(&backend, "other_parts.weight"));
}

#[test]
fn what_has_no_stock_model_gets_the_generic_one() {
    for config in [
        tiny("gpt2", json!({})),
        tiny("llama", json!({"head_dim": 8})),
        tiny("bert", json!({"architectures": ["BertForTokenClassification"]})),
    ] {
        let mut backend = for_inference(&config);
        assert!(has_variable(&backend, "embeddings.tokens.weight"), "{config:?}");
        loss(&mut backend, &token_trial(Mode::Infer, 2, 5));
    }
}

#[test]
fn a_stock_model_does_not_train() {
    let error = for_inference(&tiny("llama", json!({}))).run(&token_trial(Mode::Train, 2, 5)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Usage);
}

#[test]
fn a_config_that_cannot_be_built_is_refused_with_the_reason() {
    let build = |config: &_, mode| CandleBackend::from_config(config, &StepSettings::new(), mode).map(drop);
    assert_eq!(build(&tiny("gemma", json!({})), Mode::Infer), Ok(()));
    for (config, mode, part) in [
        (tiny("gemma", json!({})), Mode::Train, "--mode infer"),
        (tiny("t5", json!({})), Mode::Train, "gpt2, bert"),
        (tiny("t5", json!({})), Mode::Infer, "llama, mistral"),
        (tiny("olmo", json!({"intermediate_size": null})), Mode::Infer, "missing field `intermediate_size`"),
        (tiny("phi3", json!({"num_key_value_heads": 0})), Mode::Infer, "`num_key_value_heads` is 0"),
    ] {
        let error = build(&config, mode).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Usage);
        assert!(error.to_string().contains(part), "{error}");
    }
}

#[test]
fn a_backend_refuses_a_run_that_is_not_its_own() {
    let mut backend = for_inference(&tiny("llama", json!({})));
    let mut run = |run: Run| backend.run(&token_trial(Mode::Infer, 2, 5).with_run(&run.with_mode(Mode::Infer)));
    assert_eq!(run(Run::new().with_precision(Precision::Fp32)).unwrap().name(), "fits");
    for (other, words) in [
        (Run::new().with_precision(Precision::Fp16), "asks for precision \"fp16\""),
        (Run::new().with_attention(Attention::Eager), "has no attention"),
    ] {
        let error = run(other).unwrap_err();
        assert!(error.kind() == ErrorKind::Usage && error.to_string().contains(words), "{error}");
    }
}
