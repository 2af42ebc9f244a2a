//! LLaMA-Factory, with the defaults of 0.9: LoRA of rank 8 on every linear layer, and checkpointing.

use batchfit_run::{Attention, Optimizer, Precision, Run};

use super::keys::{Found, Keys, Stated};
use super::optimizer;
use super::targets::{self, ALL_LINEAR};
use super::tool::{self, Tool, autocast, count_or, fraction_or, length_or, model_at_revision};
use super::transformers::{BATCH, EVALUATION};
use super::uncounted::Uncounted;
use super::uncounted::When::{Evaluating, InUse, Mentions, Present, WithAdapters};
use crate::{ConfigError, Key, Reading};

/// What tells its configs from those of transformers, whose names it shares.
pub(super) const OWN_KEYS: [&str; 4] = ["finetuning_type", "stage", "cutoff_len", "lora_target"];
/// What tells its v1 layout from Axolotl's, with which it shares `micro_batch_size`.
pub(super) const V1_KEYS: [&str; 6] =
    ["model_class", "cutoff_len", "train_dataset", "dist_config", "kernel_config", "batching_strategy"];

/// Words in the names of its templates and data sets for images, video and audio.
const MEDIA: [&str; 14] =
    ["mllm", "vl", "v", "o", "glm4v", "5v", "llava", "mllama", "paligemma", "pixtral", "ocr", "video", "audio", "omni"];

#[rustfmt::skip]
const UNCOUNTED: &[Uncounted] = &[
    Uncounted("training whole layers beside the adapters", WithAdapters, &[
        "resize_vocab", "add_tokens", "add_special_tokens", "new_special_tokens_config",
    ]),
    Uncounted("DeepSpeed", InUse, &["deepspeed"]),
    Uncounted("a second model", InUse, &["ref_model", "reward_model", "use_asft_loss"]),
    Uncounted("another training engine", InUse, &["use_mca", "use_kt", "use_hyper_parallel"]),
    Uncounted("images, video or audio", Present, &[
        "image_*", "video_*", "audio_*", "media_dir", "freeze_vision_tower", "freeze_multi_modal_projector",
    ]),
    Uncounted("images, video or audio", Mentions(&MEDIA), &["template"]),
    Uncounted("images, video or audio", Mentions(&["mllm", "llava"]), &["dataset"]),
    Uncounted("fp8", InUse, &["fp8"]),
    Uncounted("a changed model", InUse, &["mixture_of_depths", "shift_attn"]),
    Uncounted("a loss that copies the logits", InUse, &["label_smoothing_factor", "use_dft_loss", "use_eaft_loss"]),
    Uncounted("generation during evaluation", Evaluating, &["predict_with_generate"]),
];

/// Each replaces `optim`, with an optimizer that holds no more than AdamW.
const OWN_OPTIMIZERS: [&str; 5] = ["use_galore", "use_apollo", "use_badam", "use_adam_mini", "use_muon"];

pub(super) struct LlamaFactory;

