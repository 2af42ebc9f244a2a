//! What a trace runs for an estimate's settings.

use batchfit_model::Stored;
use batchfit_run::{KvDtype, Mode, Optimizer, Precision, Run};
use serde::Serialize;

use super::adjust::has_computed_state;
use crate::cards::Kernels;
use crate::storage::Storage;
use crate::{EstimateError, Estimator, checks};

/// Each new token is a whole pass. Those beyond this are added to the prompt, which takes at least as much.
const MOST_GENERATED: u64 = 8;

/// The worker's job. The fields that are serialised are the `trace` of its job.py.
#[derive(Clone, Debug, Serialize)]
pub struct TracePlan {
    /// The run that was asked for.
    #[serde(skip)]
    pub asked: Run,
    /// The one that the worker runs for it.
    #[serde(skip)]
    pub run: Run,
    /// The tokens to add to the prompt.
    #[serde(skip)]
    pub further_tokens: u64,
    kernels: Kernels,
    linear_bits: Option<f64>,
    expert_bits: Option<f64>,
}

impl Estimator {
    /// `stored` is from the model's config, if it has one. Without one, a model keeps the precision that it is made in.
    #[doc(hidden)]
    pub fn plan_trace(&self, stored: Option<&Stored>, has_shapes: bool) -> Result<TracePlan, EstimateError> {
        checks::check(self)?;
        let mut asked = self.run.clone().or(Run { attention: None, seq_len: None, ..Run::estimate_defaults() });
        require_traceable(&asked)?;
        let storage = Storage::of(&asked, stored.unwrap_or(&Stored::default()));
        let (trains, bits) = (asked.mode() == Mode::Train, storage.quantized_bits);
        if trains && bits.is_some() && asked.lora_rank.unwrap_or(0) == 0 {
            return Err(Storage::untrainable());
        }
        asked.precision = asked.precision.or(stored.map(|_| storage.precision));
        let computed_in = match asked.precision {
            _ if storage.upcast => Some(Precision::Fp32),
            Some(Precision::Int4 | Precision::Int8) => Some(Precision::Bf16),
            precision => precision,
        };
        let further_tokens = asked.new_tokens.filter(|_| !has_shapes).unwrap_or(0).saturating_sub(MOST_GENERATED);
        let run = Run {
            precision: computed_in,
            new_tokens: asked.new_tokens.map(|tokens| tokens - further_tokens),
            // In inference a model gets text alone, as in the graph. In training it gets what a trial's does.
            images: asked.images.or((!trains).then_some(0)),
            // What these add is counted here, from the recording.
            gpus: None,
            sharding: None,
            master_weights: None,
            offload_optimizer: None,
            optimizer: if has_computed_state(&asked) { Some(Optimizer::Sgd) } else { asked.optimizer },
            accumulation: None,
            quantize_experts: None,
            expandable_segments: None,
            ..asked.clone()
        };
        let has_only_experts = storage.as_stored && stored.is_some_and(|stored| stored.only_experts_quantized);
        let unquantised_bits = if storage.upcast { 32.0 } else { 16.0 };
        Ok(TracePlan {
            asked,
            run,
            further_tokens,
            kernels: self.device_kernels(),
            linear_bits: bits.filter(|_| !has_only_experts),
            expert_bits: bits.map(|bits| if storage.experts_quantized { bits } else { unquantised_bits }),
        })
    }
}

fn require_traceable(run: &Run) -> Result<(), EstimateError> {
    // Every field is named, so that a new setting does not compile until it is traced or refused here.
    #[rustfmt::skip]
    let Run {
        mode, gpus, prefill_chunk, kv_dtype,
        mixed_precision: _, optimizer: _, fused_loss: _, master_weights: _, offload_optimizer: _, sharding: _,
        seq_len: _, target_len: _, image_size: _, images: _, precision: _, quantize_experts: _, no_upcast: _, unpadded: _,
        attention: _, task: _, checkpointing: _, checkpoint_every: _, expandable_segments: _, keep_outputs: _,
        lora_rank: _, lora_targets: _, lora_dropout: _, dora: _, modules_to_save: _, accumulation: _, new_tokens: _,
    } = run.clone().as_used();
    let untraced = [
        (mode == Some(Mode::Serve), "mode", "a server; use the mode generate"),
        (gpus > Some(1) && mode != Some(Mode::Train), "gpus", "tensors that are split among GPUs; drop --gpus"),
        (prefill_chunk.is_some(), "prefill-chunk", "a prompt in chunks; drop --prefill-chunk"),
        (kv_dtype.unwrap_or_default() != KvDtype::Auto, "kv-dtype", "a cache of another type; drop --kv-dtype"),
    ];
    let Some((_, setting, what)) = untraced.into_iter().find(|(applies, ..)| *applies) else { return Ok(()) };
    Err(EstimateError::new(setting, format!("a trace cannot run {what}")))
}
