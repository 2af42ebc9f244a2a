//! What an estimate says. The JSON form is `batchfit estimate --json`.

use batchfit_backend::{Accumulation, Mode, Precision, Run};
use serde::Serialize;

/// The predicted memory of a run, for one GPU. Nothing in it was measured.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Estimate {
    pub(crate) schema: u32,
    /// The model's name.
    pub model: String,
    /// transformers' name for its family.
    pub family: String,
    /// What was assumed, if the model is only approximately known.
    pub approximation: Option<String>,
    /// How the allocations were found.
    pub method: Method,
    /// The framework and version that the figures model.
    pub framework: String,
    /// The run that was estimated, with its defaults filled in.
    pub run: Run,
    /// The mode.
    pub mode: Mode,
    /// The precision, as given or as taken from the checkpoint.
    pub precision: Precision,
    /// The batch that the figures are for.
    pub batch: u64,
    /// The length that they are for, unless the model reads images.
    pub seq_len: Option<u64>,
    /// The number of GPUs.
    pub gpus: u64,
    /// The whole model's parameters, without adapters.
    pub parameters: u64,
    /// Those that are trained, adapters included.
    pub trainable_parameters: u64,
    /// The size of their gradients, of which few may exist yet at the peak.
    pub gradient_bytes: u64,
    /// The cache of `batch` whole sequences; 0 in training.
    pub kv_cache_bytes: u64,
    /// The most that live tensors hold at once.
    pub peak_bytes: u64,
    /// When they do.
    pub peak_phase: Phase,
    /// What PyTorch's allocator would reserve on a roomy card, as `max_memory_reserved` tells it.
    pub reserved_bytes: u64,
    /// The smallest device on which the run completes, with the context and no headroom.
    pub required_bytes: u64,
    /// What that device holds beside the tensors: the context, NCCL, and what the allocator wastes.
    pub overhead_bytes: u64,
    /// What is held at the peak. It adds up to `peak_bytes` and `overhead_bytes`.
    pub breakdown: Breakdown,
    /// In a trace, which modules hold the peak, the largest first. They add up to `peak_bytes`.
    pub modules: Vec<ModuleBytes>,
    /// What each further sample adds, once the batch is what sets the peak.
    pub bytes_per_sample: u64,
    /// `batch` × `seq_len`.
    pub tokens_per_batch: Option<u64>,
    /// The time of a step: in training of one update with all its micro-batches, and in generation of all tokens. It is
    /// absent in serving, and without a device.
    pub step_seconds: Option<f64>,
    /// How far that time can be trusted.
    pub timing: Option<Timing>,
    /// The part of it that is spent once, however many micro-batches there are.
    #[serde(skip)]
    pub(crate) update_seconds: f64,
    /// Whether a sample's result depends on the others in its batch, as under batch norm.
    #[serde(skip)]
    pub(crate) couples_batch: bool,
    /// The device's name, if it has one.
    pub device: Option<String>,
    /// The device's memory. Without a device, this and the fields after it are absent.
    pub capacity_bytes: Option<u64>,
    /// The share of it that is left free.
    pub headroom: Option<f64>,
    /// The share of it that the run takes.
    pub utilization: Option<f64>,
    /// What is left for samples after the headroom, the overhead and everything that does not grow with the batch.
    pub batching_bytes: Option<u64>,
    /// Whether `batch` completes on the device, and with how much to spare.
    pub verdict: Option<Verdict>,
    /// Whether the verdict is that it fits.
    pub fits: Option<bool>,
    /// The largest batch that does; 0 if none. In serving, how many whole sequences the pool holds.
    pub max_batch: Option<u64>,
    /// The powers of two up to `max_batch`.
    pub powers_of_two: Vec<u64>,
    /// The longest input at which `batch` fits, up to the model's limit; 0 if none.
    pub max_seq_len: Option<u64>,
    /// The largest batch at each of a range of lengths, or one within about 5% of it that fits.
    pub curve: Vec<CurvePoint>,
    /// In serving, the tokens that the pool holds.
    pub kv_tokens: Option<u64>,
    /// How the effective batch is made, if it was asked for.
    pub accumulation: Option<Accumulation>,
    /// The scaled learning rate, if it was asked for.
    pub learning_rate: Option<f64>,
    /// If the run does not fit: changes that would make it, the cheapest first.
    pub changes: Vec<Change>,
    /// What to know before relying on the figures.
    pub warnings: Vec<String>,
}

/// What a step's time rests on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Timing {
    /// The card's published speeds, on a card for which such times were compared with published runs.
    Compared,
    /// The published speeds of any other card.
    Extrapolated,
    /// The device is not a known card, so a usual one stands in. Only ratios of such times mean something.
    Nominal,
}

impl std::fmt::Display for Timing {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.pad(match self {
            Self::Compared => "estimated",
            Self::Extrapolated => "extrapolated from other cards",
            Self::Nominal => "nominal, since the device's speed is not known",
        })
    }
}

/// Where an estimate's allocations come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Method {
    /// batchfit's own description of the model's family.
    #[default]
    Graph,
    /// The model's own code, run on tensors that take no memory.
    Trace,
}

/// What one module holds at the peak, without the modules inside it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct ModuleBytes {
    /// Its path. Repeated layers are added up under one, with `*` for their numbers.
    pub name: String,
    /// Its weights, their gradients and state, and the tensors that it made.
    pub bytes: u64,
    /// The same by purpose.
    pub breakdown: Breakdown,
}

/// How a run fares on a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// It completes, and leaves the headroom.
    Fits,
    /// It completes, with less to spare.
    Tight,
    /// It runs out of memory.
    No,
}

/// A part of a step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Phase {
    /// The forward pass and the loss.
    #[default]
    Forward,
    /// The backward pass.
    Backward,
    /// The optimizer's step.
    Optimizer,
}

/// Bytes held at the peak, by purpose.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Breakdown {
    /// The weights, adapters, and their copies in other types.
    pub weights: u64,
    /// The gradients that exist by then, which early in backward is few.
    pub gradients: u64,
    /// The optimizer's state and temporaries.
    pub optimizer: u64,
    /// Inputs, activations and their gradients.
    pub activations: u64,
    /// The logits, and their copies and gradients in the loss.
    pub logits: u64,
    /// The KV cache; in serving, the whole pool.
    pub kv_cache: u64,
    /// The CUDA context and fragmentation.
    pub overhead: u64,
}

impl Breakdown {
    /// All but the overhead.
    pub(crate) fn of_tensors(&self) -> u64 {
        let Self { weights, gradients, optimizer, activations, logits, kv_cache, overhead: _ } = *self;
        [weights, gradients, optimizer, activations, logits, kv_cache].into_iter().fold(0, u64::saturating_add)
    }
}

/// The largest batch at one length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct CurvePoint {
    /// The length.
    pub seq_len: u64,
    /// The largest batch; 0 if none.
    pub max_batch: u64,
}

/// A change after which the run fits.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Change {
    /// What it is, in words.
    pub description: String,
    /// The flags of `batchfit estimate` that make it.
    pub flags: Vec<String>,
    /// The largest batch afterwards.
    pub max_batch: u64,
}
