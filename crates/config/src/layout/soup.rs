//! Soup CLI, with the defaults of 0.77: QLoRA of rank 64, at 2048 tokens.

use batchfit_run::Precision;

use super::keys::{Found, Keys, Stated};
use super::tool::{Tool, count_or};
use crate::document::excerpt;
use crate::{ConfigError, Reading, Source, Strategy};

const CHECKPOINTING: &str = "training.gradient_checkpointing";
/// Tiers that recompute only some of the model, or choose for themselves.
const PARTIAL_CHECKPOINTING: [&str; 3] = ["selective", "medium", "auto"];

pub(super) struct Soup;

impl Tool for Soup {
    fn batch(&self) -> &'static str {
        "batch_size"
    }

    fn model(&self, keys: &Keys<'_>) -> Found<String> {
        keys.text(&["base"])
    }

    fn seq_len(&self, keys: &Keys<'_>) -> Found<u64> {
        count_or(keys, &["data.max_length"], 2048)
    }

    fn lora_rank(&self, keys: &Keys<'_>) -> Found<u64> {
        count_or(keys, &["training.lora.r", "lora.r"], 64)
    }

    fn lora_targets(&self, keys: &Keys<'_>) -> Option<Stated<Vec<String>>> {
        let is_left_to_peft = |targets: &[String]| targets.iter().all(|target| target.eq_ignore_ascii_case("auto"));
        keys.list(&["training.lora.target_modules", "lora.target_modules"])
            .filter(|stated| !is_left_to_peft(&stated.value))
    }

    fn precision(&self, keys: &Keys<'_>, has_adapters: bool) -> Found<Precision> {
        // A frozen model keeps its checkpoint's type.
        let unquantised = (!has_adapters).then_some(Precision::AmpBf16);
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
        let stated = (keys.on(&["training.load_in_8bit"]).map(|flag| flag.means(Some(Precision::Int8))))
            .or_else(|| keys.on(&["training.load_in_16bit"]).map(|flag| flag.means(unquantised)))
            .or(quantization)
            .unwrap_or(Stated::assumed(if has_adapters { Some(Precision::Int4) } else { unquantised }));
        Ok(stated.value.map(|precision| stated.means(precision)))
    }

    fn optimizer(&self, keys: &Keys<'_>) -> Found<String> {
        keys.word(&["training.optimizer"])
    }

    fn checkpointing(&self, keys: &Keys<'_>) -> Option<Stated<bool>> {
        partial_checkpointing(keys).map(|tier| tier.means(false)).or_else(|| keys.flag(&[CHECKPOINTING]))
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

    fn savings(&self) -> &'static [&'static str] {
        &[
            "training.use_liger",
            "training.use_cut_ce",
            "training.use_galore",
            "training.activation_offloading",
            "training.stream_layers",
        ]
    }

    fn remark(&self, keys: &Keys<'_>, reading: &mut Reading) -> Result<(), ConfigError> {
        let is_given = |name| reading.settings.iter().any(|set| set.name == name && set.source == Source::Given);
        reading.precision_needs_gpu = !is_given("precision");
        if let Some(tier) = partial_checkpointing(keys).filter(|_| !is_given("checkpointing")) {
            reading
                .warnings
                .push(format!("`{}` checkpointing is counted as none, so a larger batch may fit", tier.value));
        }
        if let Some(backend) = keys.word(&["backend"])?.filter(|backend| backend.value != "transformers") {
            let backend = excerpt(&backend.value);
            reading
                .warnings
                .push(format!("the backend `{backend}` is counted as transformers, which it may differ from"));
        }
        if let Some(modality) = keys.word(&["modality"])?.filter(|modality| modality.value != "text") {
            reading.warnings.push(format!("only text is counted, and no `{}` input", excerpt(&modality.value)));
        }
        Ok(())
    }
}

fn partial_checkpointing(keys: &Keys<'_>) -> Option<Stated<String>> {
    keys.word(&[CHECKPOINTING]).ok()?.filter(|tier| PARTIAL_CHECKPOINTING.contains(&tier.value.as_str()))
}
