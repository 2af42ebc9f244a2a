//! Soup CLI, with the defaults of 0.77: QLoRA of rank 64, at 2048 tokens.

use batchfit_run::{Optimizer, Precision, Run};

use super::keys::{Found, Keys, Stated};
use super::tool::{self, Tool, count_or, fraction_or, length_or};
use super::uncounted::Uncounted;
use super::uncounted::When::{InUse, Mentions, Unless, WithAdapters};
use super::{optimizer, targets};
use crate::{ConfigError, Key, Reading, Strategy};

const CHECKPOINTING: &str = "training.gradient_checkpointing";
/// All but `full` recompute only some of the model, or choose for themselves.
const CHECKPOINTING_TIERS: [&str; 4] = ["full", "selective", "medium", "auto"];
/// Tasks that load the model unquantised, and train all of it unless `classifier_lora` is on.
const CLASSIFIERS: [&str; 3] = ["classifier", "reranker", "cross_encoder"];
/// What `target_modules: auto` adapts in a mixture of experts: all of attention, whether plain or latent.
const ATTENTION: [&str; 8] =
    ["q_proj", "k_proj", "v_proj", "o_proj", "q_a_proj", "q_b_proj", "kv_a_proj_with_mqa", "kv_b_proj"];

#[rustfmt::skip]
const UNCOUNTED: &[Uncounted] = &[
    Uncounted("a backend other than transformers", Unless(&["transformers"]), &["backend"]),
    Uncounted("VeRA", WithAdapters, &["training.lora.use_vera", "lora.use_vera"]),
    Uncounted("training whole layers beside the adapters", WithAdapters, &["training.train_router_only"]),
    Uncounted("LoRA on experts or bare parameters", WithAdapters, &[
        "training.lora.target_parameters", "lora.target_parameters", "training.moe_lora",
    ]),
    Uncounted("a rank for each layer", WithAdapters, &["training.lora.rank_pattern", "lora.rank_pattern"]),
    Uncounted("DeepSpeed", InUse, &["deepspeed", "training.deepspeed"]),
    Uncounted("a second model", InUse, &[
        "training.teacher_model", "training.reward_model", "training.ref_model_ema_alpha",
    ]),
    Uncounted("images, video or audio", Unless(&["text"]), &["modality"]),
    Uncounted("images, video or audio", InUse, &["data.image_dir", "data.video_dir", "data.audio_dir"]),
    Uncounted("images, video or audio", Mentions(&["llava", "sharegpt4v", "multimodal", "video", "audio", "asr"]), &[
        "data.format",
    ]),
    Uncounted("simulated quantisation or fp8", InUse, &[
        "training.quantization_aware", "training.fp8_attention", "training.nvfp4",
    ]),
    Uncounted("a changed model", InUse, &[
        "training.expand_layers", "training.use_mod", "training.use_longlora", "training.grace_codebook",
    ]),
    Uncounted("filling batches by their tokens", InUse, &["training.multipack"]),
    Uncounted("a loss that copies the logits", InUse, &["training.ebft_variant", "training.preference_loss_weights"]),
];

pub(super) struct Soup;

