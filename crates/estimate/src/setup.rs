//! Settings checked against a model, with their defaults filled in.

use std::borrow::Cow;
use std::rc::Rc;

use batchfit_backend::Accumulation;
use batchfit_model::Model;
use batchfit_model::architecture::{Architecture, Body, Output, Positions, Source, Stack};
use batchfit_run::{Attention, ESTIMATE_SEQ_LEN, IMAGE_SIZE, KvDtype, Mode, Optimizer, Precision, Run, Sharding, Task};

use crate::lora_targets::Lora;
use crate::torch::{FLOAT, HALF, Width};
use crate::{EstimateError, Estimator};

pub(crate) const LONGEST_SEQUENCE: u64 = 1 << 24;
const LARGEST_COUNT: u64 = 1 << 32;
/// bitsandbytes keeps an fp32 scale for each 64 weights of 4 bits.
const INT4_BITS: f64 = 4.5;
/// The formats of checkpoint that peft can train adapters on. transformers expands any other to 16 bits for training.
const TRAINABLE_FORMATS: [&str; 7] = ["bitsandbytes", "gptq", "awq", "eetq", "hqq", "aqlm", "4-bit"];

#[derive(Clone)]
pub(crate) struct Setup<'a> {
    pub settings: &'a Estimator,
    pub model: &'a Model,
    /// One GPU's part of the model.
    pub architecture: Cow<'a, Architecture>,
    /// Bits for each weight that is quantised.
    pub quantized_bits: Option<f64>,
    /// Whether the weights are as the checkpoint stores them.
    pub as_stored: bool,
    pub experts_quantized: bool,
    /// Whether all that is not quantised is raised to fp32, as peft prepares a model for QLoRA.
    pub upcast: bool,
    pub padded: bool,
    /// Whether gradients stay from one micro-batch to the next.
    pub accumulating: bool,
    pub mode: Mode,
    pub seq_len: u64,
    pub target_len: Option<u64>,
    pub image_size: Option<u64>,
    pub precision: Precision,
    pub attention: Attention,
    pub optimizer: Optimizer,
    pub checkpoint_every: Option<u64>,
    pub fused_loss: bool,
    pub master_weights: bool,
    pub expandable_segments: bool,
    pub keep_outputs: bool,
    pub lora: Option<Rc<Lora>>,
    pub gpus: u64,
    pub sharding: Sharding,
    pub new_tokens: u64,
    pub prefill_chunk: Option<u64>,
    pub kv_dtype: KvDtype,
}