impl Tool for LlamaFactory {
    fn batch(&self) -> &'static str {
        BATCH
    }

    fn evaluation(&self) -> Option<&'static str> {
        Some(EVALUATION)
    }

    /// It rejects any key that it does not know, so a file with one of these is for a script or for TRL.
    fn foreign_keys(&self) -> &'static [&'static str] {
        &[
            "use_peft",
            "use_lora",
            "lora_r",
            "lora_target_modules",
            "load_in_4bit",
            "load_in_8bit",
            "dtype",
            "torch_dtype",
            "attn_implementation",
            "dataset_name",
            "train_file",
            "max_seq_length",
            "max_source_length",
            "block_size",
            "sequence_len",
            "micro_batch_size",
            "beta",
        ]
    }

    fn uncounted(&self) -> &'static [Uncounted] {
        UNCOUNTED
    }

    fn savings(&self) -> &'static [&'static str] {
        &["fsdp", "enable_liger_kernel", "use_unsloth", "use_galore", "use_apollo", "use_badam", "use_adam_mini"]
    }

    fn model(&self, keys: &Keys<'_>) -> Found<String> {
        model_at_revision(keys, &["model_name_or_path"], "model_revision")
    }

    fn seq_len(&self, keys: &Keys<'_>) -> Found<u64> {
        length_or(keys, &["cutoff_len"], Some(2048))
    }

    fn padding(&self, _keys: &Keys<'_>) -> Found<u64> {
        Ok(Some(Stated::assumed(8)))
    }

    fn lora_rank(&self, keys: &Keys<'_>) -> Found<u64> {
        match keys.word(&["finetuning_type"])? {
            Some(kind) if kind.value == "full" || kind.value == "freeze" => return Ok(Some(kind.means(0))),
            Some(kind) => tool::check_is_lora(keys, &kind)?,
            None => {}
        }
        if keys.if_on(&["create_new_adapter"], ())?.is_none() {
            tool::check_no_saved_adapter(keys, "adapter_name_or_path")?;
        }
        count_or(keys, &["lora_rank"], 8)
    }

    fn lora_targets(&self, keys: &Keys<'_>) -> Found<Vec<String>> {
        let all = vec![ALL_LINEAR.to_owned()];
        if let Some(key) = keys.in_use(&["adapter_name_or_path"]) {
            return Ok(Some(Stated::at(key, all)));
        }
        Ok(Some(match targets::read(keys, &["lora_target"])? {
            Some(stated) if stated.value.iter().all(|target| target.eq_ignore_ascii_case("all")) => stated.means(all),
            stated => stated.unwrap_or(Stated::assumed(all)),
        }))
    }

    fn peft_keys(&self) -> [&'static [&'static str]; 2] {
        [&["use_dora"], &["additional_target"]]
    }

    fn lora_dropout(&self, keys: &Keys<'_>) -> Found<f64> {
        fraction_or(keys, &["lora_dropout"], 0.0)
    }

    fn precision(&self, keys: &Keys<'_>, has_adapters: bool) -> Found<Precision> {
        if let Some(quantised) = quantised(keys)? {
            return Ok(Some(quantised));
        }
        let pure = keys.if_on(&["pure_bf16"], Precision::Bf16)?;
        // Only the weights that are trained are raised to fp32. Norms in fp32 raise the activations after them too.
        let stated = autocast(keys)?;
        if keys.if_on(&["upcast_layernorm"], ())?.is_some() || (pure.is_none() && !has_adapters) {
            return Ok(Some(stated));
        }
        Ok(pure.or(match stated.value {
            Precision::AmpBf16 => Some(stated.means(Precision::Bf16)),
            Precision::AmpFp16 => Some(stated.means(Precision::Fp16)),
            _ => None,
        }))
    }

    fn precision_if_fp32(&self, keys: &Keys<'_>) -> Found<Precision> {
        autocast(keys).map(Some)
    }

    /// It prepares a quantised model itself, without peft.
    fn no_upcast(&self, keys: &Keys<'_>) -> Option<Stated<bool>> {
        Some(keys.in_use(&["upcast_layernorm"]).map_or(Stated::assumed(true), |key| Stated::at(key, false)))
    }

    fn optimizer(&self, keys: &Keys<'_>) -> Found<Optimizer> {
        match keys.if_on(&OWN_OPTIMIZERS, Optimizer::AdamW)? {
            None => optimizer::read(keys, &["optim"], None),
            own => Ok(own),
        }
    }

    fn checkpointing(&self, keys: &Keys<'_>) -> Found<bool> {
        let disabled = keys.if_on(&["disable_gradient_checkpointing"], false)?;
        Ok(disabled.or(keys.if_on(&["gradient_checkpointing"], true)?).or(Some(Stated::assumed(true))))
    }

    fn partial_checkpointing(&self, keys: &Keys<'_>) -> Result<Option<Key>, ConfigError> {
        tool::skips_layers(keys)
    }

    fn attention(&self, keys: &Keys<'_>) -> Found<Attention> {
        let kernel = keys.one_of(&["flash_attn"], &["auto", "disabled", "sdpa", "fa2", "fa3"])?;
        Ok(kernel.map(|kernel| match kernel.value {
            "disabled" => kernel.means(Attention::Eager),
            _ => kernel.means(Attention::Sdpa),
        }))
    }

    fn task(&self, keys: &Keys<'_>) -> Found<String> {
        let stage = keys.word(&["stage"])?;
        if stage.as_ref().is_none_or(|stage| stage.value != "dpo") {
            return Ok(stage);
        }
        Ok(keys.word(&["pref_loss"])?.filter(|loss| loss.value == "orpo" || loss.value == "simpo").or(stage))
    }

    fn finish(&self, keys: &Keys<'_>, given: &Run, reading: &mut Reading) -> Result<(), ConfigError> {
        if given.lora_rank.is_none() && keys.word(&["finetuning_type"])?.is_some_and(|kind| kind.value == "freeze") {
            reading.warnings.push("frozen layers are counted as trained, so a larger batch may fit".into());
        }
        Ok(())
    }
}

fn quantised(keys: &Keys<'_>) -> Found<Precision> {
    let precision = keys.parsed(&["quantization_bit"], "a whole number from 1 to 8", |text| match text.parse() {
        Ok(1..=4) => Some(Precision::Int4),
        Ok(5..=8) => Some(Precision::Int8),
        _ => None,
    })?;
    if precision.is_some() {
        // With any other method it leaves the weights as they are.
        keys.one_of(&["quantization_method"], &["bnb", "bitsandbytes", "hqq", "eetq"])?;
    }
    Ok(precision)
}
