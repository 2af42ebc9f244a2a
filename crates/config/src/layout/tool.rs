//! What each tool's layout has to tell, and the names that several tools share.

use batchfit_run::{Attention, Optimizer, Precision, Run};

use super::ACCUMULATION;
use super::accounting::Table;
use super::keys::{Found, Keys, Stated};
use super::parallel::Parallel;
use super::{task, uncounted};
use crate::{ConfigError, Key, ModelKind, Reading, Strategy, Trainer};

const KERNEL: &str = "attn_implementation";

/// A tool's names and defaults. A method that gives `None` leaves the setting open.
pub(super) trait Tool {
    /// The release whose defaults hold.
    fn release(&self, _keys: &Keys<'_>) -> Option<&'static str> {
        None
    }
    /// What trains from `{config}`.
    fn command(&self) -> &'static str {
        "COMMAND {config}"
    }
    /// The batch's name, in the table that holds the sizes.
    fn batch(&self) -> &'static str;
    fn evaluation(&self) -> Option<&'static str> {
        None
    }
    /// Whether it evaluates at the training batch, where the file has no size for that.
    fn evaluates_at_training_batch(&self, _keys: &Keys<'_>) -> bool {
        false
    }
    /// Other tools' keys, which put in doubt whose file this is.
    fn foreign_keys(&self) -> &'static [&'static str] {
        &[]
    }
    /// What each of its keys does to memory. Without any, no key is read.
    fn tables(&self) -> &'static [&'static Table] {
        &[]
    }
    /// Those whose memory is counted.
    fn trainers(&self) -> &'static [Trainer] {
        &task::OFFLINE
    }
    /// Whether its command chooses the trainer, and not the file.
    fn takes_trainer(&self) -> bool {
        false
    }
    fn parallel(&self, _keys: &Keys<'_>, _given: &Run) -> Result<Parallel, ConfigError> {
        Ok(Parallel::default())
    }
    fn model(&self, _keys: &Keys<'_>) -> Found<String> {
        Ok(None)
    }
    fn seq_len(&self, _keys: &Keys<'_>, _trainer: Trainer) -> Found<u64> {
        Ok(None)
    }
    fn target_len(&self, _keys: &Keys<'_>) -> Found<u64> {
        Ok(None)
    }
    /// The names of evaluation's own length, and of its own target's.
    fn evaluation_lengths(&self) -> [&'static [&'static str]; 2] {
        [&[], &[]]
    }
    /// Rows are padded to a multiple of this.
    fn padding(&self, _keys: &Keys<'_>) -> Found<u64> {
        Ok(None)
    }
    /// 0 without adapters.
    fn lora_rank(&self, _keys: &Keys<'_>) -> Found<u64> {
        Ok(None)
    }
    fn lora_targets(&self, _keys: &Keys<'_>) -> Found<Vec<String>> {
        Ok(None)
    }
    fn lora_dropout(&self, _keys: &Keys<'_>) -> Found<f64> {
        Ok(None)
    }
    /// The names of the switch for DoRA, of the layers that are trained whole, and of the bare tensors that are adapted.
    fn peft_keys(&self) -> [&'static [&'static str]; 3] {
        [&[], &[], &[]]
    }
    /// Left open by a known tool, it is the checkpoint's.
    fn precision(&self, _keys: &Keys<'_>, _has_adapters: bool) -> Found<Precision> {
        Ok(None)
    }
    /// Where the tool loads the weights in the checkpoint's type: the precision if that type is fp32.
    fn precision_if_fp32(&self, _keys: &Keys<'_>) -> Found<Precision> {
        Ok(None)
    }
    /// Whether weights that are not in fp32 run under autocast too.
    fn mixed_precision(&self, _keys: &Keys<'_>) -> Found<bool> {
        Ok(None)
    }
    fn quantize_experts(&self, _keys: &Keys<'_>) -> Found<bool> {
        Ok(None)
    }
    /// On only where that is sure. In doubt it is open, which counts more.
    fn no_upcast(&self, _keys: &Keys<'_>) -> Option<Stated<bool>> {
        None
    }
    /// On only where that is sure. In doubt it is open, which counts more.
    fn unpadded(&self, _keys: &Keys<'_>) -> Option<Stated<bool>> {
        None
    }
    fn optimizer(&self, _keys: &Keys<'_>) -> Found<Optimizer> {
        Ok(None)
    }
    fn checkpointing(&self, _keys: &Keys<'_>) -> Found<bool> {
        Ok(None)
    }
    /// The key by which only some of the model is computed again.
    fn partial_checkpointing(&self, _keys: &Keys<'_>) -> Result<Option<Key>, ConfigError> {
        Ok(None)
    }
    fn checkpoint_every(&self, _keys: &Keys<'_>) -> Found<u64> {
        Ok(None)
    }
    /// The models for which the full logits are never made.
    fn fused_loss(&self, _keys: &Keys<'_>, _trainer: Trainer) -> Found<ModelKind> {
        Ok(None)
    }
    /// How many a sample has, if the model reads any.
    fn images(&self, _keys: &Keys<'_>) -> Found<u64> {
        Ok(None)
    }
    fn image_size(&self, _keys: &Keys<'_>) -> Found<u64> {
        Ok(None)
    }
    fn attention(&self, _keys: &Keys<'_>) -> Found<Attention> {
        Ok(None)
    }
    fn accumulation(&self, keys: &Keys<'_>) -> Found<u64> {
        keys.count(&[ACCUMULATION])
    }
    fn strategy(&self, _keys: &Keys<'_>) -> Found<Strategy> {
        Ok(None)
    }
    /// Such as `sft` or `dpo`.
    fn task(&self, _keys: &Keys<'_>) -> Found<String> {
        Ok(None)
    }
    /// The method, and anything else to know or to refuse, once the run is read.
    fn finish(&self, _: &Keys<'_>, _: Trainer, _given: &Run, _: &mut Reading) -> Result<(), ConfigError> {
        Ok(())
    }
}

