//! Tells from its keys whether a config is TRL's, and for which trainer. The command chooses that, and not the file.

use batchfit_run::Run;

use crate::layout::keys::{Found, Keys, Stated};
use crate::layout::uncounted::mentions;
use crate::layout::{generation, task, tool, training_arguments};
use crate::node::Node;
use crate::{ConfigError, Key, Program, Reading, Role, Trainer};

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
const DPO_KEYS: [&str; 9] = [
    "loss_weights",
    "ref_adapter_name",
    "reference_free",
    "f_divergence_type",
    "f_alpha_divergence_coef",
    "ld_alpha",
    "rpo_alpha",
    "discopop_tau",
    "use_weighting",
];
/// Those that do not tell DPO, KTO, ORPO and CPO apart.
const PREFERENCE_KEYS: [&str; 7] = [
    "beta",
    "label_smoothing",
    "precompute_ref_*",
    "sync_ref_model",
    "ref_model_*",
    "max_prompt_length",
    "max_completion_length",
];
const RLOO_KEYS: [&str; 2] = ["normalize_advantages", "reward_clip_range"];
/// Those of GRPO, most of which RLOO has too.
const ONLINE_KEYS: [&str; 20] = [
    "num_generations*",
    "use_vllm",
    "vllm_*",
    "reward_funcs",
    "reward_weights",
    "reward_model_name_or_path",
    "scale_rewards",
    "generation_batch_size",
    "steps_per_generation",
    "generation_kwargs",
    "num_iterations",
    "epsilon*",
    "importance_sampling_level",
    "mask_truncated_completions",
    "top_entropy_quantile",
    "entropy_coef",
    "log_completions",
    "ds3_gather_for_generation",
    "temperature",
    "top_p",
];
const ONLINE_LOSSES: [&str; 8] = ["grpo", "dr_grpo", "dapo", "bnpo", "cispo", "sapo", "luspo", "vespo"];
/// Those that several trainers have, and transformers' own scripts do not.
const SHARED_KEYS: [&str; 11] = [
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
    "accelerate_config",
];
/// Those that 1.20 does not have, and so tell of an earlier release or a script.
const FORMER_KEYS: [&str; 9] = [
    "torch_dtype",
    "max_seq_length",
    "max_prompt_length",
    "warmup_ratio",
    "overwrite_output_dir",
    "evaluation_strategy",
    "use_lora",
    "dataset_mix*",
    "chat_template",
];
/// Where a file with none of a trainer's keys may still say what it is for.
const NAMES: [&str; 5] = ["output_dir", "run_name", "hub_model_id", "dataset_name", "datasets"];
/// Pairs, for a trainer that is not known.
const PREFERENCE: &str = "preference";

pub(in crate::layout) fn is_trl(keys: &Keys<'_>) -> bool {
    let by_keys = [&SFT_KEYS[..], &SHARED_KEYS, &DPO_KEYS, &PREFERENCE_KEYS, &ONLINE_KEYS, &RLOO_KEYS];
    let of_one_trainer = ["*desirable_weight", "center_rewards_coefficient", "teacher_model_name_or_path"];
    keys.context.trainer.is_some() || keys.any(&of_one_trainer) || by_keys.into_iter().any(|names| keys.any(names))
}

/// Whether the defaults of 1.20 hold, where they differ from earlier ones.
pub(super) fn is_current(keys: &Keys<'_>) -> bool {
    is_trl(keys) && !keys.any(&FORMER_KEYS)
}

pub(super) fn generates(trainer: Trainer) -> bool {
    matches!(trainer, Trainer::Grpo | Trainer::Rloo | Trainer::Distillation)
}

pub(super) fn is_supervised(keys: &Keys<'_>) -> bool {
    keys.context.trainer.map_or_else(|| matches!(task(keys), Ok(None)), |trainer| trainer == Trainer::Sft)
}

/// The trainer, if it surely is one that 1.20's command has. None of those makes the full logits.
pub(super) fn sure_trainer(keys: &Keys<'_>) -> Option<Trainer> {
    let by_keys = || task(keys).ok()?.map_or(Some(Trainer::Sft), |task| task.value.parse().ok());
    keys.context.trainer.or_else(by_keys).filter(|&trainer| trainer != Trainer::Orpo && is_current(keys))
}

