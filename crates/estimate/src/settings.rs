//! What to estimate.

use batchfit_backend::{Mode, Optimizer, Precision, named};

use crate::Card;

named! {
    /// How attention is computed.
    Attention, "attention" {
        /// PyTorch's fused kernels, which never hold the scores. FlashAttention holds the same.
        #[default]
        Sdpa = "sdpa" | "flash" | "flash-attention-2" | "fused",
        /// Operator by operator, holding a score for each pair of tokens.
        Eager = "eager",
    }
}

named! {
    /// What training splits among several GPUs.
    Sharding, "sharding" {
        /// Nothing: each GPU holds the whole model, and buckets for the gradients.
        #[default]
        Ddp = "ddp" | "zero0" | "0",
        /// The optimizer's state.
        Zero1 = "zero1" | "zero-1" | "1",
        /// The gradients too.
        Zero2 = "zero2" | "zero-2" | "2",
        /// The weights too, as FSDP does.
        Zero3 = "zero3" | "zero-3" | "3" | "fsdp",
    }
}

named! {
    /// The type of the KV cache's entries.
    KvDtype, "cache type" {
        /// That of the activations.
        #[default]
        Auto = "auto",
        /// 32-bit floats.
        Fp32 = "fp32" | "f32" | "float32",
        /// IEEE half floats.
        Fp16 = "fp16" | "f16" | "float16",
        /// Brain floats.
        Bf16 = "bf16" | "bfloat16",
        /// 8-bit floats.
        Fp8 = "fp8" | "fp8-e4m3" | "fp8-e5m2",
        /// 8-bit integers.
        Int8 = "int8",
        /// 4-bit integers.
        Int4 = "int4",
    }
}

/// The settings of an estimate. They are checked when it is [`run`](Self::run).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Estimator {
    pub(crate) mode: Mode,
    pub(crate) batch: Option<u64>,
    pub(crate) seq_len: Option<u64>,
    pub(crate) target_len: Option<u64>,
    pub(crate) image_size: Option<u64>,
    pub(crate) precision: Option<Precision>,
    pub(crate) attention: Attention,
    pub(crate) optimizer: Optimizer,
    pub(crate) checkpointing: bool,
    pub(crate) keep_outputs: bool,
    pub(crate) lora_rank: Option<u64>,
    pub(crate) lora_targets: Vec<String>,
    pub(crate) new_tokens: u64,
    pub(crate) prefill_chunk: Option<u64>,
    pub(crate) kv_dtype: KvDtype,
    pub(crate) utilization: Option<f64>,
    pub(crate) gpus: Option<u64>,
    pub(crate) sharding: Sharding,
    pub(crate) device: Option<String>,
    pub(crate) memory: Option<u64>,
    pub(crate) overhead: Option<u64>,
    pub(crate) headroom: Option<f64>,
    pub(crate) effective_batch: Option<u64>,
    pub(crate) accumulation: Option<u64>,
    pub(crate) base_lr: Option<(f64, u64)>,
}

impl Estimator {
    /// One training step at batch 1, with AdamW, on no particular device.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the mode.
    pub fn with_mode(self, mode: Mode) -> Self {
        Self { mode, ..self }
    }

    /// The batch on each GPU: 1 by default.
    pub fn with_batch(self, batch: u64) -> Self {
        Self { batch: Some(batch), ..self }
    }

    /// The length of a sequence or a prompt; for speech, of the transcript. By default 2048, or the model's limit.
    pub fn with_seq_len(self, seq_len: u64) -> Self {
        Self { seq_len: Some(seq_len), ..self }
    }

    /// The length of an encoder-decoder's target: the source's by default.
    pub fn with_target_len(self, target_len: u64) -> Self {
        Self { target_len: Some(target_len), ..self }
    }

    /// The side of a convolutional model's images: 224 by default.
    pub fn with_image_size(self, image_size: u64) -> Self {
        Self { image_size: Some(image_size), ..self }
    }

