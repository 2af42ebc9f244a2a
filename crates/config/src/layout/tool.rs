//! What each tool's layout has to tell, and how that becomes a run.

use std::fmt::Display;

use batchfit_run::Attention;
use batchfit_run::{Optimizer, Precision};

use super::ACCUMULATION;
use super::keys::{Found, Keys, Stated};
use crate::document::excerpt;
use crate::{ConfigError, Reading, Setting, Source, Strategy};

/// peft's word for every linear layer but the head.
pub(super) const ALL_LINEAR: &str = "all-linear";
/// The tools' keys for layers that are trained in full beside the adapters.
const TRAINED_WHOLE: [&str; 4] =
    ["lora_modules_to_save", "modules_to_save", "lora.modules_to_save", "additional_target"];

/// A tool's names and defaults. A method that gives `None` leaves the setting to the estimator.
pub(super) trait Tool {
    /// The batch's name, in the table that holds the sizes.
    fn batch(&self) -> &'static str;
    fn evaluation(&self) -> Option<&'static str> {
        None
    }
    fn model(&self, _keys: &Keys<'_>) -> Found<String> {
        Ok(None)
    }
    fn seq_len(&self, _keys: &Keys<'_>) -> Found<u64> {
        Ok(None)
    }
    fn target_len(&self, _keys: &Keys<'_>) -> Found<u64> {
        Ok(None)
    }
    /// 0 without adapters.
    fn lora_rank(&self, _keys: &Keys<'_>) -> Found<u64> {
        Ok(None)
    }
    fn lora_targets(&self, _keys: &Keys<'_>) -> Option<Stated<Vec<String>>> {
        None
    }
    fn precision(&self, _keys: &Keys<'_>, _has_adapters: bool) -> Found<Precision> {
        Ok(None)
    }
    /// Under the name that transformers gives it.
    fn optimizer(&self, _keys: &Keys<'_>) -> Found<String> {
        Ok(None)
    }
    fn checkpointing(&self, _keys: &Keys<'_>) -> Option<Stated<bool>> {
        None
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
    /// Keys that save memory in ways that are not counted.
    fn savings(&self) -> &'static [&'static str] {
        &[]
    }
    /// Anything else to know, once the run is read.
    fn remark(&self, _keys: &Keys<'_>, _reading: &mut Reading) -> Result<(), ConfigError> {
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
}

pub(super) fn read(tool: &dyn Tool, keys: &Keys<'_>, caller: &Reading) -> Result<Reading, ConfigError> {
    let given = &caller.run;
    let mut reading = Reading { run: given.clone(), ..Reading::default() };
    let (mut log, warnings) = (Log(&mut reading.settings), &mut reading.warnings);
    let run = &mut reading.run;
    reading.model = log.settle("model", caller.model.clone(), || tool.model(keys), "none")?;
    run.seq_len = log.settle("seq_len", given.seq_len, || tool.seq_len(keys), "2048, or the model's limit")?;
    run.target_len = log.settle("target_len", given.target_len, || tool.target_len(keys), "")?;
    run.lora_rank = log.settle("lora_rank", given.lora_rank, || tool.lora_rank(keys), "0")?;
    let has_adapters = run.lora_rank > Some(0);
    if has_adapters || given.lora_targets.is_some() {
        let read =
            || Ok(tool.lora_targets(keys).map(|stated| Stated { value: stated.value.join(","), key: stated.key }));
        let given = given.lora_targets.as_ref().map(|targets| targets.join(","));
        let joined = log.settle("lora_targets", given, read, "queries and values")?;
        run.lora_targets = joined.map(|joined| joined.split_terminator(',').map(str::to_owned).collect());
    }
    let precision = || tool.precision(keys, has_adapters);
    run.precision = log.settle("precision", given.precision, precision, "the checkpoint's")?;
    let optimizer = || Ok(tool.optimizer(keys)?.map(|name| optimizer(name, warnings)));
    run.optimizer = log.settle("optimizer", given.optimizer, optimizer, "adamw")?;
    run.checkpointing = log.settle("checkpointing", given.checkpointing, || Ok(tool.checkpointing(keys)), "false")?;
    run.attention = log.settle("attention", given.attention, || tool.attention(keys), "sdpa")?;
    run.accumulation = log.settle("accumulation", given.accumulation, || tool.accumulation(keys), "1")?;
    reading.strategy = log.settle("strategy", caller.strategy, || tool.strategy(keys), "auto")?;
    if let Some(task) = log.settle("task", None, || tool.task(keys), "")? {
        apply_task(&task, has_adapters, &mut reading);
    }
    let savings = tool.savings().iter().filter_map(|name| keys.on(&[name])?.key);
    let uncounted = |key| format!("what `{key}` saves is not counted, so a larger batch may fit");
    reading.warnings.extend(savings.map(uncounted));
    if let Some(key) = keys
        .list(&TRAINED_WHOLE)
        .filter(|stated| has_adapters && !stated.value.is_empty())
        .and_then(|stated| stated.key)
    {
        reading.warnings.push(format!(
            "the layers of `{key}` are counted as frozen, so the batch may be too large; to measure it, probe the \
             training command itself"
        ));
    }
    tool.remark(keys, &mut reading)?;
    Ok(reading)
}

