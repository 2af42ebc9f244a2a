//! Finds the largest batch that your model can run on your device, by running it.
//!
//! Pick a framework by cargo feature, hand [`isolate`] your model at the top of `main`, and run a [`Search`] on it.
//! Trials run in a child process under a memory [`Budget`], so running out of memory cannot take your program down.
//!
//! ```no_run
//! # #[cfg(feature = "candle")]
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! use batchfit::candle::{CandleBackend, Inputs, candle_nn};
//! use batchfit::{Budget, Search, StepSettings};
//!
//! let worker = batchfit::isolate("linear", || {
//!     CandleBackend::new(&StepSettings::new(), |weights| {
//!         let layer = candle_nn::linear(512, 512, weights)?;
//!         Ok(move |inputs: &Inputs| inputs[0].apply(&layer)?.sqr()?.mean_all())
//!     })
//! });
//! let mut worker = worker.with_budget(Budget::new().with_memory(512 << 20));
//! let report = Search::new().with_shapes("(-1, 512)".parse()?).run(&mut worker)?;
//! println!("use a batch of {:?}", report.recommended);
//! # Ok(())
//! # }
//! # #[cfg(not(feature = "candle"))]
//! # fn main() {}
//! ```
//!
//! | To search | Use |
//! | --- | --- |
//! | Your own model | [`isolate`], or [`isolate_in_test`] under `cargo test` |
//! | Your own loop, in any framework | The same, with [`step`] |
//! | A model that is chosen at run time | [`isolate_with`] |
//! | A model built from its config | [`Launcher`] and [`Workload`] |
//! | A PyTorch model | The same, with [`Backend::PyTorch`] and [`PyTorchSettings`] |
//! | Any program | [`Command`] |
//! | A program that speaks the worker protocol | [`Worker`] |
//! | Another framework | Implement [`TrialBackend`] |
//!
//! A [`Run`] describes the step for all of these.
//! To predict instead of measuring, run an [`Estimator`] on a [`Model`], or give it to a [`Tracer`] for any PyTorch model.
//! To write `auto` in a config, give it a
//! [`BatchSize`] and call a [`Resolver`]. A [`Cache`] makes a repeated search short.
//! To vary the batch with the length, give a [`Planner`] what [`Search::profile`] measured.
//! To keep a service inside its memory, give that to a [`Gate`].
//! To share a result, draw it as an [`HtmlReport`].

mod auto;
mod backends;
mod cache;
mod devices;
mod estimated_limit;
mod gate;
mod given;
mod launcher;
mod profile_file;
mod pytorch;
mod selftest;
mod trace;
mod tune;
mod workload;

pub use auto::{Edit, Resolution, ResolveError, ResolvedConfig, Resolver, TunedConfig, TunedKey};
pub use backends::Backend;
pub use batchfit_backend::{
    Accumulation, BackendError, Deadlines, Description, ErrorKind, Failure, Interrupt, Loaded, Measurement, Outcome,
    Peak, PhaseTime, Pool, Purpose, Step, StepSettings, Trial, TrialBackend, conformance, requested_run, serve, step,
};
#[cfg(feature = "burn")]
pub use batchfit_backend_burn as burn;
#[cfg(feature = "candle")]
pub use batchfit_backend_candle as candle;
#[cfg(feature = "tch")]
pub use batchfit_backend_tch as tch;
pub use batchfit_config::{AccountedKey, BatchSize, ConfigError, Effect, Layout, Setting, Source, Strategy, Trainer};
pub use batchfit_estimate::{
    Allow, Breakdown, Card, CardFit, Change, CurvePoint, Estimate, EstimateError, Estimator, Keep, Method, ModuleBytes,
    Phase, Remedy, Timing, TunedOption, Tuning, Verdict,
};
pub use batchfit_lengths::{LengthsError, LengthsFile, LengthsFormat, LengthsReader};
pub use batchfit_memory::CountingAllocator;
pub use batchfit_model::{Model, ModelConfig, ModelError, RoughModel};
pub use batchfit_plan::{
    Batch, Batches, Epoch, Fallback, Fit, FixedBatch, HistogramBar, Lengths, Limit, LongExample, Part, Plan, PlanError,
    PlanSummary, Planner, Profile, ProfilePoint, ProfileTrial, TooLong,
};
pub use batchfit_report::{HtmlReport, HtmlReportError};
#[doc(hidden)]
pub use batchfit_run::split_targets;
pub use batchfit_run::{
    Attention, Device, KvDtype, Mode, Optimizer, ParseSettingError, Precision, Run, Sharding, Task,
};
pub use batchfit_runner::{Budget, Command, Worker, isolate, isolate_in_test, isolate_with, isolate_with_in_test};
pub use batchfit_search::{
    Event, LimitedBy, Objective, Policy, Report, Search, SearchError, Stopped, Throughput, TooMuch, TrialRecord,
};
pub use batchfit_spec::{DType, Dim, Fill, Input, Shape, ShapeSpec, ShapeSpecBuilder, Signature, SpecError};
pub use cache::{Cache, CacheEntry};
pub use devices::{DeviceInfo, devices, estimator_for};
pub use estimated_limit::estimated_limit;
pub use gate::{Gate, GateBatch, GateError, Permit};
#[doc(hidden)]
pub use given::Given;
pub use launcher::Launcher;
pub use profile_file::{ProfileFile, ProfileFileError};
pub use pytorch::PyTorchSettings;
pub use selftest::{Check, CheckOutcome, SelfTest, SelfTestReport};
pub use trace::{TraceError, Tracer};
pub use tune::Tuner;
#[doc(hidden)]
pub use tune::is_at_hand;
pub use workload::Workload;
