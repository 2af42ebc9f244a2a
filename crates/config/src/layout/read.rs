//! Makes a run of what the caller gave and what a tool's layout tells.

use std::fmt::Display;

use batchfit_run::{Precision, Run, Sharding, split_targets};

use super::keys::{Found, Keys, Stated};
use super::task::{self, Method};
use super::tool::{FSDP, Tool};
use super::{targets, uncounted};
use crate::document::excerpt;
use crate::{ConfigError, Reading, Setting, Source};

/// `sizes_evaluation` is whether evaluation will run at a size that is being worked out.
pub(super) fn read(
    tool: &dyn Tool,
    keys: &Keys<'_>,
    caller: &Reading,
    sizes_evaluation: bool,
) -> Result<Reading, ConfigError> {
    let given = &caller.run;
    // What no flag can settle is refused first, so that nobody adds flags in vain.
    let task = tool.task(keys)?;
    let method = task::method(keys, task.as_ref())?;
    let rank = given.lora_rank.map_or_else(|| Some(tool.lora_rank(keys).ok()??.value), Some);
    uncounted::check(tool.uncounted(), keys, rank > Some(0), sizes_evaluation)?;

    let mut reader = Reader { tool, keys, given, reading: Reading { run: given.clone(), ..Reading::default() } };
    reader.reading.model = reader.settle("model", caller.model.clone(), || tool.model(keys), "")?;
    reader.lengths(sizes_evaluation)?;
    reader.adapters()?;
    reader.precision()?;
    reader.step()?;
    reader.reading.strategy = reader.settle("strategy", caller.strategy, || tool.strategy(keys), "auto")?;
    reader.method(task, method)?;

    let mut reading = reader.reading;
    let savings = tool.savings().iter().filter_map(|name| keys.in_use(&[name]));
    reading.warnings.extend(savings.map(|key| format!("what `{key}` saves is not counted, so a larger batch may fit")));
    tool.finish(keys, given, &mut reading)?;
    Ok(reading)
}

struct Reader<'a> {
    tool: &'a dyn Tool,
    keys: &'a Keys<'a>,
    given: &'a Run,
    reading: Reading,
}