    /// By default the checkpoint's own type and quantisation, or else fp32; in serving, 16 bits at most.
    pub fn with_precision(self, precision: Precision) -> Self {
        Self { precision: Some(precision), ..self }
    }

    /// Sets how attention is computed.
    pub fn with_attention(self, attention: Attention) -> Self {
        Self { attention, ..self }
    }

    /// Sets the optimizer.
    pub fn with_optimizer(self, optimizer: Optimizer) -> Self {
        Self { optimizer, ..self }
    }

    /// Whether each block is computed again in backward.
    pub fn with_checkpointing(self, checkpointing: bool) -> Self {
        Self { checkpointing, ..self }
    }

    /// Whether the training loop still holds the model's output, and so the logits, during backward.
    pub fn with_keep_outputs(self, keep_outputs: bool) -> Self {
        Self { keep_outputs, ..self }
    }

    /// Freezes the model and trains LoRA adapters of this rank.
    pub fn with_lora_rank(self, rank: u64) -> Self {
        Self { lora_rank: Some(rank), ..self }
    }

    /// The layers that LoRA adapts, as peft names them, or `all-linear`. By default those of queries and values.
    pub fn with_lora_targets(self, targets: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { lora_targets: targets.into_iter().map(Into::into).collect(), ..self }
    }

    /// How many tokens are generated after the prompt: none by default.
    pub fn with_new_tokens(self, new_tokens: u64) -> Self {
        Self { new_tokens, ..self }
    }

    /// Reads a prompt so many tokens at a time. In serving, it is the number of tokens in a step over all requests.
    pub fn with_prefill_chunk(self, tokens: u64) -> Self {
        Self { prefill_chunk: Some(tokens), ..self }
    }

    /// Sets the type of the KV cache.
    pub fn with_kv_dtype(self, kv_dtype: KvDtype) -> Self {
        Self { kv_dtype, ..self }
    }

    /// The share of the device that a server takes: 0.9 by default. It stands in for the headroom.
    pub fn with_utilization(self, utilization: f64) -> Self {
        Self { utilization: Some(utilization), ..self }
    }

    /// Training is data-parallel over so many GPUs, and the other modes are tensor-parallel. Figures are for one GPU.
    pub fn with_gpus(self, gpus: u64) -> Self {
        Self { gpus: Some(gpus), ..self }
    }

    /// Sets what training splits among the GPUs.
    pub fn with_sharding(self, sharding: Sharding) -> Self {
        Self { sharding, ..self }
    }

    /// Answers for this card.
    pub fn with_gpu(self, card: Card) -> Self {
        self.with_named_memory(card.name, card.usable_bytes)
    }

    /// Answers for a device of this name and size.
    pub fn with_named_memory(self, name: impl Into<String>, bytes: u64) -> Self {
        Self { device: Some(name.into()), memory: Some(bytes), ..self }
    }

    /// Answers for a device of this size.
    pub fn with_memory(self, bytes: u64) -> Self {
        Self { device: None, memory: Some(bytes), ..self }
    }

    /// Replaces the allowance for the CUDA context and fragmentation.
    pub fn with_overhead(self, bytes: u64) -> Self {
        Self { overhead: Some(bytes), ..self }
    }

    /// The share of the device to leave free: 0.1 by default.
    pub fn with_headroom(self, headroom: f64) -> Self {
        Self { headroom: Some(headroom), ..self }
    }

    /// Asks for the micro-batch and the accumulation that make this batch.
    pub fn with_effective_batch(self, effective_batch: u64) -> Self {
        Self { effective_batch: Some(effective_batch), ..self }
    }

    /// Accumulates gradients over so many micro-batches, and asks for the effective batch.
    pub fn with_accumulation(self, steps: u64) -> Self {
        Self { accumulation: Some(steps), ..self }
    }

    /// Asks for `learning_rate`, which suits `base_batch`, scaled linearly to the effective batch.
    pub fn with_base_lr(self, learning_rate: f64, base_batch: u64) -> Self {
        Self { base_lr: Some((learning_rate, base_batch)), ..self }
    }
}
