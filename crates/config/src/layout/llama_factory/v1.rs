//! LLaMA-Factory's v1 trainers, with the defaults of 0.9.5: all weights in fp32, and checkpointing, at 2048 tokens.

use batchfit_run::{Attention, Optimizer, Precision, Run, Sharding};

use super::{RELEASE, adapt_only_linear_layers, program};
use crate::layout::accounting::Table;
use crate::layout::keys::{Found, Keys, Stated};
use crate::layout::parallel::{Engine, Parallel, deepspeed};
use crate::layout::targets::{self, ALL_LINEAR};
use crate::layout::tool::{self, Tool, count_or, fraction_or, length_or};
use crate::layout::uncounted::Uncounted;
use crate::layout::uncounted::When::{InUse, Unless};
use crate::layout::{task, uncounted};
use crate::{ConfigError, Key, Reading, Trainer};

/// What tells it from Axolotl, with which it shares `micro_batch_size`.
pub(in crate::layout) const OWN_KEYS: [&str; 6] =
    ["model_class", "cutoff_len", "train_dataset", "dist_config", "kernel_config", "batching_strategy"];
pub(in crate::layout) const TOTAL_BATCH: &str = "global_batch_size";
/// Its loss casts the logits and shifts them, while the model's own loss, which it does not use, is still held.
const LOGIT_COPIES: u64 = 2;

#[rustfmt::skip]
const TABLE: Table = Table {
    counted: "
        model model_class micro_batch_size global_batch_size cutoff_len bf16 flash_attn batching_strategy
        enable_activation_checkpointing peft_config.name peft_config.r peft_config.lora_dropout peft_config.target_modules
        peft_config.use_dora peft_config.modules_to_save peft_config.adapter_name_or_path quant_config.name
        quant_config.quantization_bit optim_config.name dist_config.name dist_config.config_file
        dist_config.reshard_after_forward dist_config.offload_params dp_size dist_config.dp_size mp_shard_size
        dist_config.mp_shard_size mp_replicate_size dist_config.mp_replicate_size pref_loss",
    saves: "kernel_config cp_size dist_config.cp_size quant_config.double_quantization peft_config.freeze_trainable_layers",
    no_memory: "
        template custom_chat_template trust_remote_code init_config train_dataset eval_dataset batching_workers output_dir
        learning_rate lr_scheduler_config num_train_epochs max_steps max_grad_norm seed full_determinism
        resume_from_checkpoint save_* logging_steps sample_backend max_new_tokens cp_mode dist_timeout
        pref_beta pref_ftx simpo_gamma dpo_label_smoothing ld_alpha
        peft_config.lora_alpha peft_config.use_rslora peft_config.export_* peft_config.infer_dtype
        peft_config.freeze_trainable_modules peft_config.freeze_extra_modules peft_config.cast_trainable_params_to_fp32
        quant_config.quantization_type quant_config.compute_dtype dist_config.dcp_path dist_config.pin_memory
        dist_config.cp_mode dist_config.timeout optim_config.wd optim_config.lr optim_config.momentum optim_config.nesterov
        optim_config.ns_steps optim_config.adamw_*",
    refused: &[
        Uncounted("another training engine", Unless(&["fsdp2", "deepspeed"]), &["dist_config.name"]),
        Uncounted("experts that are split among GPUs", InUse, &["dist_config.ep_*"]),
    ],
};

pub(in crate::layout) struct V1;

impl Tool for V1 {
    fn release(&self, _keys: &Keys<'_>) -> Option<&'static str> {
        Some(RELEASE)
    }

    fn command(&self) -> &'static str {
        "env USE_V1=1 llamafactory-cli sft {config}"
    }

