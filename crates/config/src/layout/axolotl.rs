//! Axolotl, with the defaults of 0.19: weights in bf16, at 512 tokens.

use batchfit_run::{Attention, Optimizer, Precision, Run};

use super::keys::{Found, Keys, Stated, is_off};
use super::targets::{self, ALL_LINEAR};
use super::tool::{self, FSDP, Tool, count_or, fraction_or, length_or, model_at_revision};
use super::uncounted::When::{Evaluating, InUse, Unless, WithAdapters};
use super::uncounted::{GROUPED_EXPERTS, SAME_MODEL, Uncounted, mentions};
use super::{optimizer, transformers};
use crate::{ConfigError, Key, Reading};

/// Plugins that only save memory, log, or run after training.
const HARMLESS_PLUGINS: [&str; 6] =
    ["CutCrossEntropyPlugin", "LigerPlugin", "KernelsPlugin", "SpectrumPlugin", "SwanLabPlugin", "LMEvalPlugin"];

#[rustfmt::skip]
const UNCOUNTED: &[Uncounted] = &[
    Uncounted("training whole layers beside the adapters", WithAdapters, &["unfrozen_parameters", "lisa_n_layers"]),
    Uncounted("training tokens beside the adapters", WithAdapters, &["peft_trainable_token_indices"]),
    Uncounted("LoRA on bare parameters", WithAdapters, &["lora_target_parameters"]),
    Uncounted("a rank for each layer", WithAdapters, &["lora_rank_pattern"]),
    Uncounted("repeating layers", WithAdapters, &["peft_layer_replication"]),
    Uncounted("leaving layers unquantised", WithAdapters, &[
        "bnb_config_kwargs.llm_int8_skip_modules", "bnb_config_kwargs.llm_int8_has_fp16_weight",
    ]),
    Uncounted("DeepSpeed", InUse, &["deepspeed"]),
    Uncounted("vLLM", InUse, &["trl.use_vllm"]),
    Uncounted("distillation", InUse, &["kd_trainer", "kd_online_server_base_url"]),
    Uncounted("a trainer or a plugin of its own", Unless(&HARMLESS_PLUGINS), &["plugins", "trainer_cls"]),
    Uncounted("images or audio", InUse, &["processor_type", "processor_kwargs", "image_size", "is_multimodal"]),
    Uncounted("simulated quantisation or fp8", InUse, &["qat", "fp8", "use_onebitllms", "nvfp4_merge_aware"]),
    Uncounted("keeping norms in fp32", InUse, &["fp32_norms"]),
    Uncounted("a changed model", SAME_MODEL, &[
        "model_config", "overrides_of_model_config", "model_kwargs", "overrides_of_model_kwargs",
    ]),
    Uncounted("a copy of an expert for each token", GROUPED_EXPERTS, &["experts_implementation"]),
    Uncounted("a loss that copies the logits", InUse, &["use_eaft", "label_smoothing_factor"]),
    Uncounted("generation during evaluation", Evaluating, &["do_causal_lm_eval"]),
];

/// The flags that came before `attn_implementation`, for kernels that need no mask.
const VARLEN_FLAGS: [&str; 4] = ["flash_attention", "flex_attention", "xformers_attention", "sage_attention"];

pub(super) struct Axolotl;

