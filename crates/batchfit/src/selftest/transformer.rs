//! Compares a small transformer's estimate with its measured peak.

use batchfit_estimate::Estimator;
use batchfit_model::{Model, ModelConfig};
use batchfit_run::{Attention, Optimizer, Precision, Run};

use super::report::Finding;
use super::trials::{Trials, mib};

const CONFIG: &str = r#"{
    "model_type": "llama", "architectures": ["LlamaForCausalLM"], "vocab_size": 8192, "hidden_size": 128,
    "intermediate_size": 256, "num_hidden_layers": 2, "num_attention_heads": 4, "max_position_embeddings": 128
}"#;
/// The difference between two batches leaves out the interpreter and the context, which no estimate knows.
const BATCHES: [u64; 2] = [4, 36];
pub(super) const EXPECTED: &str = "32 more samples of a small Llama take what is estimated, within 25%";

pub(super) fn config() -> Result<ModelConfig, String> {
    ModelConfig::from_json("a small Llama", CONFIG).map_err(|error| error.to_string())
}

pub(super) fn run() -> Run {
    let run = Run::new().with_seq_len(128).with_precision(Precision::Fp32);
    run.with_optimizer(Optimizer::AdamW).with_attention(Attention::Sdpa).with_keep_outputs(true)
}

pub(super) fn compare(trials: &mut Trials) -> Result<Finding, String> {
    let model = Model::from_config(&config()?).map_err(|error| error.to_string())?;
    let estimate = |batch| Estimator::new().with_run(run()).with_batch(batch).run(&model).map_err(|it| it.to_string());
    let [small, large] = BATCHES;
    let estimated = estimate(large)?.peak_bytes - estimate(small)?.peak_bytes;
    // The first step of all loads kernels and modules, which stay.
    trials.peak(small)?;
    let (at_small, at_large) = (trials.peak(small)?, trials.peak(large)?);
    let measured = at_large.saturating_sub(at_small);
    let is_near = measured.abs_diff(estimated) <= estimated / 4;
    Ok(Finding::judged(is_near, format!("{}, for an estimate of {}", mib(measured), mib(estimated))))
}
