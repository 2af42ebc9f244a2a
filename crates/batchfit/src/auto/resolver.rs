//! The settings with which `auto` is resolved.

use std::ffi::OsString;
use std::path::PathBuf;

use batchfit_config::{Strategy, Trainer};
use batchfit_estimate::Card;
use batchfit_model::RoughModel;
use batchfit_run::{Attention, Device, Mode, Optimizer, Precision, Run, Sharding, Task, run_setters};
use batchfit_runner::{Command, Worker};
use batchfit_search::Search;
use batchfit_spec::ShapeSpec;

use super::figures::Named;
use crate::{Backend, Cache, Launcher};

/// Turns a [`BatchSize`](crate::BatchSize) of `auto` into a number, in a config struct or in a file.
///
/// ```
/// use batchfit::{BatchSize, Resolver, Strategy};
///
/// #[derive(serde::Deserialize)]
/// struct Training {
///     batch_size: BatchSize,
///     #[serde(default)]
///     strategy: Strategy,
/// }
///
/// let training: Training = serde_json::from_str(r#"{"batch_size": "auto", "strategy": "static"}"#)?;
/// let resolver = Resolver::new().with_model("gpt2").with_seq_len(512).with_memory(16 << 30);
/// let resolution = resolver.with_strategy(training.strategy).resolve(training.batch_size)?;
/// assert!(resolution.batch_size > Some(4));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// Whatever is set here overrides a file.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Resolver {
    pub(super) run: Run,
    pub(super) model: Option<String>,
    pub(super) rough: Option<RoughModel>,
    pub(super) strategy: Option<Strategy>,
    pub(super) device: Device,
    pub(super) card: Option<Card>,
    pub(super) memory: Option<u64>,
    pub(super) reserve: Option<u64>,
    pub(super) host_memory: Option<u64>,
    pub(super) overhead: Option<u64>,
    pub(super) approximate: bool,
    pub(super) min: Option<u64>,
    pub(super) max: Option<u64>,
    pub(super) multiple_of: Option<u64>,
    pub(super) headroom: Option<f64>,
    pub(super) effective_batch: Option<u64>,
    pub(super) probe: Probe,
    pub(super) key: Option<String>,
    pub(super) accumulation_key: Option<String>,
    pub(super) trainer: Option<Trainer>,
    pub(super) harmless: Vec<String>,
    /// While one file is estimated in many variants: its model, and that no estimate needs its curve.
    pub(super) loaded: Option<Named>,
    pub(super) is_brief: bool,
}

/// What only a probe needs.
#[derive(Clone, Debug, Default)]
pub(super) struct Probe {
    pub backend: Option<Backend>,
    pub launcher: Option<Launcher>,
    pub program: Option<Program>,
    pub search: Search,
    pub shapes: Option<ShapeSpec>,
    pub cache: Cache,
    pub python: Option<OsString>,
    pub trust_remote_code: bool,
    pub empty: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
    pub unguarded: bool,
    pub from_python: Option<serde_json::Value>,
}

#[derive(Clone, Debug)]
pub(super) enum Program {
    Worker(Box<Worker>),
    Command(Box<Command>),
}

