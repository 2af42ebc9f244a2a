//! Reading configs: sources, spellings, encodings and refusals.

use std::fs;

use batchfit_model::{ModelConfig, ModelError};
use batchfit_spec::{DType, Signature};
use serde_json::{Map, Value, json};
use tempfile::TempDir;

fn read(config: Value) -> ModelConfig {
    ModelConfig::from_json("net", &config.to_string()).unwrap()
}

fn fields(config: &ModelConfig) -> Value {
    serde_json::from_str(&config.to_json()).unwrap()
}

fn load_bytes(bytes: &[u8]) -> Result<ModelConfig, ModelError> {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("config.json"), bytes).unwrap();
    ModelConfig::load(folder.path().to_str().unwrap())
}

#[test]
fn a_file_and_its_folder_read_alike() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("config.json");
    fs::write(&file, r#"{"model_type": "bert"}"#).unwrap();
    for path in [folder.path(), &file].map(|path| path.to_str().unwrap()) {
        let config = ModelConfig::load(path).unwrap();
        assert_eq!((config.name(), config.family()), (path, "bert"));
    }
    assert_eq!(ModelConfig::load("DistilGPT2").unwrap().name(), "distilgpt2");
}

#[test]
fn encodings_and_line_endings_do_not_matter() {
    let text = "{\r\n\"model_type\": \"gpt2\",\r\n\"note\": \"größe\"\r\n}\r\n";
    let clean = fields(&read(json!({"model_type": "gpt2", "note": "größe"})));
    let marked = format!("\u{feff}{text}");
    let little: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let big: Vec<u8> = marked.encode_utf16().flat_map(u16::to_be_bytes).collect();
    for bytes in [text.as_bytes(), marked.as_bytes(), &little, &big] {
        assert_eq!(fields(&load_bytes(bytes).unwrap()), clean);
    }
}

#[test]
fn pythons_non_finite_numbers_are_read_and_strings_are_left_alone() {
    let text = r#"{"model_type": "mamba2", "range": [-Infinity, -1, Infinity], "x": NaN,
                   "note": "NaN \" Infinity \\"}"#;
    let config = fields(&ModelConfig::from_json("net", text).unwrap());
    assert_eq!(config["range"], json!(["-Infinity", -1, "Infinity"]));
    assert_eq!(config["note"], r#"NaN " Infinity \"#);
}

#[test]
fn version_5_spellings_appear_under_their_version_4_names() {
    let scaled = fields(&read(json!({
        "model_type": "llama", "dtype": "bfloat16",
        "rope_parameters": {"rope_theta": 500_000.0, "rope_type": "llama3", "factor": 8.0},
    })));
    assert_eq!(scaled["torch_dtype"], "bfloat16");
    assert_eq!(scaled["rope_theta"], 500_000.0);
    assert_eq!(scaled["rope_scaling"], json!({"rope_type": "llama3", "factor": 8.0}));

    let plain = fields(&read(json!({
        "model_type": "qwen2", "sliding_window": null,
        "rope_parameters": {"rope_theta": 1e6, "rope_type": "default"},
    })));
    assert_eq!(plain["rope_scaling"], Value::Null);
    assert_eq!(plain["sliding_window"], plain["max_position_embeddings"]);
}

#[test]
fn a_config_stays_small_and_survives_the_trip_to_a_worker() {
    let labels: Map<_, _> = (0..21_843).map(|n| (n.to_string(), json!("label"))).collect();
    let config = read(json!({
        "model_type": "bert", "id2label": labels, "label2id": labels,
        "quantization_config": {"bits": 4, "ignore": vec!["layer.mlp.gate"; 5000]},
    }));
    assert_eq!(fields(&config)["num_labels"], 21_843);
    assert_eq!(fields(&config)["quantization_config"], json!({"bits": 4}));
    let sent = serde_json::to_string(&config).unwrap();
    assert!(sent.len() < 1024, "{sent}");
    assert_eq!(serde_json::from_str::<ModelConfig>(&sent).unwrap(), config);
}

