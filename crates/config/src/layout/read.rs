//! Makes a run of what the caller gave and what a tool's layout tells.

use std::fmt::Display;

use batchfit_run::{Precision, Run, is_experts_tensor, split_targets};

use super::accounting::{Circumstances, account};
use super::keys::{Found, Keys, Stated};
use super::parallel::{Parallel, Spread};
use super::tool::Tool;
use super::{targets, task, uncounted};
use crate::{ConfigError, Effect, Key, ModelKind, Overrides, Reading, Setting, Source, Trainer};

/// `sizes_evaluation` is whether evaluation will run at a size that is being worked out.
pub(super) fn read(
    tool: &dyn Tool,
    keys: &Keys<'_>,
    caller: &Overrides,
    sizes_evaluation: bool,
) -> Result<Reading, ConfigError> {
    let given = &caller.run;
    // What no flag can settle is refused first, so that nobody adds flags in vain.
    let task = match caller.trainer {
        Some(_) if !tool.takes_trainer() => {
            return Err(keys.document.error("its tool takes no trainer from its command; drop --trainer"));
        }
        Some(trainer) => Some(Stated::assumed(trainer.to_string())),
        None => tool.task(keys)?,
    };
    let trainer = task::trainer(keys, task.as_ref(), tool.trainers())?;
    let rank = given.lora_rank.map_or_else(|| Some(tool.lora_rank(keys).ok()??.value), Some);
    if !tool.tables().is_empty() {
        account(
            tool.tables(),
            keys,
            &Key::default(),
            Circumstances { has_adapters: rank > Some(0), sizes_evaluation },
        )?;
    }

    let reading = Reading { defaults: tool.release(keys), run: given.clone(), ..Reading::default() };
    let parallel = tool.parallel(keys, given)?.on_gpus(given.gpus);
    let mut reader = Reader { tool, keys, given, trainer, parallel, reading };
    reader.reading.model = reader.settle("model", caller.model.clone(), || tool.model(keys), "")?;
    reader.lengths(sizes_evaluation)?;
    reader.adapters()?;
    reader.precision()?;
    reader.step()?;
    reader.images()?;
    reader.gpus()?;
    reader.reading.strategy = reader.settle("strategy", caller.strategy, || tool.strategy(keys), "auto")?;
    reader.settle("task", caller.trainer.map(|trainer| trainer.to_string()), || Ok(task), "")?;

    let Reader { mut reading, parallel, .. } = reader;
    tool.finish(keys, trainer, given, &mut reading)?;
    if let Some(Stated { value: engine, .. }) = parallel.engine {
        reading.method.accumulates_unsharded = !engine.syncs_each_batch;
        reading.method.bucket_values = engine.bucket_values;
        reading.method.gathered_parameters = engine.gathered_parameters;
        reading.rules.extend(engine.rules);
    }
    reading.trusts_remote_code = keys.in_use(&["trust_remote_code"]).is_some();
    reading.keys = keys.context.accounted.take();
    let savings = reading.keys.iter().filter(|key| key.effect == Effect::Saves).map(|key| key.key.as_str());
    let savings = savings.collect::<Vec<_>>().join("`, `");
    if !savings.is_empty() {
        reading.warnings.push(format!("what is saved by `{savings}` is not counted, so a larger batch may fit"));
    }
    Ok(reading)
}

struct Reader<'a> {
    tool: &'a dyn Tool,
    keys: &'a Keys<'a>,
    given: &'a Run,
    trainer: Trainer,
    parallel: Parallel,
    reading: Reading,
}

