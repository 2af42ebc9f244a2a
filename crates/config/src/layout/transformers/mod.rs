//! transformers' `TrainingArguments`, with the names that its example scripts and TRL add. TRL's defaults are taken only
//! for a file with keys of TRL's own, because any script may read these arguments.

mod table;
mod trl;

use batchfit_run::{Attention, Optimizer, Precision, Run};

pub(super) use self::trl::is_trl;
use super::accounting::Table;
use super::keys::{Found, Keys, Stated, WRITTEN_OUT, is_off, is_unexpanded};
use super::parallel::{self, Dialect, Parallel, accelerate};
use super::targets::{self, ALL_LINEAR};
use super::tool::{self, Tool, count_or, fraction_or, length_or, model_at_revision};
use super::training_arguments::{self, BATCH, CHECKPOINTING, EVALUATION};
use super::{generation, optimizer};
use crate::document::count;
use crate::{ConfigError, Document, Key, ModelKind, Reading, Trainer};

const LENGTHS: [&str; 9] = [
    "max_source_length",
    "max_seq_length",
    "max_length",
    "block_size",
    "model_max_length",
    "max_seq_len",
    "max_input_length",
    "seq_length",
    "seq_len",
];
const TRL_LENGTH: u64 = 1024;
const TRL_RANK: u64 = 16;
const DTYPES: [&str; 2] = ["dtype", "torch_dtype"];
const RANK: [&str; 5] = ["lora_r", "lora_rank", "lora.r", "lora_config.r", "peft_config.r"];
/// What scripts have in place of TRL's `use_peft`.
const SCRIPT_SWITCHES: [&str; 6] =
    ["use_lora", "lora_enable", "lora.enable", "lora.enabled", "peft.enable", "peft.enabled"];

pub(super) struct Transformers;

/// Where settings are looked for: beside the batch, at the top, and in sections such as `model_args`, at any depth.
pub(super) fn tables(document: &Document, home: &Key) -> Result<Vec<Key>, ConfigError> {
    const SECTIONS: [&str; 12] =
        ["model", "data", "train", "lora", "peft", "quant", "bnb", "script", "sft", "dpo", "kto", "grpo"];
    const MAX_TABLES: usize = 64;
    let mut tables = vec![home.clone(), Key::default()];
    tables.dedup();
    let mut next = 0;
    while let Some(table) = tables.get(next).cloned() {
        next += 1;
        let names = document.get(&table).map(|node| node.names()).unwrap_or_default();
        for name in names.into_iter().filter(|name| SECTIONS.iter().any(|word| name.starts_with(word))) {
            let key = table.child(name);
            let Some(node) = document.get(&key) else { continue };
            if is_surely_section(name) && node.scalar().is_some_and(is_unexpanded) {
                return Err(document.error_at(node, format!("the settings of `{key}` must be {WRITTEN_OUT}")));
            }
            if !node.entries().is_empty() && !tables.contains(&key) {
                tables.push(key);
            }
            if tables.len() > MAX_TABLES {
                return Err(document.error(format!("it has over {MAX_TABLES} sections; give one run's config")));
            }
        }
    }
    Ok(tables)
}

/// Unlike `model` or `dataset_config`, which may be a name.
fn is_surely_section(name: &str) -> bool {
    let has_ending = ["_args", "_arguments", "_config", "_kwargs"].iter().any(|ending| name.ends_with(ending));
    (has_ending && name != "dataset_config") || ["lora", "peft", "training", "quantization"].contains(&name)
}

impl Tool for Transformers {
    fn release(&self, keys: &Keys<'_>) -> Option<&'static str> {
        Some(match (trl::is_current(keys), trl::is_trl(keys)) {
            (true, _) => "TRL 1.20",
            (_, true) => "an earlier TRL",
            _ => "transformers 5.27",
        })
    }

    fn batch(&self) -> &'static str {
        BATCH
    }

