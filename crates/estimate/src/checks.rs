//! Refuses settings that make no sense for any model.

use batchfit_backend::Accumulation;
use batchfit_run::{Mode, Sharding};

use crate::{EstimateError, Estimator};

pub(crate) const LONGEST_SEQUENCE: u64 = 1 << 24;
const LARGEST_COUNT: u64 = 1 << 32;

pub(crate) fn check(settings: &Estimator) -> Result<(), EstimateError> {
    let run = &settings.run;
    let lora_rank = run.lora_rank.filter(|&rank| rank > 0);
    let counts = [
        ("batch", settings.batch, LARGEST_COUNT),
        ("seq-len", run.seq_len, LONGEST_SEQUENCE),
        ("target-len", run.target_len, LONGEST_SEQUENCE),
        ("new-tokens", run.new_tokens.filter(|&tokens| tokens > 0), LONGEST_SEQUENCE),
        ("prefill-chunk", run.prefill_chunk, LONGEST_SEQUENCE),
        ("image-size", run.image_size, 1 << 16),
        ("lora-rank", lora_rank, 1 << 16),
        ("checkpoint-every", run.checkpoint_every, LARGEST_COUNT),
        ("gpus", run.gpus, 1 << 20),
        ("effective-batch", settings.effective_batch, Accumulation::LARGEST),
        ("accumulation", run.accumulation, LARGEST_COUNT),
        ("base-batch", settings.base_lr.map(|(_, batch)| batch), LARGEST_COUNT),
    ];
    if let Some((name, _, most)) = counts.iter().find(|(_, count, most)| count.is_some_and(|n| n == 0 || n > *most)) {
        return Err(EstimateError::new(name, format!("{name} must lie between 1 and {most}")));
    }
    let (mode, gpus) = (run.mode(), run.gpus());
    let generates = matches!(mode, Mode::Generate | Mode::Serve);
    let for_training = settings.effective_batch.or(run.accumulation).is_some() || settings.base_lr.is_some();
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
            lora_rank.is_none() && run.lora_targets.as_ref().is_some_and(|targets| !targets.is_empty()),
            "lora-targets",
            "LoRA's targets need a LoRA rank too",
        ),
        (
            lora_rank.is_none() && (run.dora == Some(true) || run.modules_to_save.is_some()),
            "lora-rank",
            "dora and modules-to-save need a LoRA rank too",
        ),
        (
            run.lora_dropout.is_some_and(|rate| !(0.0..1.0).contains(&rate)),
            "lora-dropout",
            "lora-dropout must be at least 0 and below 1",
        ),
        (
            settings.effective_batch.is_some() && run.accumulation.is_some(),
            "accumulation",
            "give effective-batch or accumulation, not both",
        ),
        (
            settings.effective_batch.is_some_and(|batch| !batch.is_multiple_of(gpus)),
            "effective-batch",
            "effective-batch must be a multiple of gpus",
        ),
        (
            run.sharding.unwrap_or_default() != Sharding::Ddp && (gpus == 1 || mode != Mode::Train),
            "sharding",
            "sharding is for training on several gpus",
        ),
        (
            for_training && mode != Mode::Train,
            "mode",
            "effective-batch, accumulation and base-lr are for the mode train",
        ),
        (run.new_tokens > Some(0) && !generates, "new-tokens", "new-tokens is for the modes generate and serve"),
        (
            run.prefill_chunk.is_some() && !generates,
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