/// A tool of which nothing is known, so that nothing is read.
pub(super) struct Unknown;

impl Tool for Unknown {
    fn batch(&self) -> &'static str {
        "batch_size"
    }

    fn accumulation(&self, _keys: &Keys<'_>) -> Found<u64> {
        Ok(None)
    }

    fn finish(&self, _: &Keys<'_>, _: Trainer, _given: &Run, reading: &mut Reading) -> Result<(), ConfigError> {
        // Nothing says that this tool keeps the checkpoint's type.
        let has_precision = reading.run.precision.is_some();
        reading.settings.retain(|setting| has_precision || setting.name != "precision");
        Ok(())
    }
}

/// The model's name, with the hub's revision unless that is the usual one.
pub(super) fn model_at_revision(keys: &Keys<'_>, names: &[&str], revision: &str) -> Found<String> {
    let Some(mut model) = keys.text(names)? else { return Ok(None) };
    let revision = keys.text(&[revision])?.filter(|revision| revision.value != "main");
    if let Some(revision) = revision.filter(|_| !std::path::Path::new(&model.value).exists()) {
        model.value = format!("{}@{}", model.value, revision.value);
    }
    Ok(Some(model))
}

/// The longest of the lengths at `names`, or else the tool's default.
pub(super) fn length_or(keys: &Keys<'_>, names: &[&str], default: Option<u64>) -> Found<u64> {
    if let Some(key) = keys.null(names) {
        return Err(keys.error(&key, "is null, so nothing limits the length; set it to the length of the longest row"));
    }
    Ok(keys.longest(names)?.or(default.map(Stated::assumed)))
}

/// A tool cuts its rows while it prepares them.
pub(super) fn check_rows_are_cut(keys: &Keys<'_>, skip_preparing: &str) -> Result<(), ConfigError> {
    let problem = "leaves the rows uncut, so nothing limits the length; turn it off";
    keys.in_use(&[skip_preparing]).map_or(Ok(()), |key| Err(keys.error(&key, problem)))
}

