//! One change to a run, as `tune` tries it and writes it into a config.

use std::fmt;

use crate::{Attention, KvDtype, Optimizer, Precision, Run, Sharding};

/// One change to a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each sets the setting of its name")]
pub enum Tweak {
    Attention(Attention),
    FusedLoss(bool),
    Optimizer(Optimizer),
    /// `None` is no checkpointing, and 1 is of every block.
    CheckpointEvery(Option<u64>),
    Sharding(Sharding),
    PrefillChunk(u64),
    /// Adapters of [`LORA_RANK`](Self::LORA_RANK).
    Lora,
    Precision(Precision),
    NoUpcast,
    KvDtype(KvDtype),
}

impl Tweak {
    /// The usual rank in fine-tuning.
    pub const LORA_RANK: u64 = 16;

    /// `run` with this change.
    pub fn applied_to(self, run: Run) -> Run {
        match self {
            Self::Attention(attention) => run.with_attention(attention),
            Self::FusedLoss(is_fused) => run.with_fused_loss(is_fused),
            Self::Optimizer(optimizer) => run.with_optimizer(optimizer),
            Self::CheckpointEvery(every) => {
                Run { checkpointing: Some(every.is_some()), checkpoint_every: every.filter(|&every| every > 1), ..run }
            }
            Self::Sharding(sharding) => run.with_sharding(sharding),
            Self::PrefillChunk(tokens) => run.with_prefill_chunk(tokens),
            Self::Lora => run.with_lora_rank(Self::LORA_RANK),
            Self::Precision(precision) => run.with_precision(precision),
            Self::NoUpcast => run.with_no_upcast(true),
            Self::KvDtype(dtype) => run.with_kv_dtype(dtype),
        }
    }

    /// Whether `run` has it already, with an estimate's defaults for what it leaves open.
    pub fn holds_in(self, run: &Run) -> bool {
        let run = run.clone().or(Run::estimate_defaults());
        match self {
            Self::CheckpointEvery(every) => {
                every == run.checkpoint_every.or((run.checkpointing == Some(true)).then_some(1))
            }
            Self::Lora => run.lora_rank > Some(0),
            _ => self.applied_to(run.clone()) == run,
        }
    }

    /// What it does to the run's result, if anything.
    pub fn gives_up(self) -> Option<&'static str> {
        Some(match self {
            Self::Optimizer(Optimizer::AdamW8Bit) => "8-bit AdamW rounds its moments",
            Self::Optimizer(Optimizer::Adafactor) => "Adafactor is another optimizer, and needs its own learning rate",
            Self::Lora => "LoRA trains only small adapters, which learn less and need a higher learning rate",
            Self::Precision(Precision::AmpBf16 | Precision::AmpFp16) => "autocast rounds activations to 16 bits",
            Self::Precision(Precision::Int8 | Precision::Int4) => "quantised weights lose some of the model's quality",
            Self::Precision(_) => "16-bit weights are rounded, and lose small updates",
            Self::NoUpcast => "without peft's upcast, norms and logits are rounded to 16 bits",
            Self::KvDtype(_) => "a narrower cache rounds keys and values",
            _ => return None,
        })
    }
}

impl fmt::Display for Tweak {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Attention(attention) => write!(formatter, "{attention} attention"),
            Self::FusedLoss(true) => formatter.write_str("a fused loss"),
            Self::FusedLoss(false) => formatter.write_str("no fused loss"),
            Self::Optimizer(optimizer) => optimizer.fmt(formatter),
            Self::CheckpointEvery(None) => formatter.write_str("no checkpointing"),
            Self::CheckpointEvery(Some(1)) => formatter.write_str("checkpointing"),
            Self::CheckpointEvery(Some(every)) => write!(formatter, "checkpointing of 1 block in {every}"),
            Self::Sharding(sharding) => sharding.fmt(formatter),
            Self::PrefillChunk(tokens) => write!(formatter, "prefill in chunks of {tokens}"),
            Self::Lora => write!(formatter, "LoRA of rank {}", Self::LORA_RANK),
            Self::Precision(precision) => precision.fmt(formatter),
            Self::NoUpcast => formatter.write_str("no upcast"),
            Self::KvDtype(dtype) => write!(formatter, "an {dtype} KV cache"),
        }
    }
}
