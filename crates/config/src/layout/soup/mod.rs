//! Soup CLI, with the defaults of 0.77: QLoRA of rank 64, at 2048 tokens.

mod table;

use batchfit_run::{Optimizer, Precision, Run};

use super::accounting::Table;
use super::keys::{Found, Keys, Stated};
use super::tool::{Tool, count_or, fraction_or, length_or};
use super::{optimizer, targets, task};
use crate::{ConfigError, Key, ModelKind, Program, Reading, Strategy, Trainer};

const CHECKPOINTING: &str = "training.gradient_checkpointing";
/// All but `full` recompute only some of the model, or choose for themselves.
const CHECKPOINTING_TIERS: [&str; 4] = ["full", "selective", "medium", "auto"];
/// Tasks that load the model unquantised, and train all of it unless `classifier_lora` is on.
const CLASSIFIERS: [&str; 3] = ["classifier", "reranker", "cross_encoder"];

pub(super) struct Soup;

impl Tool for Soup {
    fn release(&self, _keys: &Keys<'_>) -> Option<&'static str> {
        Some("Soup 0.77")
    }

    fn command(&self) -> &'static str {
        "soup train --yes --config {config}"
    }

    fn batch(&self) -> &'static str {
        "batch_size"
    }

    /// By default it keeps a tenth of the data for that.
    fn evaluates_at_training_batch(&self, keys: &Keys<'_>) -> bool {
        !keys.any(&["data.val_split"]) || keys.in_use(&["data.val_split", "data.val"]).is_some()
    }

    fn foreign_keys(&self) -> &'static [&'static str] {
        &["model_name_or_path", "base_model", "micro_batch_size", "sequence_len", "cutoff_len", "training.max_length"]
    }

    fn tables(&self) -> &'static [&'static Table] {
        &[&table::TABLE]
    }

    fn model(&self, keys: &Keys<'_>) -> Found<String> {
        keys.text(&["base"])
    }

    fn seq_len(&self, keys: &Keys<'_>, _trainer: Trainer) -> Found<u64> {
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

    fn peft_keys(&self) -> [&'static [&'static str]; 3] {
        [
            &["training.lora.use_dora", "lora.use_dora"],
            &["training.lora.modules_to_save", "lora.modules_to_save"],
            &["training.lora.target_parameters", "lora.target_parameters"],
        ]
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

    fn mixed_precision(&self, _keys: &Keys<'_>) -> Found<bool> {
        Ok(Some(Stated::assumed(true)))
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

    fn fused_loss(&self, keys: &Keys<'_>, trainer: Trainer) -> Found<ModelKind> {
        // Where Liger lacks a model's family, it goes on without it.
        let fused = keys.if_on(&["training.use_liger"], ModelKind::KnownToLiger)?;
        Ok(fused.filter(|_| trainer == Trainer::Sft))
    }

    fn images(&self, keys: &Keys<'_>) -> Found<u64> {
        let vision = keys.word(&["modality"])?.filter(|modality| modality.value == "vision");
        Ok(Some(vision.map_or(Stated::assumed(0), |modality| modality.means(1))))
    }

    fn image_size(&self, keys: &Keys<'_>) -> Found<u64> {
        super::tool::side_of(keys, &["data.image_max_pixels"])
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

    fn finish(&self, keys: &Keys<'_>, trainer: Trainer, given: &Run, reading: &mut Reading) -> Result<(), ConfigError> {
        let has_adapters = reading.run.lora_rank > Some(0);
        reading.method = task::with_full_logits(trainer, has_adapters);
        reading.method.logit_copies += u64::from(trainer == Trainer::Orpo);
        reading.method.rounds_layers = keys.in_use(&["training.quantization_aware"]).is_some();
        reading.rules.extend(task::kto_rule(trainer, "task"));
        // It trains with TRL 0.29, which flattens every packed batch.
        let is_packed = keys.in_use(&["training.packing"]).is_some();
        reading.method.joins_rows = is_packed && keys.if_on(&["training.use_flash_attn"], ())?.is_none();
        reading.precision_needs_gpu = given.precision.is_none();
        if has_adapters && reading.run.lora_targets.is_none() {
            // This is what `target_modules: auto` adapts there.
            reading.by_model.push((ModelKind::Experts, Run::new().with_lora_targets(targets::attention())));
        }
        reading.program = Some(Program::Module {
            name: "soup_cli",
            arguments: &["train", "--yes", "--config", "{config}"],
            environment: &[("SOUP_TELEMETRY", "0")],
            output_key: "output",
            has_full_rows: is_packed,
        });
        Ok(())
    }
}
