//! The launcher's settings in a config of TRL's command, and the file of accelerate that they may name.

use batchfit_run::{Run, Sharding};

use super::fsdp::Dialect;
use super::{Engine, Parallel, deepspeed, fsdp};
use crate::ConfigError;
use crate::layout::accounting::{Circumstances, Table, account};
use crate::layout::keys::{Found, Keys, Stated};
use crate::layout::uncounted::Uncounted;
use crate::layout::uncounted::When::{InUse, Mentions, Unless};

/// TRL's own files, which a config names without a path, all launch so many processes.
const TRL_PROCESSES: u64 = 8;

#[rustfmt::skip]
const TABLE: Table = Table {
    counted: "
        distributed_type num_processes fsdp_config deepspeed_config.zero_stage deepspeed_config.deepspeed_config_file
        deepspeed_config.offload_optimizer_device parallelism_config.*_size",
    saves: "deepspeed_config.offload_param_device",
    no_memory: "
        compute_environment debug downcast_bf16 enable_cpu_affinity gpu_ids machine_rank main_process_ip main_process_port
        main_training_function num_machines rdzv_backend same_network tpu_* use_cpu command_file commands ipex_config
        dynamo_config.dynamo_backend parallelism_config.*_comm_strategy
        deepspeed_config.deepspeed_multinode_launcher deepspeed_config.deepspeed_hostfile deepspeed_config.*_filter
        deepspeed_config.zero3_init_flag deepspeed_config.zero3_save_16bit_model deepspeed_config.gradient_clipping
        deepspeed_config.gradient_accumulation_steps deepspeed_config.*_nvme_path deepspeed_config.deepspeed_moe_layer_cls_names",
    refused: &[
        Uncounted("another engine", Unless(&["NO", "MULTI_GPU", "DEEPSPEED", "FSDP"]), &["distributed_type"]),
        Uncounted("another engine", InUse, &["megatron_lm_config", "fp8_config"]),
        Uncounted("fp8", Mentions(&["fp8"]), &["mixed_precision"]),
    ],
};

pub(in crate::layout) fn of_launcher(keys: &Keys<'_>, given: &Run) -> Result<Parallel, ConfigError> {
    let machines = keys.positive(&["nnodes"])?.map_or(1, |machines| machines.value);
    let on_each = keys.positive(&["nproc_per_node"])?.map(|count| Stated { value: count.value * machines, ..count });
    let own = Parallel { gpus: keys.positive(&["num_processes"])?.or(on_each), ..Parallel::default() };
    let Some(key) = keys.in_use(&["accelerate_config", "config_file"]) else { return Ok(own) };

    let name = keys.document.get(&key).and_then(|node| node.scalar()).filter(|name| keys.file_named(name).is_none());
    let (engine, gpus) = match name {
        Some("single_gpu") => (None, 1),
        Some("multi_gpu") => (None, TRL_PROCESSES),
        Some("fsdp1" | "fsdp2") => (Some(Engine { sharding: Sharding::Zero3, ..Engine::default() }), TRL_PROCESSES),
        Some(stage @ ("zero1" | "zero2" | "zero3")) => (stage.parse().ok().map(deepspeed::at_stage), TRL_PROCESSES),
        _ => {
            let named = keys.within(&key, |file| read(file, given))?;
            let engine = named.engine.map(|engine| Stated::at(key.clone(), engine.value));
            return Ok(own.or(Parallel { engine, gpus: named.gpus.map(|gpus| Stated::at(key, gpus.value)), ..named }));
        }
    };
    let engine = engine.map(|engine| Stated::at(key.clone(), engine));
    Ok(own.or(Parallel { engine, gpus: Some(Stated::at(key, gpus)), ..Parallel::default() }))
}

/// accelerate's `ParallelismConfig`, whose names have a prefix in its own files.
pub(in crate::layout) fn sizes(keys: &Keys<'_>) -> Result<Parallel, ConfigError> {
    let context = ["parallelism_config.*cp_size", "parallelism_config.*sp_size"];
    let (replicas, shards) = (["parallelism_config.*dp_replicate_size"], ["parallelism_config.*dp_shard_size"]);
    Parallel::of_sizes(keys, [&replicas, &shards, &["parallelism_config.*tp_size"], &context])
}

fn read(keys: &Keys<'_>, given: &Run) -> Result<Parallel, ConfigError> {
    account(&[&TABLE], keys, &keys.tables[0], Circumstances::default())?;
    let engine = match keys.word(&["distributed_type"])?.as_ref().map(|kind| kind.value.as_str()) {
        Some("deepspeed") => of_deepspeed(keys, given)?,
        Some("fsdp") => Some(Stated::assumed(
            keys.within(&keys.tables[0].child("fsdp_config"), |config| fsdp::read(config, Dialect::Accelerate))?,
        )),
        _ => None,
    };
    Ok(Parallel { engine, gpus: keys.positive(&["num_processes"])?, ..Parallel::default() }.or(sizes(keys)?))
}

fn of_deepspeed(keys: &Keys<'_>, given: &Run) -> Found<Engine> {
    if let Some(key) = keys.in_use(&["deepspeed_config.deepspeed_config_file"]) {
        return deepspeed::named_at(keys, &key, given).map(Some);
    }
    let sharding = deepspeed::stage(keys, "deepspeed_config.zero_stage")?.map_or(Sharding::Zero2, |stage| stage.value);
    let is_offloaded = keys.in_use(&["deepspeed_config.offload_optimizer_device"]).is_some();
    let offloads_optimizer = is_offloaded && sharding != Sharding::Ddp;
    Ok(Some(Stated::assumed(Engine { offloads_optimizer, ..deepspeed::at_stage(sharding) })))
}