    fn evaluation(&self) -> Option<&'static str> {
        Some(EVALUATION)
    }

    fn foreign_keys(&self) -> &'static [&'static str] {
        &["cutoff_len", "finetuning_type", "lora_target", "micro_batch_size", "sequence_len"]
    }

    fn tables(&self) -> &'static [&'static Table] {
        &[&table::TRL, &table::SCRIPTS, &training_arguments::TABLE]
    }

    fn trainers(&self) -> &'static [Trainer] {
        use Trainer::*;
        &[Sft, Dpo, Kto, Orpo, Reward, Grpo, Rloo, Distillation]
    }

    fn takes_trainer(&self) -> bool {
        true
    }

    fn parallel(&self, keys: &Keys<'_>, given: &Run) -> Result<Parallel, ConfigError> {
        Ok(accelerate::of_launcher(keys, given)?
            .or(parallel::of_trainer(keys, Dialect::Transformers, given)?)
            .or(accelerate::sizes(keys)?))
    }

    fn model(&self, keys: &Keys<'_>) -> Found<String> {
        let names = [
            "config_name",
            "model_name_or_path",
            "model_name",
            "model_id",
            "model.name_or_path",
            "model.name",
            "base_model",
        ];
        // `model` may be a name or a section.
        Ok(model_at_revision(keys, &names, "model_revision")?.or_else(|| keys.text(&["model"]).ok()?))
    }

    fn seq_len(&self, keys: &Keys<'_>, trainer: Trainer) -> Found<u64> {
        if trl::generates(trainer) {
            if let Some(key) = keys.present(&LENGTHS) {
                let problem = format!("is no key of TRL's {trainer}, which the file is otherwise for; give --trainer");
                return Err(keys.error(&key, problem));
            }
            let prompt = length_or(keys, &["max_prompt_length"], None)?.map_or(generation::USUAL_PROMPT, |it| it.value);
            let new_tokens = generation::new_tokens(keys)?;
            let usual = Stated { value: prompt.saturating_add(new_tokens.value), ..new_tokens };
            return Ok(generation::vllms_limit(keys)?.or(Some(usual)));
        }
        tool::check_rows_are_cut(keys, "dataset_kwargs.skip_prepare_dataset")?;
        length_or(keys, &LENGTHS, trl::is_trl(keys).then_some(TRL_LENGTH))
    }

    fn target_len(&self, keys: &Keys<'_>) -> Found<u64> {
        keys.longest(&["max_target_length"])
    }

    fn evaluation_lengths(&self) -> [&'static [&'static str]; 2] {
        [&["eval_max_length", "eval_max_seq_length", "max_eval_length"], &["val_max_target_length"]]
    }

    fn padding(&self, keys: &Keys<'_>) -> Found<u64> {
        // TRL's `auto` pads so for SDPA on an H100 or a B200.
        let auto = if tool::has_varlen_kernel(keys) { 1 } else { 128 };
        let stated = keys.parsed(&["pad_to_multiple_of"], "auto or a whole number", |text| match text {
            "auto" => Some(auto),
            _ if is_off(text) => Some(1),
            _ => count(text),
        })?;
        let is_auto = trl::is_trl(keys) && keys.null(&["pad_to_multiple_of"]).is_none();
        Ok(stated.or(is_auto.then(|| Stated::assumed(auto))))
    }

    fn lora_rank(&self, keys: &Keys<'_>) -> Found<u64> {
        let by_trl = keys.flag(&["use_peft"])?;
        let by_script = keys.flag(&SCRIPT_SWITCHES)?;
        if let Some(off) = by_trl.iter().chain(&by_script).find(|switch| !switch.value) {
            return Ok(Some(off.clone().means(0)));
        }
        if by_trl.is_some() {
            return count_or(keys, &RANK, TRL_RANK);
        }
        match (by_script.and_then(|switch| switch.key), keys.present(&RANK)) {
            (Some(switch), None) => Err(keys.error(&switch, "leaves the rank to the script; add `lora_r`")),
            (Some(_), Some(_)) => keys.count(&RANK),
            // A section that holds peft's own arguments is there to be used.
            (None, Some(rank)) if rank.name() == "r" => keys.count(&RANK),
            (None, Some(rank)) if rank.name() != "lora_r" => {
                Err(keys.error(&rank, "may be unused, since nothing turns LoRA on; add `use_peft`"))
            }
            (None, _) => Ok(None),
        }
    }

    fn lora_targets(&self, keys: &Keys<'_>) -> Found<Vec<String>> {
        let named = targets::read(keys, &["lora_target_modules", "target_modules", "lora_targets"])?;
        // A script may choose the layers itself.
        let is_scripts = keys.any(&SCRIPT_SWITCHES) && !keys.any(&["use_peft"]);
        Ok(named.or(is_scripts.then(|| Stated::assumed(vec![ALL_LINEAR.to_owned()]))))
    }

    fn peft_keys(&self) -> [&'static [&'static str]; 3] {
        [&["*dora"], &["*modules_to_save", "additional_target"], &["*target_parameters"]]
    }

    fn lora_dropout(&self, keys: &Keys<'_>) -> Found<f64> {
        fraction_or(keys, &["lora_dropout", "lora.dropout"], 0.05)
    }

    fn precision(&self, keys: &Keys<'_>, _has_adapters: bool) -> Found<Precision> {
        let four = keys.if_on(&["load_in_4bit"], Precision::Int4)?;
        if let Some(quantised) = keys.if_on(&["load_in_8bit"], Precision::Int8)?.or(four) {
            return Ok(Some(quantised));
        }
        Ok(match dtype(keys)? {
            Some(Stated { value: None, .. }) => None,
            Some(stated @ Stated { value: Some(half @ (Precision::Bf16 | Precision::Fp16)), .. }) => {
                Some(stated.means(half))
            }
            _ => Some(autocast(keys)?),
        })
    }

    fn precision_if_fp32(&self, keys: &Keys<'_>) -> Found<Precision> {
        let is_auto = dtype(keys)?.is_some_and(|dtype| dtype.value.is_none());
        if is_auto { autocast(keys).map(Some) } else { Ok(None) }
    }

    fn mixed_precision(&self, keys: &Keys<'_>) -> Found<bool> {
        let stated = autocast(keys)?;
        Ok((stated.value != Precision::Fp32).then(|| stated.means(true)))
    }

    /// TRL leaves the type that it loaded. Its ORPO and CPO upcast, as its earlier releases and most scripts do.
    fn no_upcast(&self, keys: &Keys<'_>) -> Option<Stated<bool>> {
        let half = dtype(keys).ok()?.filter(|dtype| matches!(dtype.value, Some(Precision::Bf16 | Precision::Fp16)))?;
        trl::sure_trainer(keys).map(|_| half.means(true))
    }

    fn unpadded(&self, keys: &Keys<'_>) -> Option<Stated<bool>> {
        let is_sure = tool::has_varlen_kernel(keys) && trl::is_supervised(keys);
        keys.if_on(&["padding_free", "packing"], true).ok()?.filter(|_| is_sure)
    }

    fn optimizer(&self, keys: &Keys<'_>) -> Found<Optimizer> {
        optimizer::read(keys, &["optim", "optimizer"], trl::is_current(keys).then_some(Optimizer::AdamWFused))
    }

    fn checkpointing(&self, keys: &Keys<'_>) -> Found<bool> {
        Ok(keys.flag(&CHECKPOINTING)?.or(trl::is_current(keys).then(|| Stated::assumed(true))))
    }

    fn checkpoint_every(&self, keys: &Keys<'_>) -> Found<u64> {
        training_arguments::checkpoint_every(keys)
    }

    /// A reward model makes no logits over the vocabulary at all.
    fn fused_loss(&self, keys: &Keys<'_>, trainer: Trainer) -> Found<ModelKind> {
        let is_trls = trl::sure_trainer(keys).is_some() && training_arguments::smoothing_copies(keys) == 0;
        if is_trls || trainer == Trainer::Reward {
            return Ok(Some(Stated::assumed(ModelKind::Generative)));
        }
        let by_liger = training_arguments::fuses_with_liger(keys)?.filter(|_| trainer == Trainer::Sft);
        Ok(by_liger.map(|flag| flag.means(ModelKind::KnownToLiger)))
    }

    /// The data decides, unless the file has a key that TRL refuses with images.
    fn images(&self, keys: &Keys<'_>) -> Found<u64> {
        Ok(keys.if_on(&["packing", "padding_free", "assistant_only_loss"], 0)?.or(Some(Stated::assumed(1))))
    }

    fn image_size(&self, keys: &Keys<'_>) -> Found<u64> {
        Ok(tool::side_of(keys, &["max_pixels", "image_max_pixels"])?.or(keys.longest(&["image_size"])?))
    }

    fn attention(&self, keys: &Keys<'_>) -> Found<Attention> {
        tool::attention(keys)
    }

    fn task(&self, keys: &Keys<'_>) -> Found<String> {
        trl::task(keys)
    }

    fn finish(&self, keys: &Keys<'_>, trainer: Trainer, given: &Run, reading: &mut Reading) -> Result<(), ConfigError> {
        trl::read_method(keys, trainer, given, reading)?;
        if reading.method.frozen.iter().any(|frozen| frozen.named.is_some()) && given.precision.is_none() {
            // A further model is never quantised, and a teacher may have a type of its own.
            let names =
                [&DTYPES[..], &["teacher_model_init_kwargs.dtype", "teacher_model_init_kwargs.torch_dtype"]].concat();
            let widest = if keys.any(&DTYPES) { widest_dtype(keys, &names)? } else { None };
            reading.method.frozen_precision = widest.map_or(Some(Precision::Fp32), |dtype| dtype.value);
        }
        if given.lora_rank.is_none() && reading.run.lora_rank.is_none() && keys.any(&["lora_r"]) {
            let warning = "without `use_peft`, `lora_r` is unused and all the weights are trained; if a script does \
                           use it, give --lora-rank";
            if matches!(reading.run.precision, Some(Precision::Int4 | Precision::Int8)) {
                let problem = "is unused without `use_peft`, and quantised weights cannot be trained; add that, or give --lora-rank";
                return Err(keys.error(&keys.present(&["lora_r"]).unwrap_or_default(), problem));
            }
            reading.warnings.push(warning.into());
        }
        Ok(())
    }
}