impl Tool for Soup {
    fn batch(&self) -> &'static str {
        "batch_size"
    }

    fn foreign_keys(&self) -> &'static [&'static str] {
        &["model_name_or_path", "base_model", "micro_batch_size", "sequence_len", "cutoff_len", "training.max_length"]
    }

    fn uncounted(&self) -> &'static [Uncounted] {
        UNCOUNTED
    }

    fn savings(&self) -> &'static [&'static str] {
        &[
            "training.use_liger",
            "training.use_cut_ce",
            "training.use_galore",
            "training.activation_offloading",
            "training.stream_layers",
            "training.unfrozen_parameters",
            "training.lisa_enabled",
        ]
    }

    fn model(&self, keys: &Keys<'_>) -> Found<String> {
        keys.text(&["base"])
    }

    fn seq_len(&self, keys: &Keys<'_>) -> Found<u64> {
        length_or(keys, &["data.max_length"], Some(2048))
    }

    fn lora_rank(&self, keys: &Keys<'_>) -> Found<u64> {
        let trains_the_base = match self.task(keys)? {
            Some(task) if task.value == "prm" => task.key,
            Some(task) if CLASSIFIERS.contains(&task.value.as_str()) => {
                if keys.if_on(&["training.classifier_lora"], ())?.is_some() { None } else { task.key }
            }
            _ => keys.in_use(&["training.unfrozen_parameters", "training.lisa_enabled"]),
        };
        match trains_the_base {
            Some(key) => Ok(Some(Stated::at(key, 0))),
            None => count_or(keys, &["training.lora.r", "lora.r"], 64),
        }
    }

    fn lora_targets(&self, keys: &Keys<'_>) -> Found<Vec<String>> {
        let is_left_to_peft = |targets: &[String]| targets.iter().all(|target| target.eq_ignore_ascii_case("auto"));
        let stated = targets::read(keys, &["training.lora.target_modules", "lora.target_modules"])?;
        Ok(stated.filter(|stated| !is_left_to_peft(&stated.value)))
    }

    fn peft_keys(&self) -> [&'static [&'static str]; 2] {
        [&["training.lora.use_dora", "lora.use_dora"], &["training.lora.modules_to_save", "lora.modules_to_save"]]
    }

    fn lora_dropout(&self, keys: &Keys<'_>) -> Found<f64> {
        fraction_or(keys, &["training.lora.dropout", "lora.dropout"], 0.05)
    }

    fn precision(&self, keys: &Keys<'_>, has_adapters: bool) -> Found<Precision> {
        // A frozen model keeps its checkpoint's type.
        let unquantised = (!has_adapters).then_some(Precision::AmpBf16);
        if self.task(keys)?.is_some_and(|task| task.value == "prm" || CLASSIFIERS.contains(&task.value.as_str())) {
            return Ok(unquantised.map(Stated::assumed));
        }
        let expected = "4bit, 8bit, none, or a checkpoint's own format such as gptq";
        let quantization = keys.parsed(&["training.quantization"], expected, |text| {
            Some(match text.to_ascii_lowercase().replace([' ', '-'], "").as_str() {
                "4bit" | "hqq:1bit" | "hqq:2bit" | "hqq:3bit" | "hqq:4bit" => Some(Precision::Int4),
                "8bit" | "hqq:5bit" | "hqq:6bit" | "hqq:8bit" => Some(Precision::Int8),
                "none" => unquantised,
                "gptq" | "awq" | "aqlm" | "eetq" | "mxfp4" | "fp8" | "bitnet_1.58" => None,
                _ => return None,
            })
        })?;
        let stated = (keys.if_on(&["training.load_in_8bit"], Some(Precision::Int8))?)
            .or(keys.if_on(&["training.load_in_16bit"], unquantised)?)
            .or(quantization)
            .unwrap_or(Stated::assumed(if has_adapters { Some(Precision::Int4) } else { unquantised }));
        Ok(stated.value.map(|precision| stated.means(precision)))
    }

    fn precision_if_fp32(&self, _keys: &Keys<'_>) -> Found<Precision> {
        Ok(Some(Stated::assumed(Precision::AmpBf16)))
    }

    fn optimizer(&self, keys: &Keys<'_>) -> Found<Optimizer> {
        match keys.if_on(&["training.use_galore"], Optimizer::AdamW)? {
            None => optimizer::read(keys, &["training.optimizer"], None),
            galore => Ok(galore),
        }
    }

    fn checkpointing(&self, keys: &Keys<'_>) -> Found<bool> {
        keys.flag_or(&[CHECKPOINTING], &CHECKPOINTING_TIERS)
    }

    fn partial_checkpointing(&self, keys: &Keys<'_>) -> Result<Option<Key>, ConfigError> {
        let tier = keys.word(&[CHECKPOINTING])?;
        Ok(tier.filter(|tier| CHECKPOINTING_TIERS[1..].contains(&tier.value.as_str())).and_then(|tier| tier.key))
    }

    fn accumulation(&self, keys: &Keys<'_>) -> Found<u64> {
        count_or(keys, &["training.gradient_accumulation_steps"], 4)
    }

    fn strategy(&self, keys: &Keys<'_>) -> Found<Strategy> {
        keys.parsed(&["training.auto_batch_size_strategy"], "auto, static or probe", |text| text.parse().ok())
    }

    fn task(&self, keys: &Keys<'_>) -> Found<String> {
        keys.word(&["task"])
    }

    fn finish(&self, keys: &Keys<'_>, given: &Run, reading: &mut Reading) -> Result<(), ConfigError> {
        // It trains with TRL 0.29, which flattens every packed batch.
        if let Some(key) = keys.in_use(&["training.packing"])
            && keys.if_on(&["training.use_flash_attn"], ())?.is_none()
        {
            return Err(tool::one_row_refusal(keys, &key, "training.use_flash_attn: true"));
        }
        reading.precision_needs_gpu = given.precision.is_none();
        if reading.run.lora_rank > Some(0) && reading.run.lora_targets.is_none() {
            reading.if_experts.lora_targets = Some(ATTENTION.map(str::to_owned).to_vec());
        }
        Ok(())
    }
}
