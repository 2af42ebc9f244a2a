//! Axolotl, with the defaults of 0.19: weights in bf16, at 512 tokens.

use batchfit_run::Attention;
use batchfit_run::Precision;

use super::keys::{Found, Keys, Stated};
use super::tool::{ALL_LINEAR, Tool, attention, count_or, model_at_revision, quantised_on_load};
use crate::{ConfigError, Reading};

pub(super) struct Axolotl;

impl Tool for Axolotl {
    fn batch(&self) -> &'static str {
        "micro_batch_size"
    }

    fn evaluation(&self) -> Option<&'static str> {
        Some("eval_batch_size")
    }

    fn model(&self, keys: &Keys<'_>) -> Found<String> {
        model_at_revision(keys, &["base_model"], "revision_of_model")
    }

    fn seq_len(&self, keys: &Keys<'_>) -> Found<u64> {
        count_or(keys, &["sequence_len"], 512)
    }

    fn lora_rank(&self, keys: &Keys<'_>) -> Found<u64> {
        // Its examples keep `lora_r` beside an empty `adapter`.
        if keys.on(&["adapter"]).is_some() { count_or(keys, &["lora_r"], 8) } else { Ok(None) }
    }

    fn lora_targets(&self, keys: &Keys<'_>) -> Option<Stated<Vec<String>>> {
        let all = keys.on(&["lora_target_linear"]).map(|flag| flag.means(vec![ALL_LINEAR.to_owned()]));
        all.or_else(|| keys.list(&["lora_target_modules"]))
    }

    fn precision(&self, keys: &Keys<'_>, _has_adapters: bool) -> Found<Precision> {
        let qlora = keys.word(&["adapter"])?.filter(|adapter| adapter.value == "qlora");
        if keys.on(&["gptq"]).is_some() {
            return Ok(None);
        }
        let stated = quantised_on_load(keys)
            .or(qlora.map(|adapter| adapter.means(Precision::Int4)))
            .or_else(|| keys.on(&["fp16", "float16"]).map(|flag| flag.means(Precision::Fp16)))
            .or_else(|| keys.on(&["bf16", "bfloat16"]).map(|flag| flag.means(Precision::Bf16)))
            .or_else(|| keys.flag(&["bf16"]).map(|off| off.means(Precision::Fp32)));
        Ok(stated.or(Some(Stated::assumed(Precision::Bf16))))
    }

    fn optimizer(&self, keys: &Keys<'_>) -> Found<String> {
        Ok(keys.word(&["optimizer"])?.or(Some(Stated::assumed("adamw_torch_fused".to_owned()))))
    }

    fn checkpointing(&self, keys: &Keys<'_>) -> Option<Stated<bool>> {
        let names = ["gradient_checkpointing", "activation_checkpointing", "fsdp_config.activation_checkpointing"];
        keys.on(&names).or_else(|| keys.flag(&names))
    }

    fn attention(&self, keys: &Keys<'_>) -> Found<Attention> {
        let eager = keys.on(&["eager_attention"]).map(|flag| flag.means(Attention::Eager));
        Ok(eager.or(attention(keys, &["attn_implementation"])?))
    }

    fn task(&self, keys: &Keys<'_>) -> Found<String> {
        Ok(keys.word(&["rl"])?.or_else(|| keys.on(&["reward_model"]).map(|flag| flag.means("rm".to_owned()))))
    }

    fn savings(&self) -> &'static [&'static str] {
        &[
            "deepspeed",
            "fsdp_config",
            "cut_cross_entropy",
            "liger_fused_linear_cross_entropy",
            "activation_offloading",
            "unfrozen_parameters",
        ]
    }

    fn remark(&self, keys: &Keys<'_>, reading: &mut Reading) -> Result<(), ConfigError> {
        reading.total_batch = keys.count(&["batch_size"])?.map(|total| total.value);
        Ok(())
    }
}