/// The type that the weights are loaded in, which for `auto` is `None`.
fn dtype(keys: &Keys<'_>) -> Found<Option<Precision>> {
    widest_dtype(keys, &DTYPES)
}

fn widest_dtype(keys: &Keys<'_>, names: &[&str]) -> Found<Option<Precision>> {
    let parse = |text: &str| match text.to_ascii_lowercase().trim_start_matches("torch.") {
        "auto" => Some(None),
        "bfloat16" | "bf16" => Some(Some(Precision::Bf16)),
        "float16" | "fp16" | "half" => Some(Some(Precision::Fp16)),
        "float32" | "fp32" | "float" => Some(Some(Precision::Fp32)),
        _ => None,
    };
    let stated = keys.each(names, "auto, bfloat16, float16 or float32", parse)?;
    Ok(stated.into_iter().min_by_key(|dtype| (dtype.value != Some(Precision::Fp32), dtype.value.is_some())))
}

/// TRL turns `bf16` on unless the file says otherwise.
fn autocast(keys: &Keys<'_>) -> Result<Stated<Precision>, ConfigError> {
    let stated = tool::autocast(keys)?;
    let is_default = stated.key.is_none() && !keys.any(&["bf16"]) && trl::is_current(keys);
    Ok(if is_default { Stated::assumed(Precision::AmpBf16) } else { stated })
}
