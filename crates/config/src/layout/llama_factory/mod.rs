//! LLaMA-Factory, with the defaults of 0.9: LoRA of rank 8 on every linear layer, and checkpointing.

mod table;
pub(super) mod v1;

use batchfit_run::{Attention, Optimizer, Precision, Run};

use super::accounting::Table;
use super::keys::{Found, Keys, Stated};
use super::parallel::{self, Dialect, Parallel, accelerate};
use super::targets::{self, ALL_LINEAR};
use super::tool::{self, Tool, autocast, count_or, fraction_or, length_or, model_at_revision};
use super::training_arguments::{self, BATCH, EVALUATION};
use super::{optimizer, task};
use crate::{ConfigError, Demand, ModelKind, Program, Reading, Role, Rule, Trainer};

/// What tells its configs from those of transformers, whose names it shares.
pub(super) const OWN_KEYS: [&str; 4] = ["finetuning_type", "stage", "cutoff_len", "lora_target"];
const RELEASE: &str = "LLaMA-Factory 0.9.5";
const IMAGE_SIDE: u64 = 768;
/// Each of these resizes the vocabulary.
const NEW_TOKENS: [&str; 4] = ["resize_vocab", "add_tokens", "add_special_tokens", "new_special_tokens_config"];

/// Each replaces `optim`, with an optimizer that holds no more than AdamW.
pub(super) const OWN_OPTIMIZERS: [&str; 5] = ["use_galore", "use_apollo", "use_badam", "use_adam_mini", "use_muon"];

pub(super) struct LlamaFactory;

impl Tool for LlamaFactory {
    fn release(&self, _keys: &Keys<'_>) -> Option<&'static str> {
        Some(RELEASE)
    }

    fn command(&self) -> &'static str {
        "llamafactory-cli train {config}"
    }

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