struct Log<'a>(&'a mut Vec<Setting>);

impl Log<'_> {
    /// Takes what was given, or else what `read` finds, and notes which. `open` says what it means to have neither.
    fn settle<T: Display>(
        &mut self,
        name: &'static str,
        given: Option<T>,
        read: impl FnOnce() -> Found<T>,
        open: &str,
    ) -> Result<Option<T>, ConfigError> {
        let (value, source, key) = match given {
            Some(value) => (Some(value), Source::Given, None),
            None => match read()? {
                Some(Stated { value, key: Some(key) }) => (Some(value), Source::Read, Some(key.to_string())),
                stated => (stated.map(|stated| stated.value), Source::Assumed, None),
            },
        };
        let shown = value.as_ref().map_or(open.to_owned(), T::to_string);
        self.0.extend((!shown.is_empty()).then_some(Setting { name, value: shown, source, key }));
        Ok(value)
    }
}

/// The optimizer that holds as much as the one of this name, or more.
fn optimizer(name: Stated<String>, warnings: &mut Vec<String>) -> Stated<Optimizer> {
    let word = name.value.as_str();
    let optimizer = Optimizer::of_other_tool(word).unwrap_or_else(|| {
        warnings.push(format!("the optimizer `{}` is counted as AdamW", excerpt(word)));
        Optimizer::AdamW
    });
    name.means(optimizer)
}

fn apply_task(task: &str, has_adapters: bool, reading: &mut Reading) {
    const AS_IT_IS: [&str; 7] = ["sft", "pt", "pretrain", "classifier", "reranker", "cross_encoder", "prm"];
    const WITH_REFERENCE: [&str; 5] = ["dpo", "ipo", "preference", "kto", "bco"];
    const WITHOUT_REFERENCE: [&str; 6] = ["orpo", "simpo", "cpo", "rm", "reward_model", "embedding"];
    reading.in_pairs = WITH_REFERENCE.contains(&task) || WITHOUT_REFERENCE.contains(&task);
    // With adapters, the reference is the same weights without them.
    reading.has_reference_model = WITH_REFERENCE.contains(&task) && !has_adapters;
    let task = excerpt(task);
    if reading.in_pairs {
        let reference = if reading.has_reference_model { ", beside a frozen copy of the model" } else { "" };
        reading.warnings.push(format!("a sample of `{task}` is counted as two supervised sequences{reference}"));
    } else if !AS_IT_IS.contains(&task.as_str()) {
        reading.warnings.push(format!(
            "`{task}` is counted as supervised training, without its generation or further models, so the batch may be \
             too large; to measure it, probe the training command itself"
        ));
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

/// bitsandbytes' flags, which transformers, TRL and Axolotl share.
pub(super) fn quantised_on_load(keys: &Keys<'_>) -> Option<Stated<Precision>> {
    let four = keys.on(&["load_in_4bit", "quantization_config.load_in_4bit"]).map(|flag| flag.means(Precision::Int4));
    four.or_else(|| {
        keys.on(&["load_in_8bit", "quantization_config.load_in_8bit"]).map(|flag| flag.means(Precision::Int8))
    })
}

/// The `bf16` and `fp16` flags of `TrainingArguments`, over fp32 weights.
pub(super) fn autocast(keys: &Keys<'_>) -> Stated<Precision> {
    let bf16 = keys.on(&["bf16"]).map(|flag| flag.means(Precision::AmpBf16));
    bf16.or_else(|| keys.on(&["fp16"]).map(|flag| flag.means(Precision::AmpFp16)))
        .unwrap_or(Stated::assumed(Precision::Fp32))
}

/// Every kernel but the eager one keeps no scores.
pub(super) fn attention(keys: &Keys<'_>, names: &[&str]) -> Found<Attention> {
    let is_eager = |text: &str| ["eager", "disabled"].contains(&text.to_ascii_lowercase().as_str());
    keys.parsed(names, "a word", |text| Some(if is_eager(text) { Attention::Eager } else { Attention::Sdpa }))
}

/// The value at the first of `names`, or else the tool's default.
pub(super) fn count_or(keys: &Keys<'_>, names: &[&str], default: u64) -> Found<u64> {
    Ok(keys.count(names)?.or(Some(Stated::assumed(default))))
}
