//! What tuning may change.

use batchfit_run::named;

named! {
    /// A change that alters the run's result, and so is tried only when it is allowed.
    Allow, "change to allow" {
        /// Autocast to bf16, weights in bf16, and QLoRA without its upcast.
        #[default]
        Bf16 = "bf16",
        /// Autocast to fp16, and frozen weights in fp16.
        Fp16 = "fp16",
        /// AdamW with 8-bit moments.
        AdamW8Bit = "adamw-8bit",
        /// A KV cache in fp8.
        KvFp8 = "kv-fp8",
        /// Adapters in place of full training.
        Lora = "lora",
        /// Weights of 8 bits.
        Int8 = "int8",
        /// Weights of 4 bits.
        Int4 = "int4",
        /// Adafactor in place of the optimizer.
        Adafactor = "adafactor",
    }
}

impl Allow {
    /// From the least change to the greatest.
    pub const ALL: [Self; 8] =
        [Self::Bf16, Self::Fp16, Self::AdamW8Bit, Self::KvFp8, Self::Lora, Self::Int8, Self::Int4, Self::Adafactor];
}

named! {
    /// A setting that leaves the result alone, and so is tuned unless it is kept.
    Keep, "setting to keep" {
        /// The micro-batch, as a loss that compares a batch's examples needs.
        #[default]
        Batch = "batch",
        /// Eager or fused attention.
        Attention = "attention",
        /// Whether the loss is fused.
        FusedLoss = "fused-loss",
        /// Whether AdamW is fused.
        Optimizer = "optimizer",
        /// Which blocks are computed again.
        Checkpointing = "checkpointing",
        /// What several GPUs split.
        Sharding = "sharding",
        /// Whether a prompt is read in chunks.
        PrefillChunk = "prefill-chunk",
    }
}

/// What tuning may change.
#[derive(Clone, Debug, Default)]
pub struct Freedom {
    /// Beside what leaves the result alone.
    pub allow: Vec<Allow>,
    /// Of what leaves the result alone.
    pub keep: Vec<Keep>,
}
