//! Estimates against figures from elsewhere. docs/estimating.md says how `peaks.jsonl` was measured.

use batchfit_estimate::Estimator;
use batchfit_model::{Model, ModelConfig};
use batchfit_run::{Attention, KvDtype, Mode, Precision, Run};
use serde::Deserialize;

#[derive(Debug, Deserialize)]
struct Case {
    config: serde_json::Value,
    mode: Mode,
    precision: Precision,
    attention: Attention,
    batch: u64,
    seq_len: Option<u64>,
    checkpointing: bool,
    lora_targets: Option<Vec<String>>,
    peak_bytes: u64,
    /// With an attention mask, for a model that takes one.
    padded_peak_bytes: Option<u64>,
}

fn model(config: &str) -> Model {
    Model::from_config(&ModelConfig::from_json("case", config).unwrap()).unwrap()
}

#[test]
fn peaks_are_within_a_few_percent_of_pytorchs() {
    let error = |line| {
        let case: Case = serde_json::from_str(line).unwrap();
        let mut estimator = Estimator::new().with_mode(case.mode).with_precision(case.precision).with_batch(case.batch);
        estimator = estimator.with_attention(case.attention).with_checkpointing(case.checkpointing);
        if let Some(length) = case.seq_len {
            estimator = estimator.with_seq_len(length);
        }
        if let Some(targets) = &case.lora_targets {
            estimator = estimator.with_lora_rank(16).with_lora_targets(targets);
        }
        let error = |estimator: Estimator, reference: u64| {
            let peak = estimator.run(&model(&case.config.to_string())).unwrap().peak_bytes;
            let error = (peak as f64 / reference as f64 - 1.0).abs();
            assert!(error <= 0.06, "{peak} for {reference} in {case:?}");
            error
        };
        let unpadded = error(estimator.clone().with_run(Run::new().with_unpadded(true)), case.peak_bytes);
        unpadded.max(error(estimator, case.padded_peak_bytes.unwrap_or(case.peak_bytes)))
    };
    let mut errors: Vec<f64> = include_str!("peaks.jsonl").lines().map(error).collect();
    errors.sort_by(f64::total_cmp);
    assert!(errors.len() >= 20 && errors[errors.len() / 2] <= 0.005, "{errors:?}");
}

#[test]
fn the_cache_knows_groups_windows_latents_and_its_own_type() {
    let bytes = |model: &Model, dtype| {
        let estimator = Estimator::new().with_mode(Mode::Generate).with_precision(Precision::Bf16).with_seq_len(8192);
        estimator.with_kv_dtype(dtype).run(model).unwrap().kv_cache_bytes
    };
    let llama = Model::load("llama-3.1-8b").unwrap();
    assert_eq!((bytes(&llama, KvDtype::Auto), bytes(&llama, KvDtype::Fp8)), (1 << 30, 1 << 29));
    assert_eq!(bytes(&model(r#"{"model_type": "mistral"}"#), KvDtype::Auto), 536_739_840);
    assert_eq!(bytes(&model(r#"{"model_type": "deepseek_v3"}"#), KvDtype::Auto), 575_668_224);
}

/// vLLM 0.19 on one H100 at a utilization of 0.95, from the logs published in llm-d-incubation/llm-d-planner.
#[test]
fn serving_is_close_to_vllms_logs() {
    for (preset, logged) in [("llama-3.1-8b", 476_016.0), ("qwen2.5-7b", 1_096_000.0), ("qwen3-8b", 418_688.0)] {
        let estimator = Estimator::new().with_mode(Mode::Serve).with_seq_len(8192).with_utilization(0.95);
        let estimate = estimator.with_gpu("h100".parse().unwrap()).run(&Model::load(preset).unwrap()).unwrap();
        assert!((estimate.kv_tokens.unwrap() as f64 / logged - 1.0).abs() < 0.02, "{preset}: {:?}", estimate.kv_tokens);
        assert_eq!(estimate.max_batch, Some(estimate.kv_tokens.unwrap() / 8192));
    }
}