/// `None` for supervised training.
pub(super) fn task(keys: &Keys<'_>) -> Found<String> {
    let losses = keys.list(&["loss_type"])?;
    let by_loss =
        |is_its: &dyn Fn(&&str) -> bool| losses.as_ref().filter(|it| it.value.iter().any(is_its))?.key.clone();
    let among = |names: &'static [&str]| by_loss(&|loss| names.contains(loss));
    // Of the trainers with this key, only those that generate lack `max_length`.
    let by_completion = keys.present(&["max_completion_length"]).filter(|_| !keys.any(&["max_length"]));
    let online = keys.present(&ONLINE_KEYS).or(among(&ONLINE_LOSSES)).or(by_completion);
    let head = keys.word(&["lora_task_type"])?.filter(|head| head.value == "seq_cls").and_then(|head| head.key);
    // A file may be named for the model that it starts from, so a name can only make the size smaller, or say which pairs.
    let is_open = !keys.any(&SFT_KEYS) && !keys.any(&["loss_type"]);
    let by_name = |words: &[&str]| named(keys, words).filter(|_| is_open);

    let candidates = [
        ("distillation", keys.present(&["teacher_model_name_or_path"])),
        ("rloo", keys.present(&RLOO_KEYS).or(online.as_ref().and(named(keys, &["rloo"])))),
        ("grpo", online),
        ("rm", keys.present(&["center_rewards_coefficient"]).or(head)),
        ("kto", keys.present(&["*desirable_weight"]).or(among(&["kto", "apo_zero_unpaired"]))),
        ("orpo", keys.present(&["cpo_alpha", "simpo_gamma"]).or(among(&["simpo", "alphapo"]))),
        ("dpo", keys.present(&DPO_KEYS)),
        (
            PREFERENCE,
            named(keys, &["orpo", "cpo", "simpo"]).filter(|_| !keys.any(&SFT_KEYS) && among(&SFT_LOSSES).is_none()),
        ),
        ("dpo", by_loss(&|loss| !SFT_LOSSES.contains(loss)).or(by_name(&["dpo"]))),
        (PREFERENCE, keys.present(&PREFERENCE_KEYS)),
        (PREFERENCE, by_name(&["kto", "preference", "preferences", "binarized", "rlhf"])),
    ];
    Ok(candidates.into_iter().find_map(|(name, key)| Some(Stated::at(key?, name.to_owned()))))
}

fn named(keys: &Keys<'_>, words: &[&str]) -> Option<Key> {
    let has_word = |node: &Node| {
        let path = |item: &Node| item.path_to(&Key::new("path"))?.pop()?.scalar().map(str::to_owned);
        let names = node.items().iter().filter_map(|item| path(item).or(item.scalar().map(str::to_owned)));
        names.into_iter().any(|name| mentions(&name, words))
    };
    keys.all(&NAMES).find(|(_, node)| has_word(node)).map(|(key, _)| key)
}

pub(super) fn read_method(
    keys: &Keys<'_>,
    trainer: Trainer,
    given: &Run,
    reading: &mut Reading,
) -> Result<(), ConfigError> {
    let (is_sure, has_adapters) = (sure_trainer(keys).is_some(), reading.run.lora_rank > Some(0));
    let forces_reference = keys.if_on(&["force_use_ref_model"], ())?.is_some();
    let mut method = task::with_full_logits(trainer, has_adapters && !forces_reference);
    if is_sure {
        method.logit_copies = 0;
        // KTO's second sequence passes first, and without gradients.
        method.in_pairs &= trainer != Trainer::Kto;
        let is_precomputed = keys.if_on(&["precompute_ref_log_probs"], ())?.is_some();
        method.frozen.retain(|_| !is_precomputed || reading.run.sharding.is_some());
    } else if trainer == Trainer::Orpo || keys.in_use(&["use_weighting"]).is_some() {
        // Both take a second log-softmax of the logits.
        method.logit_copies += 1;
    }
    method.logit_copies += training_arguments::smoothing_copies(keys);
    if let Some(reference) = task::named(keys, &["ref_model_name_or_path"], Role::Reference)? {
        method.frozen = vec![reference];
    }
    method.frozen.extend(task::named(keys, &["teacher_model_name_or_path"], Role::Teacher)?);

    if trainer == Trainer::Sft && !tool::has_varlen_kernel(keys) {
        let is_wrapped = keys.word(&["packing_strategy"])?.is_some_and(|strategy| strategy.value == "wrapped");
        let packs = keys.if_on(&["packing"], ())?.is_some() && !is_wrapped;
        method.joins_rows = keys.if_on(&["padding_free"], ())?.is_some() || (packs && !is_current(keys));
        method.joins_rows_if_recurrent = packs;
    }
    reading.method = method;
    reading.evaluation.fuses_loss = is_sure || trainer == Trainer::Reward;
    reading.program = sure_trainer(keys).map(Program::Trl);

    let is_unpaired = keys.list(&["loss_type"])?.is_some_and(|losses| losses.value == ["apo_zero_unpaired"]);
    reading.rules.extend(task::kto_rule(trainer, "loss_type").filter(|_| !is_unpaired));
    if generates(trainer) {
        generation::read(keys, trainer, None, reading)?;
        if given.seq_len.is_none() && !keys.any(&["max_prompt_length"]) && generation::vllms_limit(keys)?.is_none() {
            reading.warnings.push(format!(
                "TRL cuts no prompt, and {} tokens are counted for one; if any is longer, give --seq-len for it and its \
                 completion together",
                generation::USUAL_PROMPT
            ));
        }
    }
    if keys.context.trainer.is_none() && task(keys)?.is_some_and(|task| task.value == PREFERENCE) {
        let warning =
            "the file may be for DPO, KTO or ORPO, so the most that any of them holds is counted; give --trainer";
        reading.method.logit_copies += 1;
        reading.warnings.push(warning.into());
    }
    Ok(())
}
