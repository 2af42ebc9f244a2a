//! The time of a step.

use batchfit_estimate::{Estimate, Estimator, Timing};
use batchfit_model::{Model, ModelConfig};
use batchfit_run::{Attention, Optimizer, Precision, Run, Sharding};

const QWEN: &str = r#"{"model_type": "qwen2", "architectures": ["Qwen2ForCausalLM"], "hidden_size": 1536,
    "intermediate_size": 8960, "num_hidden_layers": 28, "num_attention_heads": 12, "num_key_value_heads": 2,
    "vocab_size": 151936, "tie_word_embeddings": true}"#;

fn estimate(model: &Model, card: &str, batch: u64, run: Run) -> Estimate {
    Estimator::new().with_run(run).with_batch(batch).with_gpu(card.parse().unwrap()).run(model).unwrap()
}

fn seconds(model: &Model, card: &str, batch: u64, run: Run) -> f64 {
    estimate(model, card, batch, run).step_seconds.unwrap()
}

/// Measured by the authors of fitcheck (MIT), fms-acceleration and timm (both Apache-2.0); docs/estimating.md has links.
#[test]
fn published_step_times_are_met_to_three_tenths() {
    let qwen = Model::from_config(&ModelConfig::from_json("qwen", QWEN).unwrap()).unwrap();
    let [mistral, resnet] = ["mistral-7b", "resnet-50"].map(|name| Model::load(name).unwrap());
    let whole_rows = || Run::new().with_checkpointing(true).with_unpadded(true);
    let targets = ["q_proj", "k_proj", "v_proj", "o_proj"].map(str::to_owned).to_vec();
    let lora =
        whole_rows().with_seq_len(1024).with_attention(Attention::Eager).with_lora_rank(32).with_lora_targets(targets);
    let runs = [
        (&qwen, "t4", 2, lora.clone().with_precision(Precision::Int4), 2.695),
        (&qwen, "t4", 2, lora.with_precision(Precision::Fp16), 1.35),
        (&mistral, "a100-80gb", 4, whole_rows().with_seq_len(4096).with_precision(Precision::Bf16), 5.35),
        (&resnet, "3090", 512, Run::new().with_precision(Precision::AmpFp16).with_optimizer(Optimizer::Sgd), 0.62),
    ];
    for (model, card, batch, run, published) in runs {
        let estimate = estimate(model, card, batch, run);
        let ratio = estimate.step_seconds.unwrap() / published;
        assert!((0.7..1.3).contains(&ratio) && estimate.timing == Some(Timing::Compared), "{ratio} on {card}");
    }
}

#[test]
fn recomputing_accumulating_and_exchanging_take_their_time() {
    let model = Model::load("llama-3.1-8b").unwrap();
    let plain = seconds(&model, "h100", 4, Run::new());
    let over_plain = |run| seconds(&model, "h100", 4, run) / plain;
    // A further forward pass, beside one forward and a backward of twice that.
    assert!((1.2..1.34).contains(&over_plain(Run::new().with_checkpointing(true))));
    assert!((3.5..4.1).contains(&over_plain(Run::new().with_accumulation(4))));
    let sharded = || Run::new().with_gpus(8).with_sharding(Sharding::Zero3);
    let slowdown = |card| seconds(&model, card, 1, sharded()) / seconds(&model, card, 1, Run::new());
    assert!(slowdown("4090") > slowdown("h100"), "PCIe is slower than NVLink");
}

#[test]
fn a_time_says_what_it_rests_on() {
    let model = Model::load("gpt2").unwrap();
    let timing = |estimator: Estimator| estimator.run(&model).unwrap().timing;
    assert_eq!(timing(Estimator::new().with_gpu("l4".parse().unwrap())), Some(Timing::Extrapolated));
    assert_eq!(
        [timing(Estimator::new().with_memory(8 << 30)), timing(Estimator::new())],
        [Some(Timing::Nominal), None]
    );
}