    fn tables(&self) -> &'static [&'static Table] {
        &[&table::TABLE, &training_arguments::TABLE]
    }

    fn parallel(&self, keys: &Keys<'_>, given: &Run) -> Result<Parallel, ConfigError> {
        Ok(parallel::of_trainer(keys, Dialect::Transformers, given)?.or(accelerate::sizes(keys)?))
    }

    fn model(&self, keys: &Keys<'_>) -> Found<String> {
        model_at_revision(keys, &["model_name_or_path"], "model_revision")
    }

    fn seq_len(&self, keys: &Keys<'_>, _trainer: Trainer) -> Found<u64> {
        length_or(keys, &["cutoff_len"], Some(2048))
    }

    fn padding(&self, _keys: &Keys<'_>) -> Found<u64> {
        Ok(Some(Stated::assumed(8)))
    }

    fn lora_rank(&self, keys: &Keys<'_>) -> Found<u64> {
        match keys.word(&["finetuning_type"])? {
            Some(kind) if kind.value == "full" || kind.value == "freeze" => return Ok(Some(kind.means(0))),
            // A block of OFT's rotation has fewer parameters for each input than LoRA of that rank.
            Some(_) if is_oft(keys) => return count_or(keys, &["oft_block_size"], 32),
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
        Ok(Some(match targets::read(keys, &[if is_oft(keys) { "oft_target" } else { "lora_target" }])? {
            Some(stated) if stated.value.iter().all(|target| target.eq_ignore_ascii_case("all")) => stated.means(all),
            stated => stated.unwrap_or(Stated::assumed(all)),
        }))
    }

    fn peft_keys(&self) -> [&'static [&'static str]; 3] {
        [&["use_dora"], &["additional_target"], &[]]
    }

    fn lora_dropout(&self, keys: &Keys<'_>) -> Found<f64> {
        // OFT keeps a rotated copy of each input, as dropout does.
        fraction_or(keys, &["lora_dropout"], if is_oft(keys) { 0.1 } else { 0.0 })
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

    fn mixed_precision(&self, keys: &Keys<'_>) -> Found<bool> {
        tool::autocast_flag(keys)
    }

    /// It prepares a quantised model itself, without peft.
    fn no_upcast(&self, keys: &Keys<'_>) -> Option<Stated<bool>> {
        Some(keys.in_use(&["upcast_layernorm"]).map_or(Stated::assumed(true), |key| Stated::at(key, false)))
    }

    fn optimizer(&self, keys: &Keys<'_>) -> Found<Optimizer> {
        match keys.if_on(&OWN_OPTIMIZERS, Optimizer::AdamW)? {
            None => optimizer::read(keys, &["optim"], Some(Optimizer::AdamWFused)),
            own => Ok(own),
        }
    }

    fn checkpointing(&self, keys: &Keys<'_>) -> Found<bool> {
        let disabled = keys.if_on(&["disable_gradient_checkpointing"], false)?;
        Ok(disabled.or(keys.if_on(&["gradient_checkpointing"], true)?).or(Some(Stated::assumed(true))))
    }

    fn checkpoint_every(&self, keys: &Keys<'_>) -> Found<u64> {
        training_arguments::checkpoint_every(keys)
    }

    fn fused_loss(&self, keys: &Keys<'_>, trainer: Trainer) -> Found<ModelKind> {
        let by_liger = keys.if_on(&["enable_liger_kernel"], true)?.or(training_arguments::fuses_with_liger(keys)?);
        let is_models_own = trainer == Trainer::Sft && logit_copies(keys) == 0;
        Ok(by_liger.filter(|_| is_models_own).map(|flag| flag.means(ModelKind::KnownToLiger)))
    }

    fn images(&self, keys: &Keys<'_>) -> Found<u64> {
        let pretrains = keys.word(&["stage"])?.filter(|stage| stage.value == "pt");
        Ok(Some(pretrains.map_or(Stated::assumed(1), |stage| stage.means(0))))
    }

    fn image_size(&self, keys: &Keys<'_>) -> Found<u64> {
        Ok(tool::side_of(keys, &["image_max_pixels"])?.or(Some(Stated::assumed(IMAGE_SIDE))))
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

    fn finish(&self, keys: &Keys<'_>, trainer: Trainer, given: &Run, reading: &mut Reading) -> Result<(), ConfigError> {
        let has_adapters = reading.run.lora_rank > Some(0);
        reading.method = task::with_full_logits(trainer, has_adapters);
        reading.method.logit_copies += logit_copies(keys);
        reading.method.rounds_layers = keys.in_use(&["fp8"]).is_some();
        // It raises only the weights that it trains to fp32.
        reading.method.frozen_precision = tool::autocast_flag(keys)?.map(|_| Precision::Bf16);
        if keys.in_use(&["use_asft_loss"]).is_some() && !has_adapters {
            reading.method.frozen = vec![task::reference()];
        }
        if let Some(reference) = task::named(keys, &["ref_model"], Role::Reference)? {
            reading.method.frozen = vec![reference];
        }
        if has_adapters {
            if keys.in_use(&NEW_TOKENS).is_some() && reading.run.modules_to_save.is_none() {
                reading.run.modules_to_save = Some(vec!["embed_tokens".into(), "lm_head".into()]);
            }
            adapt_only_linear_layers(reading);
        }
        if given.lora_rank.is_none() && keys.word(&["finetuning_type"])?.is_some_and(|kind| kind.value == "freeze") {
            reading.warnings.push("frozen layers are counted as trained, so a larger batch may fit".into());
        }
        let kernel = keys.word(&["flash_attn"])?.map_or("auto".to_owned(), |kernel| kernel.value);
        // Unless it finds FlashAttention, it gives Gemma 2 the eager kernel, which alone has its soft cap.
        if kernel == "auto" {
            reading.by_model.push((ModelKind::Family("gemma2"), Run::new().with_attention(Attention::Eager)));
        }
        if let Some(neat) = keys.if_on(&["neat_packing"], ())?.filter(|_| kernel == "fa2") {
            let rule = Rule { key: neat.key_or(""), demand: Demand::Exactly(1) };
            reading.evaluation.rules.push(rule.clone());
            reading.rules.push(rule);
        }
        let is_packed = keys.if_on(&["packing", "neat_packing"], ())?.is_some() && trainer == Trainer::Sft;
        reading.program = Some(program(&["train", "{config}"], &[], is_packed));
        Ok(())
    }
}

fn program(
    arguments: &'static [&'static str],
    environment: &'static [(&'static str, &'static str)],
    has_full_rows: bool,
) -> Program {
    Program::Module { name: "llamafactory.cli", arguments, environment, output_key: "output_dir", has_full_rows }
}

/// Its `all` collects the names of the linear layers, which experts are not.
fn adapt_only_linear_layers(reading: &mut Reading) {
    if reading.run.lora_targets.as_ref().is_some_and(|targets| targets == &[ALL_LINEAR]) {
        reading.by_model.push((ModelKind::OnlyExperts, Run::new().with_lora_targets(targets::attention())));
    }
}

fn is_oft(keys: &Keys<'_>) -> bool {
    matches!(keys.word(&["finetuning_type"]), Ok(Some(kind)) if kind.value == "oft")
}

/// These losses are made outside the model, which leaves its logits alive. EAFT also copies them to rank them.
///
/// ASFT holds ten: both models' logits and their shifted copies, two log-softmaxes, a softmax, and the divergence's three.
fn logit_copies(keys: &Keys<'_>) -> u64 {
    let copies = |name, count| if keys.in_use(&[name]).is_some() { count } else { 0 };
    copies("use_dft_loss", 1)
        + copies("use_asft_loss", 7)
        + copies("use_eaft_loss", 2)
        + training_arguments::smoothing_copies(keys)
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