impl Reader<'_> {
    fn lengths(&mut self, sizes_evaluation: bool) -> Result<(), ConfigError> {
        let Self { tool, keys, given, .. } = *self;
        let [evaluation, evaluation_target] = if sizes_evaluation { tool.evaluation_lengths() } else { [&[][..]; 2] };
        let seq_len = || no_shorter_than(keys, evaluation, tool.seq_len(keys)?);
        self.reading.run.seq_len = self.settle("seq_len", given.seq_len, seq_len, "")?;
        let target_len = || no_shorter_than(keys, evaluation_target, tool.target_len(keys)?);
        self.reading.run.target_len = self.settle("target_len", given.target_len, target_len, "")?;

        let (None, Some(length)) = (given.seq_len, self.reading.run.seq_len) else { return Ok(()) };
        let multiple = tool.padding(keys).map_err(|error| error.or_give("seq_len"))?.map_or(1, |stated| stated.value);
        if let Some(padded) = length.checked_next_multiple_of(multiple).filter(|&padded| padded > length) {
            self.reading.run.seq_len = Some(padded);
            let warning = format!("rows may be padded to a multiple of {multiple}, so {padded} tokens are counted");
            self.reading.warnings.push(warning);
        }
        Ok(())
    }

    fn adapters(&mut self) -> Result<(), ConfigError> {
        let Self { tool, keys, given, .. } = *self;
        self.reading.run.lora_rank = self.settle("lora_rank", given.lora_rank, || tool.lora_rank(keys), "0")?;
        if self.has_adapters() || given.lora_targets.is_some() {
            let read =
                || Ok(tool.lora_targets(keys)?.map(|stated| Stated { value: stated.value.join(","), key: stated.key }));
            let given = given.lora_targets.as_ref().map(|targets| targets.join(","));
            let joined = self.settle("lora_targets", given, read, "queries and values")?;
            self.reading.run.lora_targets = joined.as_deref().map(split_targets);
        }
        if self.has_adapters() {
            self.reading.run.lora_dropout =
                self.settle("lora_dropout", given.lora_dropout, || tool.lora_dropout(keys), "")?;
            let [dora, modules_to_save] = tool.peft_keys();
            self.reading.run.dora = self.settle("dora", given.dora, || keys.if_on(dora, true), "")?;
            let read = || {
                Ok(targets::read(keys, modules_to_save)?.map(|it| Stated { value: it.value.join(","), key: it.key }))
            };
            let joined =
                self.settle("modules_to_save", given.modules_to_save.as_ref().map(|names| names.join(",")), read, "")?;
            self.reading.run.modules_to_save = joined.as_deref().map(split_targets);
        }
        Ok(())
    }

    fn precision(&mut self) -> Result<(), ConfigError> {
        let Self { tool, keys, given, .. } = *self;
        let has_adapters = self.has_adapters();
        let read = || {
            let stated = tool.precision(keys, has_adapters)?;
            Ok(if has_adapters { stated } else { under_fsdp(keys, given, stated) })
        };
        let precision = self.settle("precision", given.precision, read, "the checkpoint's")?;
        self.reading.run.precision = precision;

        let is_quantised = matches!(precision, Some(Precision::Int4 | Precision::Int8));
        if is_quantised {
            self.reading.run.quantize_experts =
                self.settle("quantize_experts", given.quantize_experts, || tool.quantize_experts(keys), "")?;
            self.reading.run.no_upcast = self.settle("no_upcast", given.no_upcast, || Ok(tool.no_upcast(keys)), "")?;
        }
        if given.precision.is_some() {
            return Ok(());
        }
        if precision.is_none() {
            self.reading.if_mxfp4.precision = Some(Precision::Bf16);
        }
        match tool.precision_if_fp32(keys).map_err(|error| error.or_give("precision"))? {
            Some(_) if is_quantised => self.reading.if_fp32.no_upcast = given.no_upcast.or(Some(false)),
            stated => self.reading.if_fp32.precision = stated.map(|stated| stated.value),
        }
        Ok(())
    }

    fn step(&mut self) -> Result<(), ConfigError> {
        let Self { tool, keys, given, .. } = *self;
        self.reading.run.optimizer = self.settle("optimizer", given.optimizer, || tool.optimizer(keys), "adamw")?;

        let mut partial = None;
        let checkpointing = || {
            let stated = tool.checkpointing(keys)?;
            if stated.as_ref().is_some_and(|stated| stated.value) {
                partial = tool.partial_checkpointing(keys)?;
            }
            Ok(partial.clone().map(|key| Stated::at(key, false)).or(stated))
        };
        self.reading.run.checkpointing = self.settle("checkpointing", given.checkpointing, checkpointing, "false")?;
        if let Some(key) = partial {
            let warning = format!("the partial checkpointing of `{key}` is counted as none, so a larger batch may fit");
            self.reading.warnings.push(warning);
        }

        self.reading.run.attention = self.settle("attention", given.attention, || tool.attention(keys), "sdpa")?;
        // Whether there is a mask depends on the file's own kernel.
        let unpadded = || Ok(tool.unpadded(keys).filter(|_| given.attention.is_none()));
        self.reading.run.unpadded = self.settle("unpadded", given.unpadded, unpadded, "")?;
        self.reading.run.accumulation =
            self.settle("accumulation", given.accumulation, || tool.accumulation(keys), "1")?;
        Ok(())
    }

    fn method(&mut self, task: Option<Stated<String>>, method: Method) -> Result<(), ConfigError> {
        let Some(task) = self.settle("task", None, || Ok(task), "")? else { return Ok(()) };
        self.reading.in_pairs = method != Method::Supervised;
        // With adapters, the reference is the same weights without them.
        self.reading.has_reference_model = method == Method::PairsWithReference && !self.has_adapters();
        if self.reading.in_pairs {
            let copy = if self.reading.has_reference_model { ", beside a frozen copy of the model" } else { "" };
            let warning = format!("a sample of `{}` is counted as two supervised sequences{copy}", excerpt(&task));
            self.reading.warnings.push(warning);
        }
        Ok(())
    }

    fn has_adapters(&self) -> bool {
        self.reading.run.lora_rank > Some(0)
    }

    /// Takes what was given, or else what `read` finds, and notes which. `open` is what is counted if there is neither.
    fn settle<T: Display>(
        &mut self,
        name: &'static str,
        given: Option<T>,
        read: impl FnOnce() -> Found<T>,
        open: &str,
    ) -> Result<Option<T>, ConfigError> {
        let (value, source, key) = match given {
            Some(value) => (Some(value), Source::Given, None),
            None => match read().map_err(|error| error.or_give(name))? {
                Some(Stated { value, key: Some(key) }) => (Some(value), Source::Read, Some(key.to_string())),
                stated => (stated.map(|stated| stated.value), Source::Assumed, None),
            },
        };
        let shown = value.as_ref().map_or(open.to_owned(), T::to_string);
        if !shown.is_empty() {
            self.reading.settings.push(Setting { name, value: shown, source, key });
        }
        Ok(value)
    }
}

/// One length serves both sizes, so evaluation's own must not be longer.
fn no_shorter_than(keys: &Keys<'_>, evaluation: &[&str], length: Option<Stated<u64>>) -> Found<u64> {
    let training = length.as_ref().map_or(0, |length| length.value);
    match keys.longest(evaluation)? {
        Some(Stated { value, key: Some(key) }) if value > training => {
            Err(keys.error(&key, "is longer than training's length; set the evaluation batch to a number"))
        }
        _ => Ok(length),
    }
}

/// FSDP raises the weights that it trains to fp32, and splits them among two GPUs or more. So whole weights in 16 bits
/// hold as much, unless the caller has the split counted too, or names a single GPU.
fn under_fsdp(keys: &Keys<'_>, given: &Run, stated: Option<Stated<Precision>>) -> Option<Stated<Precision>> {
    let is_split_counted = given.sharding.is_some_and(|sharding| sharding != Sharding::Ddp) || given.gpus == Some(1);
    let Some(key) = keys.in_use(&FSDP).filter(|_| is_split_counted) else { return stated };
    match stated.as_ref().map(|stated| stated.value) {
        None | Some(Precision::Bf16) => Some(Stated::at(key, Precision::AmpBf16)),
        Some(Precision::Fp16) => Some(Stated::at(key, Precision::AmpFp16)),
        Some(_) => stated,
    }
}