impl<'a> Setup<'a> {
    pub(crate) fn new(settings: &'a Estimator, model: &'a Model) -> Result<Self, EstimateError> {
        // Every field is named, so that a new setting does not compile until it is counted or refused here.
        #[rustfmt::skip]
        let Run {
            mode, seq_len, target_len, image_size, precision, quantize_experts, no_upcast, unpadded, attention, task,
            optimizer, checkpointing, keep_outputs, lora_rank, lora_targets, lora_dropout, accumulation, gpus, sharding,
            new_tokens, prefill_chunk, kv_dtype, checkpoint_every, fused_loss, master_weights, expandable_segments, dora,
            modules_to_save, images,
        } = settings.run.clone().or(Run::estimate_defaults());
        if let Some(assumed) = model.approximation().filter(|_| model.is_inexact() && !settings.approximate) {
            return Err(EstimateError::new(
                "approximate",
                format!(
                    "{} is not known exactly, so an estimate may be far too low: {assumed}. Measure it with `find \
                     --backend pytorch`, or give --approximate for a rough answer",
                    model.name()
                ),
            ));
        }
        if task != Some(Task::Auto) {
            return Err(EstimateError::new(
                "task",
                "an estimate has the head that the config names; measure another with find",
            ));
        }
        if images > Some(0) {
            return Err(EstimateError::new("images", "an estimate counts text alone; measure images with find"));
        }
        let (mode, stored) = (mode.unwrap_or_default(), model.stored());
        let stays_quantized = |format: &str| mode != Mode::Train || TRAINABLE_FORMATS.contains(&format);
        let as_stored = precision.is_none() && stored.quantization.as_deref().is_some_and(stays_quantized);
        let precision = precision.unwrap_or(match stored.dtype.as_deref().map(str::parse) {
            Some(Ok(half @ (Precision::Fp16 | Precision::Bf16))) => half,
            _ if stored.quantization.is_some() || mode == Mode::Serve => Precision::Bf16,
            _ => Precision::Fp32,
        });
        let quantized_bits = match precision {
            Precision::Int8 => Some(8.0),
            Precision::Int4 => Some(INT4_BITS),
            _ => as_stored.then(|| stored.quantized_bits.unwrap_or(16.0)),
        };
        let (targets, modules_to_save) = (lora_targets.unwrap_or_default(), modules_to_save.unwrap_or_default());
        let lora =
            lora_rank.filter(|&rank| rank > 0).map(|rank| Lora::new(rank, &targets, &modules_to_save)).transpose()?;
        let lora = lora.map(|mut lora| {
            (lora.dropout, lora.dora) = (lora_dropout.unwrap_or_default(), dora == Some(true));
            // gpt-oss never had a linear layer for each expert, so peft has no names to carry over to its tensors.
            if let (Body::Single(stack), false) = (&model.architecture().body, model.family() == "gpt_oss") {
                lora.blocks_with_experts = stack.blocks.len();
            }
            Rc::new(lora)
        });
        let mut setup = Self {
            settings,
            model,
            architecture: Cow::Borrowed(model.architecture()),
            quantized_bits,
            as_stored,
            experts_quantized: as_stored || (quantized_bits.is_some() && quantize_experts == Some(true)),
            upcast: mode == Mode::Train && quantized_bits.is_some() && no_upcast != Some(true),
            // A server joins its requests end to end.
            padded: unpadded != Some(true) && mode != Mode::Serve,
            accumulating: accumulation > Some(1),
            mode,
            seq_len: 0,
            target_len,
            image_size,
            precision,
            attention: attention.unwrap_or_default(),
            optimizer: optimizer.unwrap_or_default(),
            checkpoint_every: checkpoint_every
                .or(checkpointing.filter(|&on| on).map(|_| 1))
                .filter(|_| mode == Mode::Train),
            fused_loss: mode == Mode::Train && fused_loss == Some(true),
            master_weights: master_weights == Some(true),
            expandable_segments: expandable_segments == Some(true),
            keep_outputs: keep_outputs.unwrap_or_default(),
            lora,
            gpus: gpus.unwrap_or(1),
            sharding: sharding.unwrap_or_default(),
            new_tokens: new_tokens.unwrap_or_default(),
            prefill_chunk,
            kv_dtype: kv_dtype.unwrap_or_default(),
        };
        setup.seq_len = seq_len.unwrap_or(ESTIMATE_SEQ_LEN.min(setup.longest_input()));
        check_ranges(&setup)?;
        setup.check_against_model()?;
        if mode != Mode::Train && setup.gpus > 1 {
            split_tensors(setup.architecture.to_mut(), setup.gpus, mode == Mode::Serve)?;
        }
        Ok(setup)
    }

    /// The run, with what the model decides filled in.
    pub(crate) fn run(&self) -> Run {
        let seq_len = self.text_stack().map(|_| self.seq_len);
        let image_size =
            matches!(self.architecture.body, Body::ResNet(_)).then(|| self.image_size.unwrap_or(IMAGE_SIZE));
        let run = Run { seq_len, image_size, precision: Some(self.precision), ..self.settings.run.clone() };
        run.or(Run::estimate_defaults()).as_used()
    }

    /// Of the activations, and of the weights that are not quantised.
    pub(crate) fn width(&self) -> Width {
        if self.precision == Precision::Fp32 || self.autocast() || self.upcast { FLOAT } else { HALF }
    }

    pub(crate) fn autocast(&self) -> bool {
        matches!(self.precision, Precision::AmpBf16 | Precision::AmpFp16)
    }

    /// Bytes of a cache entry, where they are not the activations'.
    pub(crate) fn kv_width(&self) -> Option<f64> {
        let width = match self.kv_dtype {
            KvDtype::Auto => return None,
            KvDtype::Fp16 | KvDtype::Bf16 => 2.0,
            KvDtype::Fp8 | KvDtype::Int8 => 1.0,
            KvDtype::Int4 => 0.5,
            _ => 4.0,
        };
        Some(width).filter(|&width| width != self.width() as f64)
    }

    /// The stack that reads tokens last: the only one, or the decoder.
    pub(crate) fn text_stack(&self) -> Option<&Stack> {
        match &self.architecture.body {
            Body::Single(stack) | Body::EncoderDecoder { decoder: stack, .. } => {
                matches!(stack.source, Source::Tokens { .. }).then_some(stack)
            }
            Body::ResNet(_) => None,
        }
    }

    pub(crate) fn encoder(&self) -> Option<&Stack> {
        match &self.architecture.body {
            Body::EncoderDecoder { encoder, .. } => Some(encoder),
            _ => None,
        }
    }

