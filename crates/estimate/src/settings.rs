//! What to estimate.

use batchfit_run::{Attention, Device, KvDtype, Mode, Optimizer, Precision, Run, Sharding, run_setters};

use crate::cards::Kernels;
use crate::{Beside, Card};

/// The settings of an estimate. They are checked when it is [`run`](Self::run).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Estimator {
    pub(crate) run: Run,
    pub(crate) batch: Option<u64>,
    pub(crate) utilization: Option<f64>,
    pub(crate) device: Option<String>,
    pub(crate) memory: Option<u64>,
    /// The card, if it is known. The memory may be less than its own.
    pub(crate) card: Option<Card>,
    pub(crate) on_cpu: bool,
    pub(crate) kernels: Kernels,
    pub(crate) approximate: bool,
    pub(crate) overhead: Option<u64>,
    pub(crate) headroom: Option<f64>,
    pub(crate) effective_batch: Option<u64>,
    pub(crate) base_lr: Option<(f64, u64)>,
    pub(crate) beside: Beside,
    pub(crate) is_brief: bool,
}

impl Estimator {
    /// One step at batch 1, with [`Run::estimate_defaults`], on no particular device.
    pub fn new() -> Self {
        Self::default()
    }

    run_setters! {
        with_mode(Mode), with_seq_len(u64), with_target_len(u64), with_image_size(u64), with_precision(Precision),
        with_attention(Attention), with_optimizer(Optimizer), with_checkpointing(bool), with_keep_outputs(bool),
        with_lora_rank(u64), with_accumulation(u64), with_gpus(u64), with_sharding(Sharding), with_new_tokens(u64),
        with_prefill_chunk(u64), with_kv_dtype(KvDtype),
    }

    /// The batch on each GPU: 1 by default.
    pub fn with_batch(self, batch: u64) -> Self {
        Self { batch: Some(batch), ..self }
    }

    /// The share of the device that a server takes: 0.9 by default. It stands in for the headroom.
    pub fn with_utilization(self, utilization: f64) -> Self {
        Self { utilization: Some(utilization), ..self }
    }

    /// Answers for this card.
    pub fn with_gpu(self, card: Card) -> Self {
        Self { kernels: card.kernels, card: Some(card), ..self.with_named_memory(card.name, card.usable_bytes) }
    }

    /// Answers for a device of this name and size.
    pub fn with_named_memory(self, name: impl Into<String>, bytes: u64) -> Self {
        Self { device: Some(name.into()), memory: Some(bytes), ..self }
    }

    /// Answers for a device of this size.
    pub fn with_memory(self, bytes: u64) -> Self {
        Self { device: None, card: None, memory: Some(bytes), ..self }
    }

    /// The kind of device that the memory is of: a CUDA card by default. On [`Device::Cpu`] the process itself counts, and
    /// so do the CPU's kernels and its allocator's waste.
    pub fn with_device(self, device: Device) -> Self {
        let kernels = if device == Device::Metal { Kernels::Metal } else { self.kernels };
        Self { on_cpu: device == Device::Cpu, kernels, ..self }
    }

    /// Whether to accept a model that is not known exactly. Its answer may be too large, so by default it is refused.
    pub fn with_approximate(self, approximate: bool) -> Self {
        Self { approximate, ..self }
    }

    /// Replaces the allowance for the CUDA context, or the process, and what the allocator wastes.
    pub fn with_overhead(self, bytes: u64) -> Self {
        Self { overhead: Some(bytes), ..self }
    }

    /// The share of the device to leave free: 0.1 by default.
    pub fn with_headroom(self, headroom: f64) -> Self {
        Self { headroom: Some(headroom), ..self }
    }

    #[doc(hidden)]
    pub fn with_beside(self, beside: Beside) -> Self {
        Self { beside, ..self }
    }

    /// Whether to leave out the curve and the changes, which take most of an estimate's time.
    #[doc(hidden)]
    pub fn with_brief(self, is_brief: bool) -> Self {
        Self { is_brief, ..self }
    }

    /// The kernels that run on its device.
    pub(crate) fn device_kernels(&self) -> Kernels {
        if self.on_cpu { Kernels::Cpu } else { self.kernels }
    }

    /// Asks for the micro-batch and the accumulation that make this batch.
    pub fn with_effective_batch(self, effective_batch: u64) -> Self {
        Self { effective_batch: Some(effective_batch), ..self }
    }

    /// Asks for `learning_rate`, which suits `base_batch`, scaled linearly to the effective batch.
    pub fn with_base_lr(self, learning_rate: f64, base_batch: u64) -> Self {
        Self { base_lr: Some((learning_rate, base_batch)), ..self }
    }
}
