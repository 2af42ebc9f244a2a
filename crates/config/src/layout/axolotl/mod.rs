//! Axolotl, with the defaults of 0.19: weights in bf16, at 512 tokens.

mod method;
mod table;

use batchfit_run::{Attention, Optimizer, Precision, Run};

use super::accounting::Table;
use super::keys::{Found, Keys, Stated, is_off};
use super::parallel::{self, Dialect, Parallel};
use super::targets::{self, ALL_LINEAR};
use super::tool::{self, Tool, count_or, fraction_or, length_or, model_at_revision};
use super::uncounted::mentions;
use super::{generation, optimizer, training_arguments};
use crate::{ConfigError, Key, ModelKind, Program, Reading, Trainer};

/// The flags that came before `attn_implementation`, for kernels that need no mask.
const VARLEN_FLAGS: [&str; 4] = ["flash_attention", "flex_attention", "xformers_attention", "sage_attention"];

pub(super) struct Axolotl;

impl Tool for Axolotl {
    fn release(&self, _keys: &Keys<'_>) -> Option<&'static str> {
        Some("Axolotl 0.19")
    }

    fn command(&self) -> &'static str {
        "axolotl train {config}"
    }

    fn batch(&self) -> &'static str {
        "micro_batch_size"
    }

    fn evaluation(&self) -> Option<&'static str> {
        Some("eval_batch_size")
    }

    fn evaluates_at_training_batch(&self, keys: &Keys<'_>) -> bool {
        keys.in_use(&["val_set_size", "test_datasets"]).is_some()
    }

    fn foreign_keys(&self) -> &'static [&'static str] {
        &[
            training_arguments::BATCH,
            "model_name_or_path",
            "cutoff_len",
            "finetuning_type",
            "use_peft",
            "max_seq_length",
        ]
    }

    fn tables(&self) -> &'static [&'static Table] {
        &[&table::TABLE]
    }

    fn trainers(&self) -> &'static [Trainer] {
        &[Trainer::Sft, Trainer::Dpo, Trainer::Kto, Trainer::Orpo, Trainer::Reward, Trainer::Grpo]
    }

    fn parallel(&self, keys: &Keys<'_>, given: &Run) -> Result<Parallel, ConfigError> {
        let context = ["context_parallel_size", "sequence_parallel_degree"];
        let sizes =
            Parallel::of_sizes(keys, [&["dp_replicate_size"], &["dp_shard_size"], &["tensor_parallel_size"], &context]);
        Ok(parallel::of_trainer(keys, Dialect::Accelerate, given)?.or(sizes?))
    }

    fn model(&self, keys: &Keys<'_>) -> Found<String> {
        model_at_revision(keys, &["base_model_config", "base_model"], "revision_of_model")
    }

    fn seq_len(&self, keys: &Keys<'_>, trainer: Trainer) -> Found<u64> {
        // Rows with images can only be read unprepared, so there the file's own length has to be taken at its word.
        if !(has_images(keys) && keys.any(&["sequence_len"])) {
            tool::check_rows_are_cut(keys, "skip_prepare_dataset")?;
        }
        let mut length = length_or(keys, &["sequence_len"], Some(512))?;
        if let Some(prompt) = length.as_mut().filter(|_| trainer == Trainer::Grpo) {
            prompt.value = prompt.value.saturating_add(keys.within(&Key::new("trl"), generation::new_tokens)?.value);
        }
        Ok(length)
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

    fn peft_keys(&self) -> [&'static [&'static str]; 3] {
        [&["peft_use_dora"], &["lora_modules_to_save"], &["lora_target_parameters"]]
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

    fn mixed_precision(&self, keys: &Keys<'_>) -> Found<bool> {
        let stated = unquantised(keys)?;
        Ok((stated.value != Precision::Fp32).then(|| stated.means(true)))
    }

    fn quantize_experts(&self, keys: &Keys<'_>) -> Found<bool> {
        keys.if_on(&["quantize_moe_experts", "llama4_linearized_experts"], true)
    }

    /// After peft's upcast, it brings the embeddings and the norms back to the type that it trains in.
    fn no_upcast(&self, keys: &Keys<'_>) -> Option<Stated<bool>> {
        Some(Stated::assumed(unquantised(keys).ok()?.value != Precision::Fp32))
    }

    fn unpadded(&self, keys: &Keys<'_>) -> Option<Stated<bool>> {
        keys.if_on(&["sample_packing"], true).ok()?.filter(|_| has_varlen_kernel(keys) && !method::has_some_masks(keys))
    }

    fn optimizer(&self, keys: &Keys<'_>) -> Found<Optimizer> {
        optimizer::read(keys, &["optimizer"], Some(Optimizer::AdamWFused))
    }

    fn checkpointing(&self, keys: &Keys<'_>) -> Found<bool> {
        keys.flag_or(&["gradient_checkpointing"], &["offload", "offload_disk", "unsloth"])
    }

    fn partial_checkpointing(&self, keys: &Keys<'_>) -> Result<Option<Key>, ConfigError> {
        Ok(keys.in_use(&["selective_checkpointing"]))
    }

    fn checkpoint_every(&self, keys: &Keys<'_>) -> Found<u64> {
        training_arguments::checkpoint_every(keys)
    }

    /// A reward model makes no logits over the vocabulary, and the other trainers ask the model for them.
    fn fused_loss(&self, keys: &Keys<'_>, trainer: Trainer) -> Found<ModelKind> {
        Ok(match trainer {
            Trainer::Reward => keys.if_on(&["reward_model"], ModelKind::Generative)?,
            Trainer::Sft if method::logit_copies(keys) == 0 => {
                let by_liger = keys.if_on(&["liger_fused_linear_cross_entropy"], ModelKind::KnownToLiger)?;
                let by_plugin = cut_cross_entropy(keys).map(|key| Stated::at(key, ModelKind::Generative));
                by_plugin.or(by_liger.filter(|_| plugin(keys, "LigerPlugin").is_some()))
            }
            _ => None,
        })
    }

    fn images(&self, keys: &Keys<'_>) -> Found<u64> {
        Ok(Some(Stated::assumed(u64::from(has_images(keys)))))
    }

    /// A side, or a width and a height.
    fn image_size(&self, keys: &Keys<'_>) -> Found<u64> {
        let is_pair = keys.any(&["image_size.0"]);
        let stated = keys.longest(if is_pair { &["image_size.0", "image_size.1"] } else { &["image_size"] })?;
        Ok(stated.or(tool::side_of(keys, &["processor_kwargs.max_pixels"])?))
    }

    fn attention(&self, keys: &Keys<'_>) -> Found<Attention> {
        Ok(keys.if_on(&["eager_attention"], Attention::Eager)?.or(tool::attention(keys)?))
    }

    fn task(&self, keys: &Keys<'_>) -> Found<String> {
        let method = keys.word(&["rl"])?.filter(|method| !is_off(&method.value));
        Ok(method.or(keys.if_on(&["reward_model"], "rm".to_owned())?))
    }

    fn finish(&self, keys: &Keys<'_>, trainer: Trainer, given: &Run, reading: &mut Reading) -> Result<(), ConfigError> {
        method::read(keys, trainer, reading)?;
        let gpus = reading.data_parallel.unwrap_or(1);
        reading.total_batch = keys.positive(&["batch_size"])?.map(|total| total.value.saturating_mul(gpus));

        let has_adapters = reading.run.lora_rank > Some(0);
        let is_half = matches!(reading.run.precision, Some(Precision::Bf16 | Precision::Fp16));
        let is_cast_by_deepspeed = reading.run.master_weights == Some(true);
        reading.method.has_fp32_embeddings =
            is_half && !has_adapters && given.precision.is_none() && !casts_back(keys) && !is_cast_by_deepspeed;
        if has_adapters {
            read_adapters_of_experts(keys, reading);
        }
        if given.seq_len.is_none() && keys.in_use(&["skip_prepare_dataset"]).is_some() {
            let warning = "Axolotl cuts no row that has images, and `sequence_len` is counted beside them; if any text is \
                           longer, give --seq-len";
            reading.warnings.push(warning.into());
        }
        reading.program = Some(Program::Module {
            name: "axolotl.cli.main",
            arguments: &["train", "{config}"],
            environment: &[("AXOLOTL_DO_NOT_TRACK", "1")],
            output_key: "output_dir",
            has_full_rows: trainer == Trainer::Sft
                && keys.if_on(&["sample_packing", "pad_to_sequence_len"], ())?.is_some(),
        });
        Ok(())
    }
}