#[test]
fn any_text_model_has_a_signature() {
    let signature = |config| read(config).signature();
    let ids = |vocabulary, length| {
        Signature::new()
            .with_input("input_ids", DType::I64, ["batch_size", "seq_len"])
            .with_vocabulary(vocabulary)
            .with_default_length("seq_len", length)
    };
    let short = json!({"model_type": "opt", "vocab_size": 99, "max_position_embeddings": 64});
    assert_eq!(signature(short).unwrap(), ids(99, 64).with_limit("seq_len", 64));
    let nested = json!({"model_type": "gemma3", "text_config": {"model_type": "gemma3_text"}});
    assert_eq!(signature(nested).unwrap(), ids(262_208, 128).with_limit("seq_len", 131_072));
    let relative = json!({
        "model_type": "t5", "vocab_size": 99, "n_positions": 512,
        "relative_attention_num_buckets": 32,
    });
    assert_eq!(signature(relative).unwrap(), ids(99, 128));

    let speech = json!({"model_type": "whisper", "vocab_size": 99, "num_mel_bins": 80});
    for config in [json!({"model_type": "vit"}), speech] {
        assert!(matches!(signature(config), Err(ModelError::Unsupported { .. })));
    }
}

#[test]
fn malformed_files_are_refused() {
    let settings: Map<_, _> = (0..5000).map(|n| (format!("key{n}"), json!(n))).collect();
    let crowded = json!({"model_type": "bert", "extra_config": settings}).to_string();
    let messages = [
        "",
        "[1]",
        "{\n\"model_type\": \"be",
        "{'model_type': 'bert'}",
        "version https://git-lfs.github.com/spec/v1",
        &"[".repeat(100_000),
        &format!("[{}0]", "0,".repeat(300_000)),
        &" ".repeat(9 << 20),
        &crowded,
    ]
    .map(|text| ModelConfig::from_json("net", text).unwrap_err().to_string());
    insta::assert_snapshot!(messages.join("\n"));
    assert!(matches!(load_bytes(b"\x80\x02\xff"), Err(ModelError::Malformed { .. })));
}

#[test]
fn nonsense_is_refused_with_its_field() {
    let messages = [
        r#""vocab_size": 10"#,
        r#""model_type": "gpt2", "n_head": 0"#,
        r#""model_type": "gpt2", "n_head": 7"#,
        r#""model_type": "gpt2", "n_layer": 99999999999999999999999"#,
        r#""model_type": "gpt2", "attn_pdrop": 1.5"#,
        r#""model_type": "gpt2", "architectures": "GPT2Model""#,
        r#""model_type": "bert", "hidden_size": NaN"#,
        r#""model_type": "bert", "hidden_size": null"#,
        r#""model_type": "bert", "intermediate_size": 2.5"#,
        r#""model_type": "roberta", "max_position_embeddings": 2"#,
        r#""model_type": "llama", "num_key_value_heads": 5"#,
        r#""model_type": "llama", "head_dim": 7"#,
        r#""model_type": "llama", "tie_word_embeddings": "yes""#,
        r#""model_type": "llava", "text_config": {"vocab_size": -1}"#,
    ]
    .map(|fields| ModelConfig::from_json("net", &format!("{{{fields}}}")).unwrap_err().to_string());
    insta::assert_snapshot!(messages.join("\n"));
}

/// Only the local checks give `ModelError::Source`, so none of these reached for the hub.
#[test]
fn wrong_sources_are_refused_without_the_network() {
    let messages = [
        "",
        "tiny_gtp2",
        "./missing",
        "missing/Config.JSON",
        "runs/3/final",
        "tests/missing",
        "tests",
        "two words",
        "acme/net@../other",
        "https://hub.invalid/acme/net",
    ]
    .map(|source| match ModelConfig::load(source) {
        Err(error @ ModelError::Source { .. }) => error.to_string(),
        other => panic!("{source}: {other:?}"),
    });
    insta::assert_snapshot!(messages.join("\n"));
}

#[test]
fn weights_and_adapters_point_to_the_config() {
    let folder = TempDir::new().unwrap();
    let weights = folder.path().join("model.safetensors");
    fs::write(&weights, [0; 16]).unwrap();
    fs::write(folder.path().join("adapter_config.json"), "{}").unwrap();
    for (path, hint) in [(weights.as_path(), "holds weights"), (folder.path(), "base model")] {
        let error = ModelConfig::load(path.to_str().unwrap()).unwrap_err();
        assert!(error.to_string().contains(hint), "{error}");
    }
}

#[test]
#[cfg(not(feature = "hub"))]
fn a_hub_id_names_the_feature_that_it_needs() {
    for id in ["owner/name", "owner/name/net.gguf", "owner/name/model.safetensors@v2"] {
        let error = batchfit_model::Model::load(id).unwrap_err().to_string();
        assert!(error.contains("cargo feature `hub`"), "{error}");
    }
}
