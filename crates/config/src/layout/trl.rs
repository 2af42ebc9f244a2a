//! Tells from its keys whether a config is TRL's, and for which trainer. The command chooses that, and not the file.

use super::keys::{Found, Keys, Stated};
use super::uncounted::{self, mentions};
use crate::{ConfigError, Key};

const SFT_KEYS: [&str; 7] = [
    "packing",
    "packing_strategy",
    "eval_packing",
    "dataset_text_field",
    "dataset_kwargs",
    "assistant_only_loss",
    "completion_only_loss",
];
const SFT_LOSSES: [&str; 3] = ["nll", "chunked_nll", "dft"];
/// Those of DPO, KTO, BCO, CPO and ORPO. They share `beta`, so each is counted as DPO, which holds the most.
const PREFERENCE_KEYS: [&str; 23] = [
    "beta",
    "label_smoothing",
    "loss_weights",
    "precompute_ref_*",
    "sync_ref_model",
    "ref_model_mixup_alpha",
    "ref_model_sync_steps",
    "ref_adapter_name",
    "reference_free",
    "f_divergence_type",
    "f_alpha_divergence_coef",
    "ld_alpha",
    "rpo_alpha",
    "discopop_tau",
    "use_weighting",
    "*desirable_weight",
    "cpo_alpha",
    "simpo_gamma",
    "max_prompt_length",
    "max_completion_length",
    "dpo*",
    "kto*",
    "orpo*",
];
/// Those of GRPO, RLOO, PPO and online DPO.
pub(super) const ONLINE_KEYS: [&str; 32] = [
    "num_generations*",
    "use_vllm",
    "vllm_*",
    "reward_funcs",
    "reward_weights",
    "scale_rewards",
    "reward_clip_range",
    "generation_batch_size",
    "steps_per_generation",
    "generation_kwargs",
    "num_iterations",
    "epsilon",
    "epsilon_high",
    "importance_sampling_level",
    "mask_truncated_completions",
    "top_entropy_quantile",
    "entropy_coef",
    "normalize_advantages",
    "log_completions",
    "ds3_gather_for_generation",
    "use_transformers_*",
    "temperature",
    "top_p",
    "min_p",
    "max_new_tokens",
    "missing_eos_penalty",
    "judge",
    "num_ppo_epochs",
    "response_length",
    "kl_coef",
    "cliprange*",
    "grpo*",
];
const ONLINE_LOSSES: [&str; 8] = ["grpo", "dr_grpo", "dapo", "bnpo", "cispo", "sapo", "luspo", "vespo"];
/// Those that several trainers have, and transformers' own scripts do not.
const SHARED_KEYS: [&str; 10] = [
    "use_peft",
    "model_init_kwargs",
    "loss_type",
    "padding_free",
    "dataset_num_proc",
    "dataset_train_split",
    "dataset_test_split",
    "truncation_mode",
    "activation_offloading",
    "lora_task_type",
];
/// Those that 1.20 does not have, and so tell of an earlier release or a script.
const FORMER_KEYS: [&str; 6] =
    ["torch_dtype", "max_seq_length", "max_prompt_length", "warmup_ratio", "overwrite_output_dir", "use_lora"];
/// Where a file with none of a trainer's keys may still say what it is for.
const NAMES: [&str; 4] = ["dataset_name", "output_dir", "run_name", "hub_model_id"];
const PREFERENCE_WORDS: [&str; 8] = ["dpo", "kto", "orpo", "cpo", "preference", "preferences", "binarized", "rlhf"];
const ONLINE: &str = "training on generated text, as in GRPO";

pub(super) fn is_trl(keys: &Keys<'_>) -> bool {
    keys.any(&SFT_KEYS) || keys.any(&SHARED_KEYS) || keys.any(&PREFERENCE_KEYS)
}

/// Whether the defaults of 1.20 hold, where they differ from earlier ones.
pub(super) fn is_current(keys: &Keys<'_>) -> bool {
    is_trl(keys) && !keys.any(&FORMER_KEYS)
}

/// `None` for supervised training.
pub(super) fn task(keys: &Keys<'_>) -> Found<String> {
    // Of the trainers with this key, only those that generate lack `max_length`.
    if let Some(key) = keys.present(&["max_completion_length"]).filter(|_| !keys.any(&["max_length"])) {
        return Err(uncounted::refusal(keys, &key, ONLINE));
    }
    let by_loss = preference_loss(keys)?;
    let preference = keys.present(&PREFERENCE_KEYS).or(by_loss).or_else(|| named_for_preferences(keys));
    let reward = keys.present(&["center_rewards_coefficient"]).or_else(|| {
        let head = keys.word(&["lora_task_type"]).ok()??;
        head.key.filter(|_| head.value == "seq_cls")
    });
    let task = |name: &str, key: Option<Key>| key.map(|key| Stated::at(key, name.to_owned()));
    Ok(task("rm", reward).or(task("dpo", preference)))
}

fn preference_loss(keys: &Keys<'_>) -> Result<Option<Key>, ConfigError> {
    let Some(Stated { value: losses, key: Some(key) }) = keys.list(&["loss_type"])? else { return Ok(None) };
    if losses.iter().any(|loss| ONLINE_LOSSES.contains(loss)) {
        return Err(uncounted::refusal(keys, &key, ONLINE));
    }
    Ok(losses.iter().any(|loss| !SFT_LOSSES.contains(loss)).then_some(key))
}

/// DPO needs no key of its own. Taking a name's word for it can only make the size smaller.
fn named_for_preferences(keys: &Keys<'_>) -> Option<Key> {
    if keys.any(&SFT_KEYS) || keys.any(&["loss_type"]) {
        return None;
    }
    let mut names = keys.all(&NAMES);
    names.find(|(_, node)| node.scalar().is_some_and(|name| mentions(name, &PREFERENCE_WORDS))).map(|(key, _)| key)
}
