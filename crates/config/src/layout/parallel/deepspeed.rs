//! DeepSpeed's config, as a file or a table.

use batchfit_run::{Optimizer, Precision, Run, Sharding};

use super::{Engine, rule};
use crate::document::count;
use crate::layout::accounting::{Circumstances, Table, account};
use crate::layout::keys::{Found, Keys, Stated};
use crate::layout::uncounted::Uncounted;
use crate::layout::uncounted::When::{InUse, Unless};
use crate::{ConfigError, Demand, Key};

const DEFAULT_BUCKET: u64 = 500_000_000;
const DEFAULT_GATHERED: u64 = 1_000_000_000;

#[rustfmt::skip]
const TABLE: Table = Table {
    counted: "
        train_batch_size train_micro_batch_size_per_gpu gradient_accumulation_steps bf16.enabled fp16.enabled optimizer.type
        zero_optimization.stage zero_optimization.offload_optimizer zero_optimization.cpu_offload
        zero_optimization.reduce_bucket_size zero_optimization.overlap_comm zero_optimization.*prefetch_bucket_size
        zero_optimization.*max_live_parameters",
    saves: "zero_optimization.offload_param zero_optimization.cpu_offload_param* activation_checkpointing tensor_parallel",
    no_memory: "
        _* gradient_clipping steps_per_print wall_clock_breakdown dump_state memory_breakdown prescale_gradients scheduler
        gradient_predivide_factor zero_allow_untested_optimizer zero_force_ds_cpu_optimizer comms_logger comms_config
        monitor_config csv_monitor tensorboard wandb comet flops_profiler checkpoint aio compile
        fp16.auto_cast fp16.loss_scale fp16.loss_scale_window fp16.initial_scale_power fp16.*hysteresis fp16.min_loss_scale
        optimizer.params.lr optimizer.params.betas optimizer.params.eps optimizer.params.weight_decay
        optimizer.params.adam_w_mode optimizer.params.bias_correction
        zero_optimization.allgather_partitions zero_optimization.allgather_bucket_size zero_optimization.reduce_scatter
        zero_optimization.contiguous_gradients zero_optimization.round_robin_gradients zero_optimization.sub_group_size
        zero_optimization.*param_persistence_threshold zero_optimization.*max_reuse_distance
        zero_optimization.*_weights_on_model_save zero_optimization.ignore_unused_parameters
        zero_optimization.memory_efficient_linear zero_optimization.load_from_fp32_weights",
    refused: &[
        Uncounted("gradients in another type", Unless(&["bf16", "fp16"]), &[
            "data_types.grad_accum_dtype", "communication_data_type",
        ]),
        Uncounted("a second copy of the weights", InUse, &["zero_optimization.zero_hpz_partition_size"]),
    ],
};

/// If the file is not there, the caller's sharding stands in for it, with DeepSpeed's defaults.
pub(in crate::layout) fn named_at(keys: &Keys<'_>, key: &Key, given: &Run) -> Result<Stated<Engine>, ConfigError> {
    let name = keys.document.get(key).and_then(|node| node.scalar());
    let is_missing = name.is_some_and(|name| keys.file_named(name).is_none());
    let engine = match given.sharding.filter(|_| is_missing) {
        Some(sharding) => at_stage(sharding),
        None => keys.within(key, read).map_err(|error| if is_missing { error.or_give("sharding") } else { error })?,
    };
    Ok(Stated::at(key.clone(), engine))
}

/// With the defaults for all else.
pub(super) fn at_stage(sharding: Sharding) -> Engine {
    let is_third = sharding == Sharding::Zero3;
    Engine {
        is_deepspeed: true,
        sharding,
        syncs_each_batch: true,
        bucket_values: bucket_values(sharding, DEFAULT_BUCKET, is_third),
        gathered_parameters: if is_third { DEFAULT_GATHERED } else { 0 },
        ..Engine::default()
    }
}

