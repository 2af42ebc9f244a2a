//! Predicts the memory of a step from a model's architecture, without a GPU.
//!
//! This crate is internal to batchfit. Only what `batchfit` exports is stable.
//!
//! ```
//! use batchfit_backend::Precision;
//! use batchfit_estimate::Estimator;
//! use batchfit_model::Model;
//!
//! let estimator = Estimator::new().with_precision(Precision::Bf16).with_seq_len(1024).with_gpu("l4".parse()?);
//! let estimate = estimator.run(&Model::load("gpt2")?)?;
//! assert!(estimate.max_batch > Some(4));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod allocator;
mod answer;
mod beside;
mod boundary;
mod capacity;
mod cards;
mod changes;
mod checks;
mod compare;
mod footprint;
mod graph;
mod kv_cache;
mod lengths;
mod lora_targets;
mod optimizer;
mod report;
mod room;
mod serve;
mod settings;
mod setup;
mod size;
mod speeds;
mod step;
mod storage;
mod timing;
mod torch;
mod trace;
mod training;
#[doc(hidden)]
pub mod tune;
mod warnings;
mod weights;

#[doc(hidden)]
pub use beside::Beside;
pub use cards::Card;
pub use compare::CardFit;
pub use report::{Breakdown, Change, CurvePoint, Estimate, Method, ModuleBytes, Phase, Timing, Verdict};
#[doc(hidden)]
pub use room::{DEFAULT_HEADROOM, NCCL_BYTES};
pub use settings::Estimator;
#[doc(hidden)]
pub use trace::{Recorder, Recording, TracePlan};
pub use tune::{Allow, Keep, Remedy, TunedOption, Tuning};

/// Settings that make no sense, by themselves or for the model. The message names the cause and the next step.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct EstimateError {
    setting: &'static str,
    message: String,
    suits_a_trace: bool,
}

impl EstimateError {
    fn new(setting: &'static str, message: impl std::fmt::Display) -> Self {
        Self { setting, message: message.to_string(), suits_a_trace: false }
    }

    fn for_a_trace(setting: &'static str, message: impl std::fmt::Display) -> Self {
        Self { suits_a_trace: true, ..Self::new(setting, message) }
    }

    /// The setting to change, as `batchfit estimate` names its flag, such as `seq-len`.
    pub fn setting(&self) -> &str {
        self.setting
    }

    /// Whether it is only the model or a setting that is not followed here, so that a trace could answer.
    pub fn suits_a_trace(&self) -> bool {
        self.suits_a_trace
    }
}