/// `lora_target_linear` collects the names of the linear layers, and peft carries those of an MLP over to the experts.
fn read_adapters_of_experts(keys: &Keys<'_>, reading: &mut Reading) {
    let targets = reading.run.lora_targets.clone().unwrap_or_default();
    let reaches_experts =
        |name: &String| [ALL_LINEAR, "up", "gate", "down", "w1", "w2"].iter().any(|part| name.contains(part));
    // It casts only the embeddings and the norms back after peft's upcast, unless it skips that for quantised experts.
    let no_upcast =
        reading.run.no_upcast.filter(|_| reading.run.quantize_experts.is_none() && !is_sharded(keys)).map(|_| false);
    // It turns dropout off where peft would refuse it.
    let lora_dropout = targets.iter().any(reaches_experts).then_some(0.0);
    reading.by_model.push((ModelKind::Experts, Run { no_upcast, lora_dropout, ..Run::new() }));

    if targets == [ALL_LINEAR] && keys.in_use(&["lora_target_modules", "llama4_linearized_experts"]).is_none() {
        let run = Run { lora_dropout: reading.run.lora_dropout, ..Run::new().with_lora_targets(targets::attention()) };
        reading.by_model.push((ModelKind::OnlyExperts, run));
    }
}

fn has_images(keys: &Keys<'_>) -> bool {
    keys.in_use(&["processor_type", "is_multimodal", "image_size"]).is_some()
}

fn is_sharded(keys: &Keys<'_>) -> bool {
    keys.in_use(&["fsdp", "fsdp_config"]).is_some()
}

/// The key of the plugins, if this one is among them.
fn plugin(keys: &Keys<'_>, name: &str) -> Option<Key> {
    keys.list(&["plugins"]).ok()?.filter(|plugins| plugins.value.iter().any(|plugin| mentions(plugin, &[name])))?.key
}

/// The plugin alone turns it on.
fn cut_cross_entropy(keys: &Keys<'_>) -> Option<Key> {
    let is_off = matches!(keys.flag(&["cut_cross_entropy"]), Ok(Some(Stated { value: false, .. })));
    plugin(keys, "CutCrossEntropyPlugin").filter(|_| !is_off)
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
    has_varlen_kernel(keys) || is_sharded(keys) || cut_cross_entropy(keys).is_some()
}
