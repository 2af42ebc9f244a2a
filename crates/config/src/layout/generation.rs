//! What TRL's trainers that generate hold and accept. Axolotl has the same keys in a table of their own.

use super::keys::{Found, Keys, Stated};
use super::task;
use crate::{ConfigError, Demand, Frozen, Generation, Reading, Role, Rule, Samples, Trainer};

/// TRL cuts no prompt. Most are shorter than this, and its earlier releases cut them at half of it.
pub(super) const USUAL_PROMPT: u64 = 1024;
const VLLM_SHARE: f64 = 0.3;

pub(super) fn new_tokens(keys: &Keys<'_>) -> Result<Stated<u64>, ConfigError> {
    const DEFAULT: u64 = 512;
    let names = ["max_completion_length", "generation_kwargs.max_new_tokens", "generation_kwargs.max_tokens"];
    Ok(super::tool::length_or(keys, &names, None)?.unwrap_or(Stated::assumed(DEFAULT)))
}

/// The longest sequence that a vLLM on the same card takes. No other generator heeds the key.
pub(super) fn vllms_limit(keys: &Keys<'_>) -> Found<u64> {
    if has_vllm_beside(keys)? { keys.longest(&["vllm_max_model_length"]) } else { Ok(None) }
}

fn has_vllm_beside(keys: &Keys<'_>) -> Result<bool, ConfigError> {
    let is_elsewhere = keys.one_of(&["vllm_mode"], &["colocate", "server"])?.is_some_and(|mode| mode.value == "server");
    Ok(keys.if_on(&["use_vllm"], ())?.is_some() && !is_elsewhere)
}

/// `keys` are the trainer's own. `vllm_share` is the tool's, where it has a key for that elsewhere.
pub(super) fn read(
    keys: &Keys<'_>,
    trainer: Trainer,
    vllm_share: Option<f64>,
    reading: &mut Reading,
) -> Result<(), ConfigError> {
    let samples = match (keys.positive(&["generation_batch_size"])?, keys.positive(&["steps_per_generation"])?) {
        (Some(total), _) => {
            reading.rules.push(Rule { key: total.key_or(""), demand: Demand::Divides(total.value) });
            Samples::InAll(total.value)
        }
        (None, Some(batches)) => Samples::Batches(batches.value),
        (None, None) => Samples::OfAStep,
    };
    if trainer != Trainer::Distillation {
        let default = Stated::assumed(if trainer == Trainer::Rloo { 2 } else { 8 });
        let group = keys.positive(&["num_generations"])?.unwrap_or(default);
        let rule = |group: &Stated<u64>, samples| Rule {
            key: group.key_or("num_generations"),
            demand: Demand::Groups(samples, group.value),
        };
        reading.rules.push(rule(&group, samples));
        let evaluated = keys.positive(&["num_generations_eval"])?.unwrap_or(group);
        reading.evaluation.rules.push(rule(&evaluated, Samples::Batches(1)));
    }

    let by_vllm = keys.if_on(&["use_vllm"], ())?.is_some();
    let share = keys.fraction(&["vllm_gpu_memory_utilization"])?.map(|share| share.value).or(vllm_share);
    reading.method.generation = Some(Generation {
        new_tokens: new_tokens(keys)?.value,
        samples,
        by_vllm,
        vllm_share: if has_vllm_beside(keys)? { share.unwrap_or(VLLM_SHARE) } else { 0.0 },
        vllm_gpus: keys.positive(&["vllm_tensor_parallel_size"])?.map_or(1, |gpus| gpus.value),
    });

    let beta = keys.parsed(&["beta"], "a number", |text| text.parse::<f64>().ok())?;
    let has_penalty =
        trainer != Trainer::Distillation && beta.map_or(trainer == Trainer::Rloo, |beta| beta.value != 0.0);
    if has_penalty && reading.run.lora_rank.unwrap_or(0) == 0 {
        reading.method.frozen.push(task::reference());
    }
    reading.method.frozen.extend(task::named(keys, &["reward_model_name_or_path"], Role::Reward)?);
    if let Some(functions) = keys.list(&["reward_funcs"])? {
        // A function is named by its module's path, and a model by its owner or its folder.
        let models = functions.value.iter().filter(|name| name.contains('/'));
        let frozen = |name: &&str| Frozen { role: Role::Reward, named: Some((name.to_string(), functions.key_or(""))) };
        reading.method.frozen.extend(models.map(frozen));
    }
    Ok(())
}
