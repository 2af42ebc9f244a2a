//! What a trial showed.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

use crate::verdict::{self, Cause, Verdict};
use crate::{Allocations, BackendError, StopReason};

/// The result of a trial that says something about its size.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Outcome {
    /// Every step ran to its end.
    Fits(Measurement),
    /// Memory ran out.
    OutOfMemory(Failure),
    /// The size is beyond a limit that more memory would not lift: 32-bit indexing, a buffer cap.
    SizeLimit(Failure),
    /// The workload needs a larger size, as batch norm does at 1.
    TooSmall(Failure),
    /// The trial took longer than its timeout.
    TimedOut(Failure),
    /// The search ended while the trial ran. It says nothing about the size.
    Cancelled,
}

impl Outcome {
    /// Judges a framework's error text: an outcome if the size is the cause, and otherwise an error in the same words.
    pub fn from_failure(message: impl Display) -> Result<Self, BackendError> {
        let message = message.to_string();
        verdict::read(&message).and_then(Self::from_verdict).ok_or_else(|| BackendError::workload(message))
    }

    /// The outcome that a verdict stands for, unless it is an error.
    #[doc(hidden)]
    pub fn from_verdict(verdict: Verdict) -> Option<Self> {
        let failure = Failure { message: verdict.line, suspected: verdict.suspected, doubtful: false };
        match verdict.cause {
            Cause::OutOfMemory => Some(Self::OutOfMemory(failure)),
            Cause::SizeLimit => Some(Self::SizeLimit(failure)),
            Cause::TooSmall => Some(Self::TooSmall(failure)),
            Cause::Error => None,
        }
    }

    /// The outcome's name in JSON: `fits`, `out_of_memory`, `size_limit`, `too_small`, `timeout` or `cancelled`.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Fits(_) => "fits",
            Self::OutOfMemory(_) => "out_of_memory",
            Self::SizeLimit(_) => "size_limit",
            Self::TooSmall(_) => "too_small",
            Self::TimedOut(_) => "timeout",
            Self::Cancelled => "cancelled",
        }
    }

    /// What was measured, if the trial passed.
    pub fn measurement(&self) -> Option<&Measurement> {
        match self {
            Self::Fits(measurement) => Some(measurement),
            _ => None,
        }
    }

    /// Why the trial failed, if it did.
    pub fn failure(&self) -> Option<&Failure> {
        match self {
            Self::OutOfMemory(failure)
            | Self::SizeLimit(failure)
            | Self::TooSmall(failure)
            | Self::TimedOut(failure) => Some(failure),
            Self::Fits(_) | Self::Cancelled => None,
        }
    }

    /// Rewrites a failure's message.
    #[doc(hidden)]
    #[must_use]
    pub fn with_message(mut self, rewrite: impl FnOnce(&str) -> String) -> Self {
        if let Self::OutOfMemory(failure)
        | Self::SizeLimit(failure)
        | Self::TooSmall(failure)
        | Self::TimedOut(failure) = &mut self
        {
            failure.message = rewrite(&failure.message);
        }
        self
    }

    /// Adds a pool's peak to a trial that passed.
    #[must_use]
    pub fn with_peak(self, pool: impl Into<String>, peak_bytes: u64) -> Self {
        match self {
            Self::Fits(measurement) => Self::Fits(measurement.with_peak(pool, peak_bytes)),
            other => other,
        }
    }
}

/// The readings of a trial that passed. All are optional; peaks make the search shorter.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Measurement {
    /// How long each step took, without the first where there are several: it warms up.
    pub step_times: Vec<f64>,
    /// The peak in each pool.
    pub memory: Vec<Peak>,
    /// The largest batch that the model was seen to get, where a script makes its own.
    pub batch_seen: Option<u64>,
    /// A program ended well, or ran for long enough, but nothing shows that it made a step.
    #[doc(hidden)]
    pub no_step_seen: bool,
    /// What a trace allocated, for the estimator.
    #[doc(hidden)]
    pub recorded: String,
    /// What the trial allocated, if it was asked.
    #[doc(hidden)]
    pub allocations: Option<Box<Allocations>>,
    /// The step after which the trial's stop rule was met, and how.
    #[doc(hidden)]
    pub stopped: Option<(u32, StopReason)>,
}

impl Measurement {
    /// A pass with no readings.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds the time of one step.
    #[must_use]
    pub fn with_step_seconds(mut self, seconds: f64) -> Self {
        self.step_times.push(seconds);
        self
    }

    /// Adds a pool's peak. Of two readings for one pool, the larger stays.
    #[must_use]
    pub fn with_peak(mut self, pool: impl Into<String>, peak_bytes: u64) -> Self {
        let pool = pool.into();
        match self.memory.iter_mut().find(|peak| peak.pool == pool) {
            Some(peak) => peak.peak_bytes = peak.peak_bytes.max(peak_bytes),
            None => self.memory.push(Peak { pool, peak_bytes, capacity_bytes: None }),
        }
        self
    }

    /// The median time of a step.
    pub fn step_seconds(&self) -> Option<f64> {
        let mut times = self.step_times.clone();
        times.sort_by(f64::total_cmp);
        Some((times.get(times.len() / 2)? + times[(times.len() - 1) / 2]) / 2.0)
    }

    /// The peak in the pool called `pool`.
    pub fn peak_bytes(&self, pool: &str) -> Option<u64> {
        self.memory.iter().find(|peak| peak.pool == pool).map(|peak| peak.peak_bytes)
    }
}

/// The most that a trial held in one pool.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Peak {
    /// The [`Pool`](crate::Pool)'s name.
    pub pool: String,
    /// Counted as the pool's capacity is.
    #[serde(deserialize_with = "crate::lenient::count")]
    pub peak_bytes: u64,
    /// The size of a pool that was not declared beforehand, such as the GPU of a rank on another node.
    #[serde(default, deserialize_with = "crate::lenient::optional_count", skip_serializing_if = "Option::is_none")]
    pub capacity_bytes: Option<u64>,
}

/// Why a size did not work.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Failure {
    /// The workload's own words, where it had any.
    pub message: String,
    /// The cause is likely but not certain, as after an unexplained SIGKILL.
    pub suspected: bool,
    /// An earlier trial in the same process may have caused this failure, by leaving memory allocated.
    #[doc(hidden)]
    pub doubtful: bool,
}

impl Failure {
    /// A failure whose cause is certain.
    pub fn new(message: impl Display) -> Self {
        Self { message: message.to_string(), suspected: false, doubtful: false }
    }

    /// A failure whose cause is only likely.
    pub fn suspected(message: impl Display) -> Self {
        Self { suspected: true, ..Self::new(message) }
    }
}