/// Declares setters that each store their argument in one field.
macro_rules! setters {
    ($($(#[$doc:meta])* $name:ident($argument:ident: $type:ty) $($field:ident).+ = $value:expr;)+) => {
        $(
            $(#[$doc])*
            pub fn $name(mut self, $argument: $type) -> Self {
                self.$($field).+ = $value;
                self
            }
        )+
    };
}

impl Resolver {
    /// Training on the best device, with the strategy [`Auto`](Strategy::Auto) and the default [`Cache`].
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a folder that a probe of a named model sees as empty.
    pub fn with_empty(mut self, folder: impl Into<PathBuf>) -> Self {
        self.probe.empty.push(folder.into());
        self
    }

    /// Adds a folder in which a probe of a named model really writes.
    pub fn with_writable(mut self, folder: impl Into<PathBuf>) -> Self {
        self.probe.writable.push(folder.into());
        self
    }

    run_setters! {
        with_mode(Mode), with_seq_len(u64), with_target_len(u64), with_image_size(u64), with_precision(Precision),
        with_attention(Attention), with_task(Task), with_optimizer(Optimizer), with_checkpointing(bool),
        with_lora_rank(u64), with_accumulation(u64), with_gpus(u64), with_sharding(Sharding), with_new_tokens(u64),
    }

    setters! {
        /// Sets how `auto` becomes a number.
        with_strategy(strategy: Strategy) strategy = Some(strategy);
        /// The model: whatever [`Model::load`](crate::Model::load) takes, or for a probe
        /// [`Workload::load`](crate::Workload::load).
        with_model(source: impl Into<String>) model = Some(source.into());
        /// A model of which only the size is known. It can only be estimated.
        with_rough_model(rough: RoughModel) rough = Some(rough);

        /// The device of this machine to answer for: by default its accelerator, or else the CPU. A file is resolved for
        /// the CPU only if this says so, because it may be meant for another machine.
        with_device(device: Device) device = device;
        /// Answers for this card instead, which can only be estimated.
        with_gpu(card: Card) card = Some(card);
        /// Answers for a device of this size. It is a probe's budget.
        with_memory(bytes: u64) memory = Some(bytes);
        /// Keeps this much of the device free.
        with_reserve(bytes: u64) reserve = Some(bytes);
        /// The most that a probe may use of the host, wherever it runs.
        with_host_memory(bytes: u64) host_memory = Some(bytes);
        /// Replaces an estimate's allowance for the CUDA context and fragmentation.
        with_overhead(bytes: u64) overhead = Some(bytes);
        /// Whether to estimate a model that is not known exactly. Its size may be too large, so by default it is refused.
        with_approximate(approximate: bool) approximate = approximate;

        /// The smallest size that will do: 1 by default.
        with_min(min: u64) min = Some(min);
        /// The largest size to give.
        with_max(max: u64) max = Some(max);
        /// Gives only a multiple of this.
        with_multiple_of(multiple_of: u64) multiple_of = Some(multiple_of);
        /// The share to leave free, of the device in an estimate and of the largest size in a probe: 0.1 by default.
        with_headroom(headroom: f64) headroom = Some(headroom);
        /// Gives a size and an accumulation that, on all GPUs, make exactly this batch.
        with_effective_batch(effective_batch: u64) effective_batch = Some(effective_batch);

        /// The framework of a probe: by default that of the file's tool, or else [`Workload`](crate::Workload)'s.
        with_backend(backend: Backend) probe.backend = Some(backend);
        /// Starts the probes of a named model in a Rust framework. PyTorch needs none.
        with_launcher(launcher: Launcher) probe.launcher = Some(launcher);
        /// Probes this worker, such as the one from [`isolate`](crate::isolate), instead of a named model. Any memory,
        /// reserve or device that is set here replaces its budget.
        with_worker(worker: Worker) probe.program = Some(Program::Worker(Box::new(worker)));
        /// Like [`with_worker`](Self::with_worker), for a command.
        with_command(command: Command) probe.program = Some(Program::Command(Box::new(command)));
        /// The inputs of a probe, where the model does not tell them.
        with_shapes(shapes: ShapeSpec) probe.shapes = Some(shapes);
        /// How a probe searches: its tolerance, time limits and interrupt. It always confirms its size, and this
        /// resolver's settings override the search's.
        with_search(search: Search) probe.search = search;
        /// Where probes are remembered.
        with_cache(cache: Cache) probe.cache = cache;
        /// The interpreter of a probe in PyTorch.
        with_python(python: impl Into<OsString>) probe.python = Some(python.into());
        /// Whether a probe may run the code that a model's repository brings. Never by default, whatever a file says.
        with_trust_remote_code(trust_remote_code: bool) probe.trust_remote_code = trust_remote_code;
        /// Whether a probe of a named model runs in the real working folder. A worker or a command has its own setting.
        with_unguarded(unguarded: bool) probe.unguarded = unguarded;
        /// For the Python package: the model to probe, as [`Workload::from_python`](crate::Workload::from_python) takes it.
        #[doc(hidden)]
        with_python_model(parts: serde_json::Value) probe.from_python = Some(parts);

        /// The path to a file's batch size, such as `trainer.batch_size`, where its layout is not known.
        with_key(path: impl Into<String>) key = Some(path.into());
        /// The path to a file's accumulation, likewise.
        with_accumulation_key(path: impl Into<String>) accumulation_key = Some(path.into());
        /// The trainer that will read a file of TRL or LLaMA-Factory v1. By default its keys tell.
        with_trainer(trainer: Trainer) trainer = Some(trainer);
        /// Keys of a file that take no memory, although they are not known or would be refused.
        with_harmless(keys: impl IntoIterator<Item: Into<String>>) harmless = keys.into_iter().map(Into::into).collect();
    }
}
