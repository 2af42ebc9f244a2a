//! The types that a run holds its weights in.

use batchfit_model::Stored;
use batchfit_run::{Mode, Precision, Run};

use crate::EstimateError;

/// bitsandbytes keeps an fp32 scale for each 64 weights of 4 bits.
const INT4_BITS: f64 = 4.5;
/// The formats of checkpoint that peft can train adapters on. transformers expands any other to 16 bits for training.
const TRAINABLE_FORMATS: [&str; 7] = ["bitsandbytes", "gptq", "awq", "eetq", "hqq", "aqlm", "4-bit"];

#[derive(Clone, Copy)]
pub(crate) struct Storage {
    pub precision: Precision,
    /// Whether the weights are as the checkpoint stores them.
    pub as_stored: bool,
    /// Bits for each weight that is quantised.
    pub quantized_bits: Option<f64>,
    pub experts_quantized: bool,
    /// Whether all that is not quantised is raised to fp32, as peft prepares a model for QLoRA.
    pub upcast: bool,
}

impl Storage {
    pub(crate) fn of(run: &Run, stored: &Stored) -> Self {
        let mode = run.mode();
        let stays_quantized = |format: &str| mode != Mode::Train || TRAINABLE_FORMATS.contains(&format);
        let as_stored = run.precision.is_none() && stored.quantization.as_deref().is_some_and(stays_quantized);
        let precision = run.precision.unwrap_or(match stored.dtype.as_deref().map(str::parse) {
            Some(Ok(half @ (Precision::Fp16 | Precision::Bf16))) => half,
            _ if stored.quantization.is_some() || mode == Mode::Serve => Precision::Bf16,
            _ => Precision::Fp32,
        });
        let quantized_bits = match precision {
            Precision::Int8 => Some(8.0),
            Precision::Int4 => Some(INT4_BITS),
            _ => as_stored.then(|| stored.quantized_bits.unwrap_or(16.0)),
        };
        Self {
            precision,
            as_stored,
            quantized_bits,
            experts_quantized: as_stored || (quantized_bits.is_some() && run.quantize_experts == Some(true)),
            upcast: mode == Mode::Train && quantized_bits.is_some() && run.no_upcast != Some(true),
        }
    }

    pub(crate) fn untrainable() -> EstimateError {
        EstimateError::new(
            "precision",
            "quantised weights cannot be trained; give a LoRA rank for QLoRA, or the precision bf16",
        )
    }
}
