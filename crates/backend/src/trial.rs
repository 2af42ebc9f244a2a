//! One request to a backend.

use std::fmt::Display;
use std::time::Instant;

use batchfit_spec::Input;
use serde::{Deserialize, Serialize};

use crate::panics;
use crate::{BackendError, Measurement, Mode, Outcome, Run, StopRule};

/// Why a trial is run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Purpose {
    /// To move a bound of the search.
    #[default]
    Search,
    /// To check the recommended size. Isolation runs it in a fresh process.
    Confirm,
}

/// A size to try, and the inputs at that size.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
#[must_use]
pub struct Trial {
    /// The value of the searched axis, usually the batch.
    pub size: u64,
    /// Whether a step trains.
    pub mode: Mode,
    /// How many steps to run.
    pub steps: u32,
    /// The tensors to make. Empty if the workload makes its own from `size`.
    #[serde(default)]
    pub inputs: Vec<Input>,
    /// Why the trial is run.
    #[serde(default)]
    pub purpose: Purpose,
    /// Whether the real run accumulates gradients, and so still holds them during the next forward pass.
    #[serde(default)]
    pub accumulates: bool,
    /// Whether the real run is one of several ranks, and so holds buffers as large as its gradients to exchange them.
    #[serde(default)]
    pub is_data_parallel: bool,
    /// Every setting that was asked for. A backend honours each, or refuses with [`BackendError::usage`].
    #[serde(default, serialize_with = "crate::protocol::only_given")]
    #[cfg_attr(feature = "unstable-schema", schemars(with = "serde_json::Map<String, serde_json::Value>"))]
    pub run: Run,
    /// How many times as long as a search trial it is, for a backend that has its own count of steps.
    #[doc(hidden)]
    #[serde(skip, default = "once")]
    pub times_longer: u32,
    /// Isolation runs it in a fresh process, whatever its purpose.
    #[doc(hidden)]
    #[serde(skip)]
    pub afresh: bool,
    /// Its place, from 0, in a series of confirmations that isolation runs in one process.
    #[doc(hidden)]
    #[serde(skip)]
    pub place_in_series: Option<usize>,
    /// Lets a backend that can be stopped between steps run fewer.
    #[doc(hidden)]
    #[serde(skip)]
    pub stop_rule: Option<StopRule>,
    /// Asks a backend that tells its allocations for those of this trial.
    #[doc(hidden)]
    #[serde(skip)]
    pub wants_allocations: bool,
}

fn once() -> u32 {
    1
}

impl Trial {
    /// Two training steps at `size`, because Adam's state first exists in the second.
    pub fn new(size: u64) -> Self {
        Self {
            size,
            mode: Mode::Train,
            steps: 2,
            inputs: Vec::new(),
            purpose: Purpose::Search,
            accumulates: false,
            is_data_parallel: false,
            run: Run::new(),
            times_longer: 1,
            afresh: false,
            place_in_series: None,
            stop_rule: None,
            wants_allocations: false,
        }
    }

    /// Sets the mode.
    pub fn with_mode(mut self, mode: Mode) -> Self {
        self.mode = mode;
        self
    }

    /// Sets the run, its mode, and what a training step of it holds beside its own tensors.
    pub fn with_run(self, run: &Run) -> Self {
        let trains = run.mode() == Mode::Train;
        let (accumulates, is_data_parallel) = (trains && run.accumulation > Some(1), trains && run.gpus() > 1);
        Self { mode: run.mode(), accumulates, is_data_parallel, run: run.clone().as_used(), ..self }
    }

    /// How many tokens a step generates after the prompt: 0 unless the mode is `generate`, and there 1 by default.
    pub fn new_tokens(&self) -> u64 {
        if self.mode == Mode::Generate { self.run.new_tokens.unwrap_or(1) } else { 0 }
    }

    /// How many copies of the gradients the real run holds throughout a step, beside those that backward makes.
    pub fn held_gradients(&self) -> usize {
        usize::from(self.accumulates) + usize::from(self.is_data_parallel)
    }

    /// Sets the number of steps.
    pub fn with_steps(mut self, steps: u32) -> Self {
        self.steps = steps;
        self
    }

    /// Sets the inputs.
    pub fn with_inputs(mut self, inputs: Vec<Input>) -> Self {
        self.inputs = inputs;
        self
    }

    /// Sets the purpose.
    pub fn with_purpose(mut self, purpose: Purpose) -> Self {
        self.purpose = purpose;
        self
    }

    /// Calls `step` once for each of the trial's steps, times it, and judges its first error or panic with
    /// [`Outcome::from_failure`]. A step must end by reading a result back, which proves that the device finished.
    pub fn run_steps<E: Display>(&self, mut step: impl FnMut() -> Result<(), E>) -> Result<Outcome, BackendError> {
        let mut measurement = Measurement::new();
        for index in 0..self.steps {
            let started = Instant::now();
            if let Err(message) = panics::catch(|| step().map_err(|error| format!("{error:#}"))).flatten() {
                return Outcome::from_failure(message);
            }
            if index > 0 || self.steps == 1 {
                measurement = measurement.with_step_seconds(started.elapsed().as_secs_f64());
            }
        }
        Ok(Outcome::Fits(measurement))
    }
}
