//! The worker protocol's messages, shared by [`serve`](crate::serve) and the runner.
//!
//! The lines on the wire are stable; these types are not part of the API.

use serde::{Deserialize, Serialize, Serializer};

use crate::{Allocations, BackendError, Description, ErrorKind, Failure, Measurement, Outcome, Peak, Pool, Run, Trial};

/// Stands before every reply, anywhere in a line, because models print.
pub const MARKER: &str = "@batchfit ";
/// The version of the protocol.
pub const VERSION: u32 = 1;
/// Holds the run as a worker starts, because a precision has to be known before the model is loaded.
pub const RUN_VARIABLE: &str = "BATCHFIT_RUN";
/// The settings that reach every worker, through a trial's own fields and inputs.
pub const ALWAYS_HONOURED: [&str; 6] = ["mode", "seq_len", "target_len", "image_size", "accumulation", "gpus"];

/// A run as workers get it: without the settings that are left open.
pub fn only_given<S: Serializer>(run: &Run, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(run.given())
}

#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Request {
    /// Run the workload at one size.
    Trial {
        id: u64,
        #[serde(flatten)]
        trial: Box<Trial>,
    },
    /// The pools as the budget leaves them, for a worker of batchfit's own that enforces them itself.
    #[cfg_attr(feature = "unstable-schema", schemars(skip))]
    Budget { memory: Vec<Pool> },
    /// What such a worker is to send during the next trial.
    #[cfg_attr(feature = "unstable-schema", schemars(skip))]
    Tell { allocations: bool, steps: bool },
    /// The answer to `stepped`.
    #[cfg_attr(feature = "unstable-schema", schemars(skip))]
    Proceed { is_enough: bool },
    #[serde(other)]
    #[cfg_attr(feature = "unstable-schema", schemars(skip))]
    Unknown,
}

#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Reply {
    /// Sent once the model is loaded.
    Ready {
        protocol: u32,
        #[serde(flatten)]
        description: Box<Description>,
    },
    /// In place of `ready`, when the model could not be loaded.
    Failed(Judgement),
    /// The answer to the trial of this `id`.
    Result {
        id: u64,
        #[serde(flatten)]
        judgement: Judgement,
    },
    /// Printed by a command, or by each of its ranks, to tell of memory that cannot be seen from outside.
    Memory { memory: Vec<Peak> },
    /// From a worker of batchfit's own: what the trial has run so far only set it up, so its peaks start again.
    #[cfg_attr(feature = "unstable-schema", schemars(skip))]
    MeasureFromHere,
    /// From the PyTorch worker, when it traces: the next part of the text that tells what the trial allocated.
    #[cfg_attr(feature = "unstable-schema", schemars(skip))]
    Recorded { part: String },
    /// From a worker of batchfit's own: the phase of this name has ended.
    #[cfg_attr(feature = "unstable-schema", schemars(skip))]
    Phase { name: String },
    /// From one that was asked to tell its allocations.
    #[cfg_attr(feature = "unstable-schema", schemars(skip))]
    Allocated(Allocations),
    /// From one that was asked to tell its steps: how many more bytes it holds than before the step, and its devices'
    /// peaks. It waits for `proceed`.
    #[cfg_attr(feature = "unstable-schema", schemars(skip))]
    Stepped { kept_bytes: i64, memory: Vec<Peak> },
    #[serde(other)]
    #[cfg_attr(feature = "unstable-schema", schemars(skip))]
    Unknown,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Word {
    Fits,
    OutOfMemory,
    SizeLimit,
    TooSmall,
    Timeout,
    Usage,
    /// The message is a framework's own, and the verdict is left to batchfit.
    Exception,
    #[default]
    Error,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
pub struct Judgement {
    outcome: Word,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    suspected: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    step_seconds: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    step_times: Option<Vec<f64>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    memory: Option<Vec<Peak>>,
}

impl From<BackendError> for Judgement {
    fn from(error: BackendError) -> Self {
        let outcome = match error.kind() {
            ErrorKind::Usage => Word::Usage,
            ErrorKind::WeightsTooLarge => Word::OutOfMemory,
            ErrorKind::Workload | ErrorKind::Cancelled => Word::Error,
        };
        Self { outcome, message: Some(error.to_string()), ..Self::default() }
    }
}

impl From<Outcome> for Judgement {
    fn from(outcome: Outcome) -> Self {
        let (outcome, failure) = match outcome {
            Outcome::Fits(measurement) => {
                return Self {
                    outcome: Word::Fits,
                    step_seconds: measurement.step_seconds(),
                    step_times: Some(measurement.step_times),
                    memory: Some(measurement.memory),
                    ..Self::default()
                };
            }
            Outcome::OutOfMemory(failure) => (Word::OutOfMemory, failure),
            Outcome::SizeLimit(failure) => (Word::SizeLimit, failure),
            Outcome::TooSmall(failure) => (Word::TooSmall, failure),
            Outcome::TimedOut(failure) => (Word::Timeout, failure),
            Outcome::Cancelled => (Word::Error, Failure::new("the worker cancelled the trial")),
        };
        Self {
            outcome,
            message: Some(failure.message),
            suspected: failure.suspected.then_some(true),
            ..Self::default()
        }
    }
}

impl Judgement {
    /// Reads a `result`.
    pub fn into_outcome(self) -> Result<Outcome, BackendError> {
        let message = self.message.unwrap_or_else(|| "the worker gave no message".to_owned());
        let failure = Failure { suspected: self.suspected.unwrap_or(false), ..Failure::new(message) };
        match self.outcome {
            Word::Fits => {
                let times = self.step_times.filter(|times| !times.is_empty());
                let mut step_times = times.unwrap_or_else(|| Vec::from_iter(self.step_seconds));
                step_times.retain(|seconds| *seconds >= 0.0);
                Ok(Outcome::Fits(Measurement {
                    step_times,
                    memory: self.memory.unwrap_or_default(),
                    ..Measurement::new()
                }))
            }
            Word::OutOfMemory => Ok(Outcome::OutOfMemory(failure)),
            Word::SizeLimit => Ok(Outcome::SizeLimit(failure)),
            Word::TooSmall => Ok(Outcome::TooSmall(failure)),
            Word::Timeout => Ok(Outcome::TimedOut(failure)),
            Word::Usage => Err(BackendError::usage(failure.message)),
            Word::Exception => Outcome::from_failure(failure.message),
            Word::Error => Err(BackendError::workload(failure.message)),
        }
    }

    /// Reads a `failed`.
    pub fn into_load_error(self) -> BackendError {
        let message = self.message.as_deref().unwrap_or("the worker could not load its model");
        match self.outcome {
            Word::OutOfMemory => BackendError::new(ErrorKind::WeightsTooLarge, message),
            Word::Usage => BackendError::usage(message),
            Word::Exception => BackendError::loading(message),
            _ => BackendError::workload(message),
        }
    }
}