impl Tool for Axolotl {
    fn batch(&self) -> &'static str {
        "micro_batch_size"
    }

    fn evaluation(&self) -> Option<&'static str> {
        Some("eval_batch_size")
    }

    fn foreign_keys(&self) -> &'static [&'static str] {
        &[transformers::BATCH, "model_name_or_path", "cutoff_len", "finetuning_type", "use_peft", "max_seq_length"]
    }

    fn uncounted(&self) -> &'static [Uncounted] {
        UNCOUNTED
    }

    fn savings(&self) -> &'static [&'static str] {
        &[
            "fsdp_config",
            "cut_cross_entropy",
            "liger_fused_linear_cross_entropy",
            "activation_offloading",
            "unfrozen_parameters",
        ]
    }

    fn model(&self, keys: &Keys<'_>) -> Found<String> {
        model_at_revision(keys, &["base_model_config", "base_model"], "revision_of_model")
    }

    fn seq_len(&self, keys: &Keys<'_>) -> Found<u64> {
        tool::check_rows_are_cut(keys, "skip_prepare_dataset")?;
        length_or(keys, &["sequence_len"], Some(512))
    }

    fn evaluation_lengths(&self) -> [&'static [&'static str]; 2] {
        [&["eval_sequence_len"], &[]]
    }

    fn padding(&self, keys: &Keys<'_>) -> Found<u64> {
        count_or(keys, &["pad_to_multiple_of"], 64)
    }

    fn lora_rank(&self, keys: &Keys<'_>) -> Found<u64> {
        // Its examples keep `lora_r` beside an empty `adapter`.
        let Some(adapter) = keys.word(&["adapter"])?.filter(|adapter| !is_off(&adapter.value)) else { return Ok(None) };
        tool::check_is_lora(keys, &adapter)?;
        tool::check_no_saved_adapter(keys, "lora_model_dir")?;
        count_or(keys, &["lora_r"], 8)
    }

    fn lora_targets(&self, keys: &Keys<'_>) -> Found<Vec<String>> {
        let all = vec![ALL_LINEAR.to_owned()];
        if let Some(key) = keys.in_use(&["lora_model_dir"]) {
            return Ok(Some(Stated::at(key, all)));
        }
        let named = targets::read(keys, &["lora_target_modules"])?;
        let Some(mut all) = keys.if_on(&["lora_target_linear"], all)? else { return Ok(named) };
        // The named layers are adapted as well, and these are not among the linear ones.
        let is_outside_blocks = |name: &String| name.contains("embed") || name.contains("head");
        all.value.extend(named.into_iter().flat_map(|named| named.value).filter(is_outside_blocks));
        Ok(Some(all))
    }

    fn peft_keys(&self) -> [&'static [&'static str]; 2] {
        [&["peft_use_dora"], &["lora_modules_to_save"]]
    }

    fn lora_dropout(&self, keys: &Keys<'_>) -> Found<f64> {
        fraction_or(keys, &["lora_dropout"], 0.0)
    }

    fn precision(&self, keys: &Keys<'_>, _has_adapters: bool) -> Found<Precision> {
        if keys.if_on(&["gptq"], ())?.is_some() {
            return Ok(None);
        }
        quantised(keys)?.map_or_else(|| unquantised(keys), Ok).map(Some)
    }

    fn quantize_experts(&self, keys: &Keys<'_>) -> Found<bool> {
        keys.flag(&["quantize_moe_experts"])
    }

    /// After peft's upcast, it brings the embeddings and the norms back to the type that it trains in.
    fn no_upcast(&self, keys: &Keys<'_>) -> Option<Stated<bool>> {
        Some(Stated::assumed(unquantised(keys).ok()?.value != Precision::Fp32))
    }

    fn optimizer(&self, keys: &Keys<'_>) -> Found<Optimizer> {
        optimizer::read(keys, &["optimizer"], Some(Optimizer::AdamWFused))
    }

    fn checkpointing(&self, keys: &Keys<'_>) -> Found<bool> {
        let own = keys.flag_or(&["gradient_checkpointing"], &["offload", "offload_disk", "unsloth"])?;
        if own.as_ref().is_some_and(|flag| flag.value) {
            return Ok(own);
        }
        let by_fsdp = ["fsdp_config.activation_checkpointing", "fsdp_config.fsdp_activation_checkpointing"];
        Ok(keys.if_on(&by_fsdp, true)?.or(own))
    }

    fn partial_checkpointing(&self, keys: &Keys<'_>) -> Result<Option<Key>, ConfigError> {
        Ok(keys.in_use(&["selective_checkpointing"]).or(tool::skips_layers(keys)?))
    }

    fn attention(&self, keys: &Keys<'_>) -> Found<Attention> {
        Ok(keys.if_on(&["eager_attention"], Attention::Eager)?.or(tool::attention(keys)?))
    }

    fn task(&self, keys: &Keys<'_>) -> Found<String> {
        let method = keys.word(&["rl"])?.filter(|method| !is_off(&method.value));
        Ok(method.or(keys.if_on(&["reward_model"], "rm".to_owned())?))
    }

    fn finish(&self, keys: &Keys<'_>, given: &Run, reading: &mut Reading) -> Result<(), ConfigError> {
        check_packing(keys)?;
        reading.total_batch = keys.count(&["batch_size"])?.map(|total| total.value);

        let has_adapters = reading.run.lora_rank > Some(0);
        // It loads a reference for SimPO too, which does not use one.
        let loads_reference = keys.word(&["rl"])?.is_some_and(|rl| !is_off(&rl.value) && rl.value != "orpo");
        reading.has_reference_model |=
            loads_reference && (!has_adapters || keys.in_use(&["rl_adapter_ref_model"]).is_some());

        let is_half = matches!(reading.run.precision, Some(Precision::Bf16 | Precision::Fp16));
        reading.has_fp32_embeddings = is_half && !has_adapters && given.precision.is_none() && !casts_back(keys);
        Ok(())
    }
}

