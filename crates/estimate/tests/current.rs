//! The current families, at random dimensions. `xtask/scripts/current_families.py` made the configs and the counts of
//! `current.jsonl`, and the peaks are those of traces.

use batchfit_estimate::Estimator;
use batchfit_model::{Model, ModelConfig};
use batchfit_run::{Mode, Precision, Run};
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Deserialize)]
struct Case {
    config: Value,
    parameters: u64,
    batch: u64,
    seq_len: u64,
    kv_cache_bytes: u64,
    traced: Vec<Traced>,
}

#[derive(Debug, Deserialize)]
struct Traced {
    mode: Mode,
    batch: u64,
    seq_len: u64,
    unpadded: bool,
    peak_bytes: u64,
}

fn cases() -> impl Iterator<Item = Case> {
    include_str!("current.jsonl").lines().map(|line| serde_json::from_str(line).unwrap())
}

fn model(config: &Value) -> Result<Model, batchfit_model::ModelError> {
    Model::from_config(&ModelConfig::from_json("case", &config.to_string())?)
}

fn in_bf16(mode: Mode, batch: u64, seq_len: u64) -> Estimator {
    Estimator::new().with_mode(mode).with_precision(Precision::Bf16).with_batch(batch).with_seq_len(seq_len)
}

#[test]
fn parameters_and_caches_are_exact() {
    for Case { config, parameters, batch, seq_len, kv_cache_bytes, .. } in cases() {
        let estimate = in_bf16(Mode::Infer, batch, seq_len).run(&model(&config).unwrap()).unwrap();
        assert_eq!((estimate.parameters, estimate.kv_cache_bytes), (parameters, kv_cache_bytes), "{config}");
        assert_eq!(estimate.approximation, None, "{config}");
    }
}

#[test]
fn each_peak_that_is_given_is_within_5_percent_of_the_traces() {
    for Case { config, traced, .. } in cases() {
        let model = model(&config).unwrap();
        for trace in &traced {
            let estimator =
                in_bf16(trace.mode, trace.batch, trace.seq_len).with_run(Run::new().with_unpadded(trace.unpadded));
            let peak = estimator.run(&model).unwrap().peak_bytes;
            assert!((peak as f64 / trace.peak_bytes as f64 - 1.0).abs() <= 0.05, "{peak} for {trace:?} of {config}");
        }
        if traced.iter().all(|trace| trace.mode != Mode::Train) {
            assert!(Estimator::new().run(&model).unwrap_err().suits_a_trace(), "{config}");
            assert!(Estimator::new().with_approximate(true).run(&model).unwrap().approximation.is_some(), "{config}");
        }
    }
}

#[test]
fn a_servers_pool_holds_each_sequences_states_too() {
    let model = model(&json!({"model_type": "qwen3_5"})).unwrap();
    let serve = |seq_len| in_bf16(Mode::Serve, 1, seq_len).with_gpu("h100".parse().unwrap()).run(&model).unwrap();
    // 8 of 32 layers attend, with 4 heads of 256. Each of the others has 32 matrices in fp32, and 4 tokens of 8192 channels.
    let states = 24 * (32 * 128 * 128 * 4 + 4 * 8192 * 2);
    for estimate in [serve(256), serve(8192)] {
        let length = estimate.seq_len.unwrap();
        assert_eq!(estimate.kv_cache_bytes, 8 * 2 * 4 * 256 * 2 * length + states);
        assert_eq!(estimate.max_batch, Some(estimate.kv_tokens.unwrap() / length));
    }
}

#[test]
fn older_spellings_give_the_same_model() {
    let text = json!({"hidden_size": 256, "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2});
    let vision = json!({"model_type": "qwen2_5_vl", "depth": 2, "hidden_size": 64});
    let mut flat = text.clone();
    (flat["model_type"], flat["vision_config"]) = ("qwen2_5_vl".into(), vision.clone());
    let nested = json!({"model_type": "qwen2_5_vl", "text_config": text, "vision_config": vision});
    let listed = json!({"model_type": "nemotron_h", "layers_block_type": ["mamba", "mlp", "attention"]});
    for pair in [[flat, nested], [json!({"model_type": "nemotron_h", "hybrid_override_pattern": "M-*"}), listed]] {
        let [older, newer] = pair.map(|config| model(&config).unwrap());
        assert_eq!(older.architecture(), newer.architecture());
    }
}

#[test]
fn no_value_of_a_field_makes_an_estimate_panic() {
    for Case { config, .. } in cases().take(15) {
        let tables = ["", "/text_config", "/vision_config", "/audio_config"];
        let fields = tables.iter().flat_map(|table| {
            let own = config.pointer(table).and_then(Value::as_object).into_iter().flat_map(|fields| fields.keys());
            own.map(move |field| format!("{table}/{field}"))
        });
        for field in fields {
            for value in [json!(0), json!(1), json!(255), json!(1 << 20), json!(u64::MAX), json!([]), Value::Null] {
                let mut changed = config.clone();
                *changed.pointer_mut(&field).unwrap() = value;
                let Ok(model) = model(&changed) else { continue };
                let estimate = in_bf16(Mode::Infer, 1, 16).with_approximate(true).run(&model);
                assert!(estimate.is_err() || estimate.is_ok_and(|it| it.peak_bytes > 0), "{changed}");
            }
        }
    }
}
