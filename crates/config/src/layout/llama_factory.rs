//! LLaMA-Factory, with the defaults of 0.9: LoRA of rank 8 on every linear layer, and checkpointing.

use batchfit_run::Attention;
use batchfit_run::Precision;

use super::keys::{Found, Keys, Stated};
use super::tool::{ALL_LINEAR, Tool, attention, autocast, count_or, model_at_revision};
use super::transformers::{BATCH, EVALUATION};
use crate::{ConfigError, Reading};

/// What tells its configs from those of transformers, whose names it shares.
pub(super) const OWN_KEYS: [&str; 4] = ["finetuning_type", "stage", "cutoff_len", "lora_target"];

pub(super) struct LlamaFactory;

impl Tool for LlamaFactory {
    fn batch(&self) -> &'static str {
        BATCH
    }

    fn evaluation(&self) -> Option<&'static str> {
        Some(EVALUATION)
    }

    fn model(&self, keys: &Keys<'_>) -> Found<String> {
        model_at_revision(keys, &["model_name_or_path"], "model_revision")
    }

    fn seq_len(&self, keys: &Keys<'_>) -> Found<u64> {
        count_or(keys, &["cutoff_len"], 2048)
    }

    fn lora_rank(&self, keys: &Keys<'_>) -> Found<u64> {
        match keys.word(&["finetuning_type"])? {
            Some(kind) if kind.value == "full" || kind.value == "freeze" => Ok(Some(kind.means(0))),
            _ => count_or(keys, &["lora_rank"], 8),
        }
    }

    fn lora_targets(&self, keys: &Keys<'_>) -> Option<Stated<Vec<String>>> {
        let all = vec![ALL_LINEAR.to_owned()];
        Some(match keys.list(&["lora_target"]) {
            Some(stated) if stated.value.iter().all(|target| target.eq_ignore_ascii_case("all")) => stated.means(all),
            stated => stated.unwrap_or(Stated::assumed(all)),
        })
    }

    fn precision(&self, keys: &Keys<'_>, has_adapters: bool) -> Found<Precision> {
        if let Some(bits) = keys.count(&["quantization_bit"])? {
            let precision = if bits.value <= 4 { Precision::Int4 } else { Precision::Int8 };
            return Ok(Some(bits.means(precision)));
        }
        if let Some(pure) = keys.on(&["pure_bf16"]) {
            return Ok(Some(pure.means(Precision::Bf16)));
        }
        // Only the weights that are trained are raised to fp32.
        let stated = autocast(keys);
        Ok(match stated.value {
            _ if !has_adapters => Some(stated),
            Precision::AmpBf16 => Some(stated.means(Precision::Bf16)),
            Precision::AmpFp16 => Some(stated.means(Precision::Fp16)),
            _ => None,
        })
    }

    fn optimizer(&self, keys: &Keys<'_>) -> Found<String> {
        keys.word(&["optim"])
    }

    fn checkpointing(&self, keys: &Keys<'_>) -> Option<Stated<bool>> {
        let disabled = keys.on(&["disable_gradient_checkpointing"]).map(|flag| flag.means(false));
        disabled.or_else(|| keys.on(&["gradient_checkpointing"])).or(Some(Stated::assumed(true)))
    }

    fn attention(&self, keys: &Keys<'_>) -> Found<Attention> {
        attention(keys, &["flash_attn"])
    }

    fn task(&self, keys: &Keys<'_>) -> Found<String> {
        let loss = keys.word(&["pref_loss"])?.filter(|loss| loss.value == "orpo" || loss.value == "simpo");
        Ok(loss.or(keys.word(&["stage"])?))
    }

    fn savings(&self) -> &'static [&'static str] {
        &["deepspeed", "enable_liger_kernel", "use_unsloth", "use_galore", "use_apollo", "use_badam", "use_adam_mini"]
    }

    fn remark(&self, keys: &Keys<'_>, reading: &mut Reading) -> Result<(), ConfigError> {
        match keys.word(&["finetuning_type"])?.as_ref().map(|kind| kind.value.as_str()) {
            Some("freeze") => {
                reading.warnings.push("frozen layers are counted as trained, so a larger batch may fit".into())
            }
            Some("oft") => reading.warnings.push("OFT is counted as LoRA".into()),
            _ => {}
        }
        Ok(())
    }
}
