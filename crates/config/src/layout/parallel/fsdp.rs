//! FSDP's settings, in the spellings of transformers, accelerate and Axolotl.

use batchfit_run::Sharding;

use super::Engine;
use crate::ConfigError;
use crate::layout::accounting::{Circumstances, Table, account};
use crate::layout::keys::{Found, Keys, Stated};
use crate::layout::uncounted::Uncounted;
use crate::layout::uncounted::When::{InUse, Mentions, Unless};

/// Each name may have `fsdp_` before it.
#[rustfmt::skip]
const TABLE: Table = Table {
    counted: "*sharding_strategy *reshard_after_forward *activation_checkpointing *offload_params *cpu_offload *auto_wrap_policy",
    saves: "",
    no_memory: "
        version fsdp_version *transformer_layer_cls_to_wrap *min_num_params *state_dict_type *cpu_ram_efficient_loading
        *sync_module_states *use_orig_params *backward_prefetch *forward_prefetch *limit_all_gathers *cpu_offload_pin_memory
        xla_fsdp_*",
    refused: &[
        Uncounted("gathering the whole model at once", Mentions(&["no"]), &["*auto_wrap_policy"]),
        Uncounted("computing in fp32", Unless(&["bf16", "fp16", "bfloat16", "float16"]), &["*mixed_precision_policy"]),
        Uncounted("a TPU", InUse, &["xla"]),
    ],
};
const STRATEGIES: [&str; 5] = ["full_shard", "shard_grad_op", "hybrid_shard", "hybrid_shard_zero2", "no_shard"];
const SYNC_EACH_BATCH: &str = "accelerator_config.gradient_accumulation_kwargs.sync_each_batch";

/// Who reads the settings.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::layout) enum Dialect {
    /// transformers ignores `fsdp_config` without `fsdp`, and offloads by `cpu_offload` alone.
    Transformers,
    /// accelerate and Axolotl need no switch, and offload by `offload_params`.
    Accelerate,
}

/// `fsdp` is a switch or a list of words, and `fsdp_config` a table or a file.
pub(super) fn of_trainer(keys: &Keys<'_>, dialect: Dialect) -> Found<Engine> {
    let switches: &[&str] = if dialect == Dialect::Transformers { &["fsdp"] } else { &["fsdp", "fsdp_config"] };
    let Some(key) = keys.in_use(switches) else { return Ok(None) };
    let mut engine = match keys.in_use(&["fsdp_config"]) {
        Some(config) => keys.within(&config, |config| read(config, dialect))?,
        None => Engine { sharding: Sharding::Zero3, ..Engine::default() },
    };
    let listed = keys.list(&["fsdp"])?.map(|words| words.value).unwrap_or_default();
    for word in listed.iter().flat_map(|text| text.split_whitespace()).map(str::to_ascii_lowercase) {
        engine.offloads_optimizer |= word == "offload";
        if STRATEGIES.contains(&word.as_str()) {
            engine.sharding = holding_more(engine.sharding, sharding_of(&word));
        }
    }
    engine.syncs_each_batch = keys.if_on(&[SYNC_EACH_BATCH], ())?.is_some();
    Ok(Some(Stated::at(key, engine)))
}

pub(super) fn read(keys: &Keys<'_>, dialect: Dialect) -> Result<Engine, ConfigError> {
    account(&[&TABLE], keys, &keys.tables[0], Circumstances::default())?;
    let expected = "true, false or a strategy such as FULL_SHARD";
    // accelerate's older files number the strategies.
    let parse = |text: &str| match text.to_ascii_lowercase().as_str() {
        "true" | "1" => Some(Sharding::Zero3),
        "false" | "2" => Some(Sharding::Zero2),
        "3" | "4" | "5" => Some(Sharding::Ddp),
        word => STRATEGIES.contains(&word).then(|| sharding_of(word)),
    };
    let offload = if dialect == Dialect::Transformers { "*cpu_offload" } else { "*offload_params" };
    let stated = keys.each(&["*sharding_strategy", "*reshard_after_forward"], expected, parse)?;
    Ok(Engine {
        sharding: stated.into_iter().map(|stated| stated.value).fold(Sharding::Zero3, holding_more),
        offloads_optimizer: keys.if_on(&[offload], ())?.is_some(),
        checkpoints: keys.if_on(&["*activation_checkpointing"], ())?.is_some(),
        ..Engine::default()
    })
}

/// A hybrid strategy shards within a machine, whose size is not known, so it counts as none.
fn sharding_of(strategy: &str) -> Sharding {
    match strategy {
        "full_shard" => Sharding::Zero3,
        "shard_grad_op" => Sharding::Zero2,
        _ => Sharding::Ddp,
    }
}

fn holding_more(one: Sharding, other: Sharding) -> Sharding {
    if one == Sharding::Zero3 || other == Sharding::Ddp { other } else { one }
}
