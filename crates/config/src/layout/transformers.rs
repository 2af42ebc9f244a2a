//! transformers' `TrainingArguments`, with the names that its example scripts and TRL add. Where the defaults of the
//! two differ, the one that takes more memory is assumed.

use batchfit_run::Attention;
use batchfit_run::Precision;

use super::keys::{Found, Keys, Stated};
use super::tool::{Tool, attention, autocast, count_or, model_at_revision, quantised_on_load};
use crate::{ConfigError, Document, Key, Reading};

pub(super) const BATCH: &str = "per_device_train_batch_size";
pub(super) const EVALUATION: &str = "per_device_eval_batch_size";
const SWITCHES: [&str; 2] = ["use_peft", "use_lora"];
const RANK: [&str; 4] = ["lora_r", "lora_rank", "lora.r", "peft_config.r"];

pub(super) struct Transformers;

/// Where settings are looked for: beside the batch, at the top, and in sections such as `model_args`.
pub(super) fn tables(document: &Document, home: &Key) -> Vec<Key> {
    const SECTIONS: [&str; 6] = ["model", "data", "train", "lora", "peft", "quant"];
    let names = document.tree.root.entries().iter().filter(|entry| !entry.node.entries().is_empty());
    let sections = names.filter(|entry| SECTIONS.iter().any(|word| entry.name.starts_with(word)));
    [home.clone(), Key::default()].into_iter().chain(sections.map(|entry| Key::default().child(&entry.name))).collect()
}

impl Tool for Transformers {
    fn batch(&self) -> &'static str {
        BATCH
    }

    fn evaluation(&self) -> Option<&'static str> {
        Some(EVALUATION)
    }

    fn model(&self, keys: &Keys<'_>) -> Found<String> {
        let names = ["model_name_or_path", "model_name", "model_id", "model.name_or_path", "model.name", "base_model"];
        // `model` may be a name or a section.
        Ok(model_at_revision(keys, &names, "model_revision")?.or_else(|| keys.text(&["model"]).ok()?))
    }

    fn seq_len(&self, keys: &Keys<'_>) -> Found<u64> {
        let names =
            ["max_source_length", "max_seq_length", "max_length", "block_size", "model_max_length", "max_seq_len"];
        match (keys.count(&names)?, keys.count(&["max_completion_length"])?) {
            (None, Some(completion)) => {
                let prompt = keys.count(&["max_prompt_length"])?.map_or(0, |prompt| prompt.value);
                Ok(Some(Stated { value: completion.value.saturating_add(prompt), key: completion.key }))
            }
            (length, _) => Ok(length.or(Some(Stated::assumed(1024)))),
        }
    }

    fn target_len(&self, keys: &Keys<'_>) -> Found<u64> {
        keys.count(&["max_target_length"])
    }

    fn lora_rank(&self, keys: &Keys<'_>) -> Found<u64> {
        match keys.flag(&SWITCHES) {
            Some(flag) if flag.value => count_or(keys, &RANK, 16),
            Some(flag) => Ok(Some(flag.means(0))),
            None => keys.count(&RANK),
        }
    }

    fn lora_targets(&self, keys: &Keys<'_>) -> Option<Stated<Vec<String>>> {
        keys.list(&["lora_target_modules", "target_modules"])
    }

    fn precision(&self, keys: &Keys<'_>, _has_adapters: bool) -> Found<Precision> {
        if let Some(quantised) = quantised_on_load(keys) {
            return Ok(Some(quantised));
        }
        let names = ["dtype", "torch_dtype", "model_init_kwargs.dtype", "model_init_kwargs.torch_dtype"];
        let dtype = keys.parsed(&names, "auto, bfloat16, float16 or float32", |text| {
            let text = text.trim_start_matches("torch.");
            if text.eq_ignore_ascii_case("auto") { Some(None) } else { text.parse().ok().map(Some) }
        })?;
        Ok(match dtype {
            Some(Stated { value: None, .. }) => None,
            Some(stated @ Stated { value: Some(half @ (Precision::Bf16 | Precision::Fp16)), .. }) => {
                Some(stated.means(half))
            }
            _ => Some(autocast(keys)),
        })
    }

    fn optimizer(&self, keys: &Keys<'_>) -> Found<String> {
        keys.word(&["optim"])
    }

    fn checkpointing(&self, keys: &Keys<'_>) -> Option<Stated<bool>> {
        keys.flag(&["gradient_checkpointing"])
    }

    fn attention(&self, keys: &Keys<'_>) -> Found<Attention> {
        attention(keys, &["attn_implementation"])
    }

    /// The script chooses the trainer, so only its settings tell.
    fn task(&self, keys: &Keys<'_>) -> Found<String> {
        let is_set = |name: &str| keys.flag(&[name]);
        let grpo = is_set("num_generations").map(|key| key.means("grpo"));
        let task = grpo.or_else(|| is_set("beta").map(|key| key.means("dpo")));
        Ok(task.map(|task| Stated { value: task.value.to_owned(), key: task.key }))
    }

    fn savings(&self) -> &'static [&'static str] {
        &["deepspeed", "fsdp", "use_liger_kernel", "activation_offloading"]
    }

    fn remark(&self, keys: &Keys<'_>, reading: &mut Reading) -> Result<(), ConfigError> {
        if reading.run.lora_rank > Some(0) && keys.any(&["lora_r"]) && !keys.any(&SWITCHES) {
            let warning = "`lora_r` is counted as LoRA, but without `use_peft` TRL trains all the weights; set that, or \
                           give a LoRA rank of 0";
            reading.warnings.push(warning.into());
        }
        Ok(())
    }
}