impl Reader<'_> {
    fn lengths(&mut self, sizes_evaluation: bool) -> Result<(), ConfigError> {
        let Self { tool, keys, given, trainer, .. } = *self;
        self.reading.run.seq_len = self.settle("seq_len", given.seq_len, || tool.seq_len(keys, trainer), "")?;
        self.reading.run.target_len = self.settle("target_len", given.target_len, || tool.target_len(keys), "")?;
        if sizes_evaluation {
            let [seq_len, target_len] = tool.evaluation_lengths();
            self.reading.evaluation.seq_len = self.settle("eval_seq_len", None, || keys.longest(seq_len), "")?;
            self.reading.evaluation.target_len =
                self.settle("eval_target_len", None, || keys.longest(target_len), "")?;
        }

        let (None, Some(length)) = (given.seq_len, self.reading.run.seq_len) else { return Ok(()) };
        let multiple = tool.padding(keys).map_err(|error| error.or_give("seq_len"))?.map_or(1, |stated| stated.value);
        let evaluation = &mut self.reading.evaluation.seq_len;
        *evaluation = evaluation.map(|length| length.checked_next_multiple_of(multiple).unwrap_or(length));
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
            let read = || Ok(lora_targets(tool, keys)?.map(|it| Stated { value: it.value.join(","), key: it.key }));
            let given = given.lora_targets.as_ref().map(|targets| targets.join(","));
            let joined = self.settle("lora_targets", given, read, "queries and values")?;
            self.reading.run.lora_targets = joined.as_deref().map(split_targets);
        }
        if self.has_adapters() {
            self.reading.run.lora_dropout =
                self.settle("lora_dropout", given.lora_dropout, || tool.lora_dropout(keys), "")?;
            let [dora, modules_to_save, _] = tool.peft_keys();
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
        let parallel = self.parallel.clone();
        let read = || Ok(parallel.precision(tool.precision(keys, has_adapters)?, has_adapters));
        let precision = self.settle("precision", given.precision, read, "the checkpoint's")?;
        self.reading.run.precision = precision;

        // DeepSpeed casts the model in place of autocast, and keeps fp32 copies for the optimizer.
        let deepspeed = parallel.engine.filter(|engine| engine.value.is_deepspeed).map(|engine| engine.means(true));
        let is_narrow = !matches!(precision, Some(Precision::Fp32 | Precision::AmpBf16 | Precision::AmpFp16));
        let is_read = is_narrow && deepspeed.is_none() && given.precision.is_none();
        let read = || if is_read { tool.mixed_precision(keys) } else { Ok(None) };
        self.reading.run.mixed_precision = self.settle("mixed_precision", given.mixed_precision, read, "")?;
        self.reading.run.master_weights = self.settle("master_weights", given.master_weights, || Ok(deepspeed), "")?;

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
            self.reading.by_model.push((ModelKind::Mxfp4, Run::new().with_precision(Precision::Bf16)));
        }
        if let Some(stated) = tool.precision_if_fp32(keys).map_err(|error| error.or_give("precision"))? {
            let run =
                if is_quantised { Run::new().with_no_upcast(false) } else { Run::new().with_precision(stated.value) };
            self.reading.by_model.push((ModelKind::Fp32, run));
        }
        Ok(())
    }

    fn step(&mut self) -> Result<(), ConfigError> {
        let Self { tool, keys, given, trainer, .. } = *self;
        let engine = self.parallel.engine.clone();
        let of_engine = engine.as_ref().and_then(|engine| Some(engine.clone().means(engine.value.optimizer?)));
        let optimizer = || of_engine.map_or_else(|| tool.optimizer(keys), |own| Ok(Some(own)));
        self.reading.run.optimizer = self.settle("optimizer", given.optimizer, optimizer, "adamw")?;
        let offloads = engine.clone().filter(|engine| engine.value.offloads_optimizer).map(|engine| engine.means(true));
        self.reading.run.offload_optimizer =
            self.settle("offload_optimizer", given.offload_optimizer, || Ok(offloads), "")?;

        let mut partial = None;
        let checkpointing = || {
            let by_engine = engine.filter(|engine| engine.value.checkpoints).map(|engine| engine.means(true));
            let stated = by_engine.or(tool.checkpointing(keys)?);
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

        let is_read = self.reading.run.checkpointing == Some(true) && given.checkpointing.is_none();
        let every = || if is_read { tool.checkpoint_every(keys) } else { Ok(None) };
        self.reading.run.checkpoint_every = self.settle("checkpoint_every", given.checkpoint_every, every, "")?;

        let mut fused_for = None;
        let fused_loss = || {
            let stated = tool.fused_loss(keys, trainer)?;
            fused_for = stated.as_ref().map(|stated| stated.value);
            Ok(stated.map(|stated| stated.means(true)))
        };
        self.settle("fused_loss", given.fused_loss, fused_loss, "")?;
        self.reading.by_model.extend(fused_for.map(|kind| (kind, Run::new().with_fused_loss(true))));

        self.reading.run.attention = self.settle("attention", given.attention, || tool.attention(keys), "sdpa")?;
        // Whether there is a mask depends on the file's own kernel.
        let unpadded = || Ok(tool.unpadded(keys).filter(|_| given.attention.is_none()));
        self.reading.run.unpadded = self.settle("unpadded", given.unpadded, unpadded, "")?;
        self.reading.run.accumulation =
            self.settle("accumulation", given.accumulation, || tool.accumulation(keys), "1")?;
        Ok(())
    }

    fn images(&mut self) -> Result<(), ConfigError> {
        let Self { tool, keys, given, .. } = *self;
        let images = self.settle("images", given.images, || tool.images(keys), "")?;
        let side = || if images > Some(0) { tool.image_size(keys) } else { Ok(None) };
        let image_size = self.settle("image_size", given.image_size, side, "")?;
        self.reading.by_model.push((ModelKind::VisionLanguage, Run { images, image_size, ..Run::new() }));
        Ok(())
    }

    fn gpus(&mut self) -> Result<(), ConfigError> {
        let Spread { gpus, sharding, data_parallel } = self.parallel.spread(self.given);
        let given = self.given.gpus.and(gpus.as_ref()).map(|gpus| gpus.value);
        self.reading.run.gpus = self.settle("gpus", given, || Ok(gpus), "")?;
        self.reading.run.sharding = self.settle("sharding", self.given.sharding, || Ok(sharding), "")?;
        self.reading.data_parallel = data_parallel;
        if let Some(engine) = self.parallel.engine.as_ref().filter(|_| data_parallel.is_none()) {
            let (key, gpus) = (engine.key_or(""), self.reading.run.gpus());
            let warning =
                format!("`{key}` is counted on {gpus} GPU(s); on more a larger batch may fit, so give --gpus");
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

/// The layers, and after them the experts' tensors.
fn lora_targets(tool: &dyn Tool, keys: &Keys<'_>) -> Found<Vec<String>> {
    let (layers, [.., tensor_keys]) = (tool.lora_targets(keys)?, tool.peft_keys());
    let Some(mut tensors) = targets::read(keys, tensor_keys)? else { return Ok(layers) };
    let is_counted = |name: &String| is_experts_tensor(name) && name.ends_with("_proj");
    if let Some(key) = tensors.key.as_ref().filter(|_| !tensors.value.iter().all(is_counted)) {
        return Err(uncounted::refusal(keys, key, "LoRA on bare parameters other than the experts'"));
    }
    tensors.value.splice(0..0, layers.map(|layers| layers.value).unwrap_or_default());
    Ok(Some(tensors))
}