/// It quantises to 4 bits only for `qlora`, and to 8 only for `lora`.
fn quantised(keys: &Keys<'_>) -> Found<Precision> {
    // One that cannot be read is refused with the rank, unless the caller gives that.
    let adapter = keys.word(&["adapter"]).ok().flatten();
    let four = keys.if_on(&["load_in_4bit"], Precision::Int4)?;
    let eight = keys.if_on(&["load_in_8bit"], Precision::Int8)?;
    match (adapter, four) {
        (Some(adapter), four) if adapter.value == "qlora" => Ok(four.or(Some(adapter.means(Precision::Int4)))),
        (_, Some(Stated { key: Some(key), .. })) => {
            Err(keys.error(&key, "quantises nothing without `adapter: qlora`; set that"))
        }
        _ => Ok(eight),
    }
}

fn unquantised(keys: &Keys<'_>) -> Result<Stated<Precision>, ConfigError> {
    let bf16 = keys.flag_or(&["bf16"], &["auto"])?;
    let other = (keys.if_on(&["float32"], Precision::Fp32)?)
        .or(keys.if_on(&["fp16", "float16"], Precision::Fp16)?)
        .or(keys.if_on(&["bfloat16"], Precision::Bf16)?);
    let by_bf16 = match bf16 {
        Some(flag) if flag.value => flag.means(Precision::Bf16),
        Some(flag) => flag.means(Precision::Fp32),
        // An empty `bf16` replaces the default, `auto`, and so is off.
        None => keys.null(&["bf16"]).map_or(Stated::assumed(Precision::Bf16), |key| Stated::at(key, Precision::Fp32)),
    };
    Ok(other.unwrap_or(by_bf16))
}

fn has_varlen_kernel(keys: &Keys<'_>) -> bool {
    tool::has_varlen_kernel(keys) || matches!(keys.if_on(&VARLEN_FLAGS, ()), Ok(Some(_)))
}

/// It raises the embeddings, the head and the norms to fp32, and without adapters only these undo or prevent that.
fn casts_back(keys: &Keys<'_>) -> bool {
    let plugins = keys.list(&["plugins"]).ok().flatten().map(|stated| stated.value).unwrap_or_default();
    let cuts_cross_entropy = plugins.iter().any(|plugin| mentions(plugin, &["CutCrossEntropyPlugin"]))
        && !matches!(keys.flag(&["cut_cross_entropy"]), Ok(Some(Stated { value: false, .. })));
    has_varlen_kernel(keys) || keys.in_use(&FSDP).is_some() || cuts_cross_entropy
}

fn check_packing(keys: &Keys<'_>) -> Result<(), ConfigError> {
    // `auto` flattens only where the kernel can take it.
    let is_auto = keys.word(&["batch_flattening"])?.is_some_and(|word| word.value == "auto");
    let mut one_row = if is_auto { None } else { keys.if_on(&["batch_flattening"], true)? };
    if let Some(packing) = keys.if_on(&["sample_packing"], true)? {
        let split = keys.count(&["context_parallel_size", "sequence_parallel_degree"])?;
        if let Some(key) = split.filter(|ways| ways.value > 1).and_then(|ways| ways.key) {
            return Err(keys.error(&key, "with `sample_packing` allows no batch but 1; set `micro_batch_size` to that"));
        }
        let streamed = keys.in_use(&["pretraining_dataset", "streaming"]).map(|_| packing);
        one_row = one_row.or(streamed).or(keys.flag(&["multipack_real_batches"])?.filter(|real| !real.value));
    }
    match one_row.and_then(|stated| stated.key) {
        Some(key) if !has_varlen_kernel(keys) => {
            Err(tool::one_row_refusal(keys, &key, "attn_implementation: flash_attention_2"))
        }
        _ => Ok(()),
    }
}