    pub(crate) fn has_attention_dropout(&self) -> bool {
        let stacks = match &self.architecture.body {
            Body::Single(stack) => vec![stack],
            Body::EncoderDecoder { encoder, decoder } => vec![encoder, decoder],
            Body::ResNet(_) => Vec::new(),
        };
        stacks.into_iter().flat_map(|stack| &stack.blocks).any(|block| block.attention.dropout > 0.0)
    }

    /// The tokens that the last stack reads in all, generated ones included.
    pub(crate) fn total_tokens(&self) -> u64 {
        let new_tokens = self.new_tokens;
        match self.encoder() {
            Some(_) if new_tokens > 0 => new_tokens,
            Some(_) => self.target_len.unwrap_or(self.seq_len),
            None => self.seq_len + new_tokens,
        }
    }

    /// The longest sequence that the model was made for.
    pub(crate) fn longest(&self) -> u64 {
        self.text_stack().and_then(|stack| stack.max_positions).unwrap_or(LONGEST_SEQUENCE).min(LONGEST_SEQUENCE)
    }

    /// What that leaves for the input, where generated tokens follow it in the same sequence.
    pub(crate) fn longest_input(&self) -> u64 {
        let generated = if self.encoder().is_some() { 0 } else { self.new_tokens };
        self.longest().saturating_sub(generated).max(1)
    }

    fn check_against_model(&self) -> Result<(), EstimateError> {
        let name = self.model.name();
        let generates = matches!(self.architecture.output, Output::LanguageModel { .. });
        let has_table = self.text_stack().is_some_and(|stack| matches!(stack.positions, Positions::Learned { .. }));
        let (tokens, longest) = (self.seq_len.max(self.total_tokens()), self.longest());
        let (setting, problem) = match self.mode {
            Mode::Generate | Mode::Serve if !generates => {
                ("mode", format!("{name} does not generate text; use the mode infer"))
            }
            Mode::Serve if self.encoder().is_some() => (
                "mode",
                format!("{name} has an encoder, and serving is estimated for decoders alone; use the mode generate"),
            ),
            Mode::Train if self.quantized_bits.is_some() && self.lora.is_none() => (
                "precision",
                "quantised weights cannot be trained; give a LoRA rank for QLoRA, or the precision bf16".to_owned(),
            ),
            _ if self.fused_loss && !generates => (
                "fused-loss",
                format!("fused losses are for models that generate text, which {name} does not; drop it"),
            ),
            _ if has_table && tokens > longest => {
                ("seq-len", format!("{name} has positions for {longest} tokens, not {tokens}; use a shorter length"))
            }
            _ if self.target_len.is_some() && self.encoder().is_none() => {
                ("target-len", format!("{name} has no separate target; count it in seq-len, or give new-tokens"))
            }
            _ if self.image_size.is_some() && !matches!(self.architecture.body, Body::ResNet(_)) => {
                ("image-size", format!("image-size is for convolutional models; {name} takes what its config says"))
            }
            _ => return Ok(()),
        };
        Err(EstimateError::new(setting, problem))
    }
}

