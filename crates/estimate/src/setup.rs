//! Settings checked against a model, with their defaults filled in.

use std::borrow::Cow;
use std::rc::Rc;

use batchfit_model::Model;
use batchfit_model::architecture::{Architecture, Body, Mixer, Output, Positions, Source, Stack};
use batchfit_run::{Attention, ESTIMATE_SEQ_LEN, IMAGE_SIZE, KvDtype, Mode, Optimizer, Precision, Run, Sharding, Task};

use crate::checks::{self, LONGEST_SEQUENCE};
use crate::lora_targets::Lora;
use crate::storage::Storage;
use crate::torch::{FLOAT, HALF, Width};
use crate::{EstimateError, Estimator};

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
    pub mixed_precision: bool,
    pub attention: Attention,
    pub optimizer: Optimizer,
    pub checkpoint_every: Option<u64>,
    pub fused_loss: bool,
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
            mode, seq_len, target_len, image_size, unpadded, attention, task,
            optimizer, checkpointing, keep_outputs, lora_rank, lora_targets, lora_dropout, accumulation, gpus, sharding,
            new_tokens, prefill_chunk, kv_dtype, checkpoint_every, fused_loss, expandable_segments, dora,
            modules_to_save, images, mixed_precision,
            // `Storage` reads these.
            precision: _, quantize_experts: _, no_upcast: _,
            // The module `optimizer` reads these.
            master_weights: _, offload_optimizer: _,
        } = settings.run.clone().or(Run::estimate_defaults());
        checks::check(settings)?;
        let mode = mode.unwrap_or_default();
        require_followed(settings, model, task, images)?;
        let Storage { precision, as_stored, quantized_bits, experts_quantized, upcast } =
            Storage::of(&settings.run, model.stored());
        let (targets, modules_to_save) = (lora_targets.unwrap_or_default(), modules_to_save.unwrap_or_default());
        let lora =
            lora_rank.filter(|&rank| rank > 0).map(|rank| Lora::new(rank, &targets, &modules_to_save)).transpose()?;
        let lora = lora.map(|mut lora| {
            (lora.dropout, lora.dora) = (lora_dropout.unwrap_or_default(), dora == Some(true));
            if let Body::Single(stack) = &model.architecture().body {
                lora.blocks_with_experts = stack.blocks.len();
            }
            // gpt-oss never had a linear layer for each expert, so peft has no names to carry over to its tensors.
            lora.carries_names_to_experts = model.family() != "gpt_oss";
            Rc::new(lora)
        });
        let mut setup = Self {
            settings,
            model,
            architecture: Cow::Borrowed(model.architecture()),
            quantized_bits,
            as_stored,
            experts_quantized,
            upcast,
            // A server joins its requests end to end.
            padded: unpadded != Some(true) && mode != Mode::Serve,
            accumulating: accumulation > Some(1),
            mode,
            seq_len: 0,
            target_len,
            image_size,
            precision,
            mixed_precision: mode == Mode::Train && mixed_precision == Some(true),
            attention: attention.unwrap_or_default(),
            optimizer: optimizer.unwrap_or_default(),
            checkpoint_every: checkpoint_every
                .or(checkpointing.filter(|&on| on).map(|_| 1))
                .filter(|_| mode == Mode::Train),
            fused_loss: mode == Mode::Train && fused_loss == Some(true),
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
        let is_fp32 = matches!(self.precision, Precision::Fp32 | Precision::AmpBf16 | Precision::AmpFp16);
        if is_fp32 || self.upcast { FLOAT } else { HALF }
    }

    pub(crate) fn autocast(&self) -> bool {
        matches!(self.precision, Precision::AmpBf16 | Precision::AmpFp16)
            || (self.mixed_precision && self.precision != Precision::Fp32)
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
        stacks.into_iter().flat_map(Stack::attentions).any(|attention| attention.dropout > 0.0)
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
            Mode::Train if self.quantized_bits.is_some() && self.lora.is_none() => return Err(Storage::untrainable()),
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

/// Refuses what the graph does not follow, and a trace would.
fn require_followed(
    settings: &Estimator,
    model: &Model,
    task: Option<Task>,
    images: Option<u64>,
) -> Result<(), EstimateError> {
    const OTHERWISE: &str = "`estimate --trace` runs its own code, where PyTorch is installed";
    let (name, is_strict) = (model.name(), !settings.approximate);
    let (setting, problem) = match model.approximation() {
        Some(assumed) if model.is_inexact() && is_strict => (
            "approximate",
            format!(
                "{name} is not known exactly, so an estimate may be far too low: {assumed}. {OTHERWISE}, and --approximate \
                 gives a rough answer"
            ),
        ),
        _ if is_strict && is_trained_roughly(settings, model) => (
            "approximate",
            format!(
                "the training of {name} is not followed exactly, only its inference and serving. {OTHERWISE}, and \
                 --approximate gives a rough answer"
            ),
        ),
        _ if task != Some(Task::Auto) => {
            ("task", format!("this estimate has the head that the config names; {OTHERWISE}"))
        }
        _ if images > Some(0) => {
            ("images", format!("this estimate counts text alone, as --images 0 asks; {OTHERWISE}"))
        }
        _ => return Ok(()),
    };
    Err(EstimateError { suits_a_trace: settings.run.mode() != Mode::Serve, ..EstimateError::new(setting, problem) })
}

pub(crate) fn is_trained_roughly(settings: &Estimator, model: &Model) -> bool {
    settings.run.mode() == Mode::Train && model.architecture().is_only_for_inference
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
            let own = match &mut block.mixer {
                Some(Mixer::Attention(attention)) => Some(attention),
                Some(Mixer::Recurrent(layer)) => {
                    (layer.heads, layer.groups) = (layer.heads.div_ceil(gpus), layer.groups.div_ceil(gpus));
                    None
                }
                None => None,
            };
            for attention in own.into_iter().chain(&mut block.cross_attention) {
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
            let Some(mlp) = &mut block.mlp else { continue };
            mlp.width = mlp.width.div_ceil(gpus);
            if let Some(experts) = &mut mlp.experts {
                experts.shared_width = experts.shared_width.div_ceil(gpus);
            }
        }
    }
    Ok(())
}