pub(super) fn check_is_lora(keys: &Keys<'_>, method: &Stated<String>) -> Result<(), ConfigError> {
    match &method.key {
        Some(key) if !["lora", "qlora"].contains(&method.value.as_str()) => {
            Err(uncounted::refusal(keys, key, "a method other than LoRA"))
        }
        _ => Ok(()),
    }
}

/// An adapter that is trained further keeps the rank in its own files, whatever the config says.
pub(super) fn check_no_saved_adapter(keys: &Keys<'_>, name: &str) -> Result<(), ConfigError> {
    let problem = "loads an adapter whose rank is not read; remove it";
    keys.in_use(&[name]).map_or(Ok(()), |key| Err(keys.error(&key, problem)))
}

/// The `bf16` and `fp16` flags of `TrainingArguments`, over fp32 weights.
pub(super) fn autocast(keys: &Keys<'_>) -> Result<Stated<Precision>, ConfigError> {
    let bf16 = keys.if_on(&["bf16"], Precision::AmpBf16)?;
    let fp16 = keys.if_on(&["fp16"], Precision::AmpFp16)?;
    Ok(bf16.or(fp16).unwrap_or(Stated::assumed(Precision::Fp32)))
}

/// The side of a square image with as many pixels as the first of `names` allows.
pub(super) fn side_of(keys: &Keys<'_>, names: &[&str]) -> Found<u64> {
    let side = |pixels: u64| (pixels - 1).isqrt() + 1;
    Ok(keys.longest(names)?.map(|pixels| Stated { value: side(pixels.value), ..pixels }))
}

/// The `bf16` or `fp16` flag of `TrainingArguments` that is on.
pub(super) fn autocast_flag(keys: &Keys<'_>) -> Found<bool> {
    keys.if_on(&["bf16", "fp16"], true)
}

/// Every kernel but the eager one keeps no scores. If sections disagree, eager counts.
pub(super) fn attention(keys: &Keys<'_>) -> Found<Attention> {
    let parse = |text: &str| match text.to_ascii_lowercase().as_str() {
        "eager" => Some(Attention::Eager),
        "sdpa" | "fp8" => Some(Attention::Sdpa),
        kernel => is_varlen(kernel).then_some(Attention::Sdpa),
    };
    let stated = keys.each(&[KERNEL], "eager, sdpa or a fused kernel such as flash_attention_2", parse)?;
    Ok(stated.into_iter().min_by_key(|kernel| kernel.value != Attention::Eager))
}

/// Whether the file's kernel surely tells packed sequences apart without a mask for each pair of tokens.
pub(super) fn has_varlen_kernel(keys: &Keys<'_>) -> bool {
    keys.any(&[KERNEL]) && keys.all(&[KERNEL]).all(|(_, node)| node.scalar().is_some_and(is_varlen))
}

fn is_varlen(kernel: &str) -> bool {
    const BUILT_IN: [&str; 7] = [
        "flash_attention_2",
        "flash_attention_3",
        "flash_attention_4",
        "flash_attention_torch",
        "flex_attention",
        "xformers",
        "sage",
    ];
    let from_hub = kernel.split_once('/').map_or("", |(_, name)| name);
    BUILT_IN.contains(&kernel) || from_hub.contains("flash-attn") || from_hub.contains("sage-attention")
}

/// The value at the first of `names`, or else the tool's default.
pub(super) fn count_or(keys: &Keys<'_>, names: &[&str], default: u64) -> Found<u64> {
    Ok(keys.count(names)?.or(Some(Stated::assumed(default))))
}

/// The value at the first of `names`, or else the tool's default.
pub(super) fn fraction_or(keys: &Keys<'_>, names: &[&str], default: f64) -> Found<f64> {
    Ok(keys.fraction(names)?.or(Some(Stated::assumed(default))))
}