pub(super) fn stage(keys: &Keys<'_>, name: &str) -> Found<Sharding> {
    keys.parsed(&[name], "0, 1, 2 or 3", |text| format!("zero{}", count(text)?).parse().ok())
}

fn read(keys: &Keys<'_>) -> Result<Engine, ConfigError> {
    account(&[&TABLE], keys, &keys.tables[0], Circumstances::default())?;
    let sharding = stage(keys, "zero_optimization.stage")?.map_or(Sharding::Ddp, |stage| stage.value);
    let defaults = at_stage(sharding);
    // `auto` is the square of the model's width, which the blocks that are counted as whole already cover.
    let size = |name: &str| Ok::<_, ConfigError>(number(keys, name)?.map(|size| size.value.unwrap_or(0)));
    let overlaps =
        keys.flag(&["zero_optimization.overlap_comm"])?.map_or(sharding == Sharding::Zero3, |flag| flag.value);
    let bucket = size("zero_optimization.reduce_bucket_size")?.unwrap_or(DEFAULT_BUCKET);
    let live = size("zero_optimization.*max_live_parameters")?.unwrap_or(DEFAULT_GATHERED);
    let prefetched = size("zero_optimization.*prefetch_bucket_size")?.unwrap_or(0);

    let device = keys.word(&["zero_optimization.offload_optimizer.device"])?;
    let is_whole =
        keys.fraction(&["zero_optimization.offload_optimizer.ratio"])?.is_none_or(|ratio| ratio.value == 1.0);
    let is_offloaded = device.is_some_and(|device| device.value != "none")
        || keys.in_use(&["zero_optimization.cpu_offload"]).is_some();

    let mut rules = Vec::new();
    let demands = [
        ("train_micro_batch_size_per_gpu", Demand::Exactly as fn(u64) -> Demand),
        ("train_batch_size", Demand::StepOf),
        ("gradient_accumulation_steps", Demand::Accumulation),
    ];
    for (name, demand) in demands {
        if let Some(Stated { value: Some(_), key: Some(key) }) = number(keys, name)? {
            rules.extend(keys.positive(&[name])?.map(|count| rule(keys, &key, demand(count.value))));
        }
    }
    Ok(Engine {
        offloads_optimizer: is_offloaded && is_whole && sharding != Sharding::Ddp,
        precision: precision(keys)?,
        optimizer: optimizer(keys)?,
        bucket_values: bucket_values(sharding, bucket, overlaps),
        gathered_parameters: if sharding == Sharding::Zero3 { live.max(prefetched) } else { 0 },
        rules,
        ..defaults
    })
}

/// To reduce one bucket while it fills the next, it has two.
fn bucket_values(sharding: Sharding, bucket: u64, overlaps: bool) -> u64 {
    if sharding == Sharding::Ddp { 0 } else { bucket.saturating_mul(1 + u64::from(overlaps)) }
}

/// `None` for `auto`, which the trainer fills in.
fn number(keys: &Keys<'_>, name: &str) -> Found<Option<u64>> {
    keys.parsed(&[name], "auto or a whole number", |text| {
        if text.eq_ignore_ascii_case("auto") { Some(None) } else { count(text).map(Some) }
    })
}

fn precision(keys: &Keys<'_>) -> Result<Option<Precision>, ConfigError> {
    for (name, precision) in [("bf16.enabled", Precision::Bf16), ("fp16.enabled", Precision::Fp16)] {
        let is_auto = keys.word(&[name])?.is_some_and(|word| word.value == "auto");
        if !is_auto && keys.if_on(&[name], ())?.is_some() {
            return Ok(Some(precision));
        }
    }
    Ok(None)
}

fn optimizer(keys: &Keys<'_>) -> Result<Option<Optimizer>, ConfigError> {
    let named = keys.one_of(&["optimizer.type"], &["Adam", "AdamW", "FusedAdam", "Lamb", "Lion", "Adagrad"])?;
    Ok(named.map(|_| Optimizer::AdamWFused))
}