fn check_ranges(setup: &Setup<'_>) -> Result<(), EstimateError> {
    let settings = setup.settings;
    let counts = [
        ("batch", settings.batch, LARGEST_COUNT),
        ("seq-len", settings.run.seq_len, LONGEST_SEQUENCE),
        ("target-len", setup.target_len, LONGEST_SEQUENCE),
        ("new-tokens", Some(setup.new_tokens.max(1)), LONGEST_SEQUENCE),
        ("prefill-chunk", setup.prefill_chunk, LONGEST_SEQUENCE),
        ("image-size", setup.image_size, 1 << 16),
        ("lora-rank", setup.lora.as_ref().map(|lora| lora.rank), 1 << 16),
        ("checkpoint-every", settings.run.checkpoint_every, LARGEST_COUNT),
        ("gpus", Some(setup.gpus), 1 << 20),
        ("effective-batch", settings.effective_batch, Accumulation::LARGEST),
        ("accumulation", settings.run.accumulation, LARGEST_COUNT),
        ("base-batch", settings.base_lr.map(|(_, batch)| batch), LARGEST_COUNT),
    ];
    if let Some((name, _, most)) = counts.iter().find(|(_, count, most)| count.is_some_and(|n| n == 0 || n > *most)) {
        return Err(EstimateError::new(name, format!("{name} must lie between 1 and {most}")));
    }
    let (mode, gpus) = (setup.mode, setup.gpus);
    let generates = matches!(mode, Mode::Generate | Mode::Serve);
    let for_training = settings.effective_batch.or(settings.run.accumulation).is_some() || settings.base_lr.is_some();
    let broken = [
        (
            settings.headroom.is_some_and(|share| !(0.0..1.0).contains(&share)),
            "headroom",
            "headroom must be at least 0 and below 100%",
        ),
        (
            settings.utilization.is_some_and(|share| !(share > 0.0 && share <= 1.0)),
            "utilization",
            "utilization must be above 0 and at most 100%",
        ),
        (
            settings.base_lr.is_some_and(|(rate, _)| !(rate > 0.0 && rate.is_finite())),
            "base-lr",
            "base-lr must be above 0",
        ),
        (settings.memory == Some(0), "memory", "memory must be above 0"),
        (
            setup.lora.is_none() && settings.run.lora_targets.as_ref().is_some_and(|targets| !targets.is_empty()),
            "lora-targets",
            "LoRA's targets need a LoRA rank too",
        ),
        (
            setup.lora.is_none() && (settings.run.dora == Some(true) || settings.run.modules_to_save.is_some()),
            "lora-rank",
            "dora and modules-to-save need a LoRA rank too",
        ),
        (
            settings.run.lora_dropout.is_some_and(|rate| !(0.0..1.0).contains(&rate)),
            "lora-dropout",
            "lora-dropout must be at least 0 and below 1",
        ),
        (
            settings.effective_batch.is_some() && settings.run.accumulation.is_some(),
            "accumulation",
            "give effective-batch or accumulation, not both",
        ),
        (
            settings.effective_batch.is_some_and(|batch| !batch.is_multiple_of(gpus)),
            "effective-batch",
            "effective-batch must be a multiple of gpus",
        ),
        (
            setup.sharding != Sharding::Ddp && (gpus == 1 || mode != Mode::Train),
            "sharding",
            "sharding is for training on several gpus",
        ),
        (
            for_training && mode != Mode::Train,
            "mode",
            "effective-batch, accumulation and base-lr are for the mode train",
        ),
        (setup.new_tokens > 0 && !generates, "new-tokens", "new-tokens is for the modes generate and serve"),
        (
            setup.prefill_chunk.is_some() && !generates,
            "prefill-chunk",
            "prefill-chunk is for the modes generate and serve",
        ),
        (
            settings.utilization.is_some() && mode != Mode::Serve,
            "utilization",
            "utilization is for the mode serve; elsewhere give a headroom",
        ),
    ];
    let first = broken.into_iter().find(|(is_broken, ..)| *is_broken);
    first.map_or(Ok(()), |(_, setting, rule)| Err(EstimateError::new(setting, rule)))
}

/// Leaves one GPU's share of each layer's heads and inner width. A server splits the vocabulary too.
fn split_tensors(architecture: &mut Architecture, gpus: u64, with_vocabulary: bool) -> Result<(), EstimateError> {
    let stacks = match &mut architecture.body {
        Body::Single(stack) => vec![stack],
        Body::EncoderDecoder { encoder, decoder } => vec![encoder, decoder],
        Body::ResNet(_) => {
            return Err(EstimateError::new("gpus", "only a transformer can be split among gpus in inference"));
        }
    };
    for stack in stacks {
        if let (Source::Tokens { vocabulary, .. }, true) = (&mut stack.source, with_vocabulary) {
            *vocabulary = vocabulary.div_ceil(gpus);
        }
        for block in &mut stack.blocks {
            for attention in std::iter::once(&mut block.attention).chain(&mut block.cross_attention) {
                let (heads, kv_heads) = (attention.heads, attention.kv_heads);
                // With more GPUs than key heads, each GPU has a copy of one.
                if !heads.is_multiple_of(gpus) || !(kv_heads.is_multiple_of(gpus) || gpus.is_multiple_of(kv_heads)) {
                    return Err(EstimateError::new(
                        "gpus",
                        format!(
                            "{heads} heads with {kv_heads} key heads cannot be split among {gpus} gpus; use a number that divides them"
                        ),
                    ));
                }
                (attention.heads, attention.kv_heads) = (heads / gpus, kv_heads.div_ceil(gpus));
            }
            block.mlp.width = block.mlp.width.div_ceil(gpus);
            if let Some(experts) = &mut block.mlp.experts {
                experts.shared_width = experts.shared_width.div_ceil(gpus);
            }
        }
    }
    Ok(())
}