    fn batch(&self) -> &'static str {
        "micro_batch_size"
    }

    fn foreign_keys(&self) -> &'static [&'static str] {
        &["model_name_or_path", "sequence_len", "adapter", "finetuning_type", "gradient_accumulation_steps"]
    }

    fn tables(&self) -> &'static [&'static Table] {
        &[&TABLE]
    }

    fn takes_trainer(&self) -> bool {
        true
    }

    fn parallel(&self, keys: &Keys<'_>, given: &Run) -> Result<Parallel, ConfigError> {
        let engine = match keys.word(&["dist_config.name"])? {
            Some(name) if name.value == "deepspeed" => {
                let key = Key::new("dist_config.config_file");
                keys.document.require(&key)?;
                Some(deepspeed::named_at(keys, &key, given)?)
            }
            Some(name) => {
                let keeps_whole = keys.flag(&["dist_config.reshard_after_forward"])?.is_some_and(|flag| !flag.value);
                Some(name.means(Engine {
                    sharding: if keeps_whole { Sharding::Zero2 } else { Sharding::Zero3 },
                    offloads_optimizer: keys.if_on(&["dist_config.offload_params"], ())?.is_some(),
                    syncs_each_batch: true,
                    ..Engine::default()
                }))
            }
            None => None,
        };
        // Its weights are split over one mesh of all the GPUs, and its data over another.
        let size = |name: &str| keys.positive(&[name, &format!("dist_config.{name}")]);
        let (context, replicas) = (size("cp_size")?.map(|it| it.value), size("mp_replicate_size")?.map(|it| it.value));
        let times =
            |count: Stated<u64>, factor: Option<u64>| Stated { value: count.value * factor.unwrap_or(1), ..count };
        let gpus =
            size("dp_size")?.map(|it| times(it, context)).or(size("mp_shard_size")?.map(|it| times(it, replicas)));
        Ok(Parallel { engine, gpus, replicas, tensor: None, context })
    }

    fn model(&self, keys: &Keys<'_>) -> Found<String> {
        keys.text(&["model"])
    }

    fn seq_len(&self, keys: &Keys<'_>, _trainer: Trainer) -> Found<u64> {
        length_or(keys, &["cutoff_len"], Some(2048))
    }

    fn lora_rank(&self, keys: &Keys<'_>) -> Found<u64> {
        let Some(kind) = keys.word(&["peft_config.name"])?.filter(|kind| kind.value != "freeze") else {
            return Ok(None);
        };
        tool::check_is_lora(keys, &kind)?;
        tool::check_no_saved_adapter(keys, "peft_config.adapter_name_or_path")?;
        count_or(keys, &["peft_config.r"], 8)
    }

    fn lora_targets(&self, keys: &Keys<'_>) -> Found<Vec<String>> {
        let all = vec![ALL_LINEAR.to_owned()];
        Ok(Some(match targets::read(keys, &["peft_config.target_modules"])? {
            Some(stated) if stated.value == ["all"] => stated.means(all),
            stated => stated.unwrap_or(Stated::assumed(all)),
        }))
    }

    fn lora_dropout(&self, keys: &Keys<'_>) -> Found<f64> {
        fraction_or(keys, &["peft_config.lora_dropout"], 0.05)
    }

    fn peft_keys(&self) -> [&'static [&'static str]; 3] {
        [&["peft_config.use_dora"], &["peft_config.modules_to_save"], &[]]
    }

    /// It has no autocast. Only FSDP and DeepSpeed make the weights that it raises to fp32 compute in 16 bits.
    fn precision(&self, keys: &Keys<'_>, has_adapters: bool) -> Found<Precision> {
        let bits = keys.one_of(&["quant_config.quantization_bit"], &["4", "8"])?;
        if let Some(bits) = bits.or(keys.in_use(&["quant_config"]).map(|key| Stated::at(key, "4"))) {
            let precision = if bits.value == "4" { Precision::Int4 } else { Precision::Int8 };
            return Ok(Some(bits.means(precision)));
        }
        let is_mixed = keys.any(&["dist_config.name"]) && keys.flag(&["bf16"])?.is_none_or(|flag| flag.value);
        let is_fp32_under_fsdp = keys.any(&["dist_config.name"]) && !is_mixed;
        Ok(match has_adapters && !is_fp32_under_fsdp {
            true => None,
            false => Some(Stated::assumed(if is_mixed { Precision::AmpBf16 } else { Precision::Fp32 })),
        })
    }

    fn no_upcast(&self, _keys: &Keys<'_>) -> Option<Stated<bool>> {
        Some(Stated::assumed(true))
    }

    fn optimizer(&self, keys: &Keys<'_>) -> Found<Optimizer> {
        Ok(keys.one_of(&["optim_config.name"], &["adamw", "muon"])?.map(|name| name.means(Optimizer::AdamW)))
    }

    fn checkpointing(&self, keys: &Keys<'_>) -> Found<bool> {
        Ok(keys.flag(&["enable_activation_checkpointing"])?.or(Some(Stated::assumed(true))))
    }

    fn images(&self, _keys: &Keys<'_>) -> Found<u64> {
        Ok(Some(Stated::assumed(1)))
    }

    fn attention(&self, keys: &Keys<'_>) -> Found<Attention> {
        let kernel = keys.one_of(&["flash_attn"], &["eager", "sdpa", "flash_attention_2"])?;
        Ok(kernel.map(|kernel| Stated { value: kernel.value.parse().unwrap_or_default(), key: kernel.key }))
    }

    fn accumulation(&self, _keys: &Keys<'_>) -> Found<u64> {
        Ok(None)
    }

    fn task(&self, keys: &Keys<'_>) -> Found<String> {
        let class = keys.one_of(&["model_class"], &["llm", "cls"])?.filter(|class| class.value == "cls");
        let loss = keys.word(&["pref_loss"])?.filter(|loss| loss.value == "orpo" || loss.value == "simpo");
        let is_pairs =
            |node: &crate::node::Node| node.scalar().is_some_and(|name| uncounted::mentions(name, &["dpo", "pairs"]));
        let by_name = keys.all(&["train_dataset", "output_dir"]).find(|(_, node)| is_pairs(node)).map(|(key, _)| key);
        let by_keys =
            keys.present(&["pref_*", "dpo_*", "ld_alpha"]).or(by_name).map(|key| Stated::at(key, "dpo".to_owned()));
        Ok(class.map(|class| class.means("rm".to_owned())).or(loss).or(by_keys))
    }

    fn finish(
        &self,
        keys: &Keys<'_>,
        trainer: Trainer,
        _given: &Run,
        reading: &mut Reading,
    ) -> Result<(), ConfigError> {
        reading.method = task::with_full_logits(trainer, reading.run.lora_rank > Some(0));
        reading.method.logit_copies += if trainer == Trainer::Reward { 0 } else { LOGIT_COPIES };
        let strategies = ["normal", "padding_free", "dynamic_batching", "dynamic_padding_free"];
        let joins_rows =
            keys.one_of(&["batching_strategy"], &strategies)?.is_some_and(|it| it.value.ends_with("padding_free"));
        let has_flash = keys.word(&["flash_attn"])?.is_some_and(|kernel| kernel.value == "flash_attention_2");
        reading.method.joins_rows = joins_rows && !has_flash;
        reading.total_batch = keys.positive(&[TOTAL_BATCH])?.map(|total| total.value);
        adapt_only_linear_layers(reading);
        reading.program = (trainer == Trainer::Sft).then(|| program(&["sft", "{config}"], &[("USE_V1", "1")], false));
        Ok(())
    }
}
