//! Architectures against the models that transformers builds.

use batchfit_model::architecture::{Activation, Block, Body, Layout, Output, Positions};
use batchfit_model::{Model, ModelConfig, ModelError};
use serde_json::{Value, json};

fn describe(config: &Value) -> Result<Model, ModelError> {
    Model::from_config(&ModelConfig::from_json("net", &config.to_string())?)
}

fn blocks(config: Value) -> Vec<Block> {
    match describe(&config).unwrap().architecture().body.clone() {
        Body::Single(stack) | Body::EncoderDecoder { decoder: stack, .. } => stack.blocks,
        Body::ResNet(_) => Vec::new(),
    }
}

/// Each row holds a config, and the parameters of the class that transformers 5.27 builds from it.
/// T5's rows count an untied head, as a loaded checkpoint has it.
fn rows() -> Vec<Value> {
    let lines =
        include_str!("fixtures/families.jsonl").lines().chain(include_str!("fixtures/parameters.jsonl").lines());
    lines.map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn every_family_and_head_has_transformers_count() {
    assert!(rows().len() > 100);
    for row in rows() {
        assert_eq!(row["parameters"], describe(&row["config"]).unwrap().parameters(), "{row}");
    }
}

#[test]
fn presets_are_exact() {
    for (name, parameters) in [
        ("llama-3.1-8b", 8_030_261_248),
        ("llama-3.1-70b", 70_553_706_496),
        ("mistral-7b", 7_248_023_552),
        ("qwen2.5-7b", 7_615_616_512),
        ("qwen3-8b", 8_190_735_360),
        ("t5-small", 60_506_624),
        ("vit-base", 86_567_656),
        ("resnet-50", 25_557_032),
    ] {
        let model = Model::from_config(&ModelConfig::load(name).unwrap()).unwrap();
        assert_eq!((model.parameters(), model.approximation()), (parameters, None), "{name}");
    }
}

#[test]
fn each_family_slides_its_own_layers() {
    let marked = ["full_attention", "sliding_attention", "sliding_attention", "full_attention"];
    for (mut config, expected) in [
        (json!({"model_type": "llama"}), "----"),
        (json!({"model_type": "mistral"}), "wwww"),
        (json!({"model_type": "gemma2"}), "w-w-"),
        (json!({"model_type": "gpt_oss"}), "w-w-"),
        (json!({"model_type": "gpt_oss", "layer_types": marked}), "-ww-"),
        (json!({"model_type": "gemma3_text", "sliding_window_pattern": 3}), "ww-w"),
        (json!({"model_type": "qwen2", "max_window_layers": 2}), "----"),
        (json!({"model_type": "qwen2", "max_window_layers": 2, "use_sliding_window": true}), "--ww"),
        (json!({"model_type": "qwen2_moe", "max_window_layers": 2, "use_sliding_window": true}), "w---"),
    ] {
        (config["num_hidden_layers"], config["sliding_window"]) = (4.into(), 99.into());
        let mark = |block: &Block| if block.attention().unwrap().window == Some(99) { 'w' } else { '-' };
        assert_eq!(blocks(config.clone()).iter().map(mark).collect::<String>(), expected, "{config}");
    }
}

#[test]
fn both_spellings_give_one_architecture() {
    let architecture = |config| describe(&config).unwrap().architecture().clone();
    let neox = json!({"model_type": "gpt_neox", "rotary_pct": 0.5, "rotary_emb_base": 500});
    let rope = json!({"partial_rotary_factor": 0.5, "rope_theta": 500, "rope_type": "default"});
    assert_eq!(blocks(neox.clone())[0].attention().unwrap().rotary, 48);
    assert_eq!(architecture(neox), architecture(json!({"model_type": "gpt_neox", "rope_parameters": rope})));

    let flan = architecture(json!({"model_type": "t5", "tie_word_embeddings": false}));
    assert!(matches!(flan.output, Output::LanguageModel { tied: false, .. }));
    let saved_again = json!({"model_type": "t5", "tie_word_embeddings": true, "scale_decoder_outputs": false});
    assert_eq!(flan, architecture(saved_again));
}

#[test]
fn families_differ_in_what_a_count_does_not_show() {
    let first = |config| blocks(config)[0];
    let gemma = first(json!({"model_type": "gemma2"}));
    assert!(gemma.attention().unwrap().softcap && gemma.layout == Layout::Sandwich);
    assert_eq!(
        first(json!({"model_type": "gemma", "hidden_act": "gelu"})).mlp.unwrap().activation,
        Activation::GeluTanh
    );
    let flan = first(json!({"model_type": "t5", "feed_forward_proj": "gated-gelu"}));
    assert_eq!((flan.mlp.unwrap().activation, flan.mlp.unwrap().inner_dropout), (Activation::GeluWrittenOut, 0.1));
    let distilbert = first(json!({"model_type": "distilbert"}));
    assert_eq!((distilbert.attention().unwrap().output_dropout, distilbert.mlp.unwrap().output_dropout), (0.0, 0.1));
    let bert = first(json!({"model_type": "bert"}));
    assert_eq!(
        (bert.attention().unwrap().output.name, bert.mlp.unwrap().down.name),
        ("attention.output.dense", "output.dense")
    );

    let falcon = describe(&json!({"model_type": "falcon", "alibi": true})).unwrap();
    let Body::Single(stack) = &falcon.architecture().body else { panic!("{falcon:?}") };
    assert_eq!((stack.positions, stack.blocks[0].attention().unwrap().rotary), (Positions::Alibi, 0));
}

#[test]
fn a_quantised_checkpoint_gives_its_bits_with_the_scales() {
    let groups = json!({"group_0": {"weights": {"num_bits": 4, "group_size": 128, "symmetric": true}}});
    for (settings, method, bits) in [
        (json!({"quant_method": "gptq", "bits": 4, "group_size": 128}), "gptq", Some(4.15625)),
        (json!({"quant_method": "AWQ", "bits": 4, "group_size": -1}), "awq", Some(4.0)),
        (json!({"load_in_4bit": true}), "bitsandbytes", Some(4.5)),
        (json!({"quant_method": "bitsandbytes", "load_in_8bit": true}), "bitsandbytes", Some(8.0)),
        (json!({"quant_method": "fp8", "weight_block_size": [8, 8]}), "fp8", Some(8.5)),
        (json!({"quant_method": "mxfp4"}), "mxfp4", Some(4.25)),
        (json!({"quant_method": "compressed-tensors", "config_groups": groups}), "compressed-tensors", Some(4.125)),
        (json!({"quant_method": "gptq", "bits": -3}), "gptq", None),
    ] {
        let model = describe(&json!({"model_type": "llama", "dtype": "float16", "quantization_config": settings}));
        let stored = model.unwrap().stored().clone();
        assert_eq!((stored.quantization.as_deref(), stored.quantized_bits), (Some(method), bits));
        assert_eq!((stored.dtype.as_deref(), stored.only_experts_quantized), (Some("float16"), method == "mxfp4"));
    }
}

#[test]
fn nonsense_is_refused_with_its_field() {
    for (config, cause) in [
        (json!({"model_type": "mixtral", "num_experts_per_tok": 9}), "`num_experts_per_tok` is 9"),
        (json!({"model_type": "t5", "num_decoder_layers": 1025}), "from 1 to 1024"),
        (json!({"model_type": "bart", "decoder_attention_heads": 7}), "does not divide `d_model`"),
        (json!({"model_type": "gemma2", "layer_types": ["full_attention"]}), "a list of 26 names"),
        (json!({"model_type": "gemma3", "vision_config": {"patch_size": 0}}), "`vision_config.patch_size` is 0"),
        (json!({"model_type": "resnet", "depths": [1]}), "`depths` has 1 stages"),
        (json!({"model_type": "llama", "hidden_size": 1 << 20, "num_hidden_layers": 1024}), "1000 trillion"),
    ] {
        let error = describe(&config).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn no_value_of_a_field_gives_a_model_that_cannot_be_estimated() {
    let mut rows = rows();
    rows.sort_by_key(|row| row["config"]["model_type"].to_string());
    rows.dedup_by_key(|row| row["config"]["model_type"].clone());
    for row in rows {
        let whole = ModelConfig::from_json("net", &row["config"].to_string()).unwrap().to_json();
        let whole: Value = serde_json::from_str(&whole).unwrap();
        for field in whole.as_object().unwrap().keys() {
            for value in [json!(0), json!(1), json!(1 << 20), json!(u64::MAX), json!([]), Value::Null] {
                let mut config = whole.clone();
                config[field] = value;
                let Ok(model) = describe(&config) else { continue };
                assert!((1..1 << 50).contains(&model.parameters()), "{config}");
                for attention in blocks(config.clone()).iter().filter_map(Block::attention) {
                    assert!(attention.head_dim > 0 && attention.heads % attention.kv_heads == 0, "{config}");
                }
            }
        }
    }
}
