//! What Axolotl's trainers hold and accept. For preferences and GRPO it has TRL 1.9, which makes the full logits.

use super::{cut_cross_entropy, has_varlen_kernel, plugin};
use crate::layout::keys::Keys;
use crate::layout::{generation, task};
use crate::{ConfigError, Demand, Key, Reading, Rule, Samples, Trainer};

const VLLM_SHARE: f64 = 0.9;

pub(super) fn read(keys: &Keys<'_>, trainer: Trainer, reading: &mut Reading) -> Result<(), ConfigError> {
    let rl = keys.word(&["rl"])?.map(|rl| rl.value).unwrap_or_default();
    let shares_weights = reading.run.lora_rank > Some(0) && keys.in_use(&["rl_adapter_ref_model"]).is_none();
    reading.method = task::with_full_logits(trainer, shares_weights);
    // It loads a reference for these too, although SimPO has no use for one.
    if ["simpo", "gdpo"].contains(&rl.as_str()) && !shares_weights {
        reading.method.frozen = vec![task::reference()];
    }
    reading.method.logit_copies += logit_copies(keys) + u64::from(trainer == Trainer::Orpo);
    reading.method.rounds_layers = keys.in_use(&["qat", "fp8", "use_onebitllms", "nvfp4_merge_aware"]).is_some();
    reading.evaluation.fuses_loss = cut_cross_entropy(keys).is_some() || trainer == Trainer::Reward;
    read_packing(keys, reading)?;

    reading.rules.extend(task::kto_rule(trainer, "rl"));
    if trainer == Trainer::Grpo {
        // Only a mode that is written out makes it pass its own share on to TRL.
        let share = keys.fraction(&["vllm.gpu_memory_utilization"])?.map_or(VLLM_SHARE, |share| share.value);
        let share = keys.any(&["trl.vllm_mode"]).then_some(share);
        keys.within(&Key::new("trl"), |trl| generation::read(trl, trainer, share, reading))?;
        // Without a `beta` of the trainer's own, it takes one of these.
        let has_beta = !keys.any(&["trl.beta"]) && keys.in_use(&["rl_beta", "orpo_alpha"]).is_some();
        if has_beta && !shares_weights {
            reading.method.frozen.insert(0, task::reference());
        }
        reading.method.frozen.dedup();
        // It checks the groups before it knows the number of GPUs.
        for rule in &mut reading.rules {
            if let Demand::Groups(Samples::OfAStep, size) = rule.demand {
                rule.demand = Demand::GroupsOnEachGpu(Samples::OfAStep, size);
            }
        }
    }
    Ok(())
}

/// These make their loss outside the model, from the logits and a copy of them. Diffusion first shifts them.
pub(super) fn logit_copies(keys: &Keys<'_>) -> u64 {
    match keys.in_use(&["use_eaft", "kd_trainer", "label_smoothing_factor"]) {
        _ if is_diffusion(keys) => 3,
        Some(_) => 2,
        None => 0,
    }
}

fn is_diffusion(keys: &Keys<'_>) -> bool {
    plugin(keys, "DiffusionPlugin").is_some()
}

/// Whether some layers get a mask although the file names a kernel that needs none.
pub(super) fn has_some_masks(keys: &Keys<'_>) -> bool {
    keys.in_use(&["gemma4_hybrid_attn_impl"]).is_some() || is_diffusion(keys)
}

fn read_packing(keys: &Keys<'_>, reading: &mut Reading) -> Result<(), ConfigError> {
    // `auto` flattens only where the kernel can take it.
    let is_auto = keys.word(&["batch_flattening"])?.is_some_and(|word| word.value == "auto");
    let mut joins_rows = !is_auto && keys.if_on(&["batch_flattening"], ())?.is_some();
    if keys.if_on(&["sample_packing"], ())?.is_some() {
        let split = keys.positive(&["context_parallel_size", "sequence_parallel_degree"])?;
        if let Some(ways) = split.filter(|ways| ways.value > 1) {
            reading.rules.push(Rule { key: ways.key_or(""), demand: Demand::Exactly(1) });
        }
        let has_real_batches =
            keys.flag(&["multipack_real_batches"])?.map_or(!has_varlen_kernel(keys), |real| real.value);
        joins_rows |= !has_real_batches || keys.in_use(&["pretraining_dataset", "streaming"]).is_some();
    }
    reading.method.joins_rows = joins_rows && (!has_varlen_kernel(keys) || has_some_masks(keys));
    Ok(())
}
