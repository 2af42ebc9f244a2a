//! How a run is spread over GPUs: DeepSpeed, FSDP, and the launcher's own settings.

pub(super) mod accelerate;
pub(super) mod deepspeed;
pub(super) mod fsdp;

use batchfit_run::{Optimizer, Precision, Run, Sharding};

pub(super) use self::fsdp::Dialect;
use super::keys::{Keys, Stated};
use crate::{ConfigError, Key, Rule};

/// What shards a run.
#[derive(Clone, Debug, Default)]
pub(super) struct Engine {
    pub is_deepspeed: bool,
    pub sharding: Sharding,
    pub offloads_optimizer: bool,
    pub checkpoints: bool,
    /// Whether the gradients are reduced after every micro-batch, and not only after the last.
    pub syncs_each_batch: bool,
    /// What DeepSpeed casts the model to, where its file does not leave that to the trainer.
    pub precision: Option<Precision>,
    /// The one that DeepSpeed makes in place of the trainer's.
    pub optimizer: Option<Optimizer>,
    pub bucket_values: u64,
    pub gathered_parameters: u64,
    pub rules: Vec<Rule>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Parallel {
    pub engine: Option<Stated<Engine>>,
    /// All the GPUs of the run.
    pub gpus: Option<Stated<u64>>,
    /// Groups of GPUs that each hold the whole state.
    pub replicas: Option<u64>,
    /// GPUs that split each layer, and so get the same samples.
    pub tensor: Option<u64>,
    /// GPUs that split each sequence.
    pub context: Option<u64>,
}

/// The GPUs that count for memory, and for the effective batch.
pub(super) struct Spread {
    pub gpus: Option<Stated<u64>>,
    pub sharding: Option<Stated<Sharding>>,
    pub data_parallel: Option<u64>,
}

impl Parallel {
    /// The sizes of accelerate's `ParallelismConfig`, under these names: replicas, shards, tensor and context.
    pub(super) fn of_sizes(keys: &Keys<'_>, names: [&[&str]; 4]) -> Result<Self, ConfigError> {
        let [replicas, shards, tensor, context] = names.map(|names| keys.positive(names));
        let (replicas, shards, tensor, context) = (replicas?, shards?, tensor?, context?);
        let value = |size: &Option<Stated<u64>>| size.as_ref().map(|size| size.value);
        let product =
            [&replicas, &shards, &tensor, &context].into_iter().filter_map(value).fold(1, u64::saturating_mul);
        // Without these two, the data is split among however many GPUs there are.
        let gpus = shards.or(replicas.clone()).map(|size| size.means(product));
        Ok(Self { engine: None, gpus, replicas: value(&replicas), tensor: value(&tensor), context: value(&context) })
    }

    pub(super) fn or(self, other: Self) -> Self {
        Self {
            engine: self.engine.or(other.engine),
            gpus: self.gpus.or(other.gpus),
            replicas: self.replicas.or(other.replicas),
            tensor: self.tensor.or(other.tensor),
            context: self.context.or(other.context),
        }
    }

    /// A single process is not wrapped in FSDP, which then saves nothing.
    pub(super) fn on_gpus(mut self, given: Option<u64>) -> Self {
        let is_alone = given.or(self.gpus.as_ref().map(|gpus| gpus.value)) == Some(1);
        if let Some(engine) = self.engine.as_mut().filter(|engine| is_alone && !engine.value.is_deepspeed) {
            (engine.value.offloads_optimizer, engine.value.checkpoints) = (false, false);
        }
        self
    }

    /// What tensor and context parallelism save is left out. Where the number of GPUs is open, the fewest hold the most.
    pub(super) fn spread(&self, given: &Run) -> Spread {
        let (tensor, context) = (self.tensor.unwrap_or(1), self.context.unwrap_or(1));
        let known = given.gpus.map(Stated::assumed).or(self.gpus.clone());
        let data_parallel = known.as_ref().map(|gpus| (gpus.value / (tensor * context)).max(1));
        let is_fsdp = self.engine.as_ref().is_some_and(|engine| !engine.value.is_deepspeed);
        let fewest = (tensor * context).max(if is_fsdp { 2 } else { 1 });
        let all = known.or((fewest > 1).then(|| Stated::assumed(fewest)));

        let shards = all.as_ref().map_or(1, |all| all.value / (tensor * self.replicas.unwrap_or(1)));
        let engine = self.engine.as_ref().filter(|engine| shards > 1 && engine.value.sharding != Sharding::Ddp);
        match engine.filter(|_| given.sharding.is_none()) {
            Some(engine) => Spread {
                gpus: all.map(|all| all.means(shards)),
                sharding: Some(engine.clone().means(engine.value.sharding)),
                data_parallel,
            },
            None => Spread { gpus: all, sharding: None, data_parallel },
        }
    }

    /// DeepSpeed casts the model to 16 bits. Under FSDP, accelerate raises the weights that are trained to fp32.
    pub(super) fn precision(&self, stated: Option<Stated<Precision>>, has_adapters: bool) -> Option<Stated<Precision>> {
        let Some(engine) = self.engine.clone() else { return stated };
        let precision = match (stated.as_ref().map(|stated| stated.value), engine.value.is_deepspeed) {
            (Some(Precision::Int4 | Precision::Int8), _) => None,
            (_, true) if engine.value.precision.is_some() => engine.value.precision,
            (Some(Precision::AmpBf16), true) => Some(Precision::Bf16),
            (Some(Precision::AmpFp16), true) => Some(Precision::Fp16),
            (None | Some(Precision::Bf16), false) if !has_adapters => Some(Precision::AmpBf16),
            (Some(Precision::Fp16), false) if !has_adapters => Some(Precision::AmpFp16),
            _ => None,
        };
        precision.map(|precision| engine.means(precision)).or(stated)
    }
}

/// The `deepspeed`, `fsdp` and `fsdp_config` of `TrainingArguments`.
pub(super) fn of_trainer(keys: &Keys<'_>, dialect: Dialect, given: &Run) -> Result<Parallel, ConfigError> {
    let engine = match keys.in_use(&["deepspeed"]) {
        Some(key) => Some(deepspeed::named_at(keys, &key, given)?),
        None => fsdp::of_trainer(keys, dialect)?,
    };
    Ok(Parallel { engine, ..Parallel::default() })
}

pub(super) fn rule(keys: &Keys<'_>, key: &Key, demand: crate::Demand) -> Rule {
    Rule { key: keys.whole_path(key).to_string(), demand }
}
