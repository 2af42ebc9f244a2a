//! What tuning says. The JSON form is `batchfit tune --json`.

use batchfit_run::{Mode, Run, Tweak};
use serde::Serialize;

use super::Fitted;
use crate::Timing;

/// The settings with which a run fits its device, by their speed.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Tuning {
    pub(super) schema: u32,
    /// The model's name.
    pub model: String,
    /// The run as it was given, with its defaults filled in.
    pub run: Run,
    /// The device's name, if it has one.
    pub device: Option<String>,
    /// The device's memory.
    pub capacity_bytes: u64,
    /// The samples of an optimizer step on all GPUs, which every option keeps. Without one, each has its largest batch.
    pub effective_batch: Option<u64>,
    /// What the times that were not measured rest on.
    pub timing: Option<Timing>,
    /// What fits, the fastest first.
    pub options: Vec<TunedOption>,
    /// If nothing does: the least change that would, the smallest card, and the fewest of this card.
    pub remedies: Vec<Remedy>,
    /// What to know before relying on the options.
    pub warnings: Vec<String>,
}

/// One combination of settings that fits.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct TunedOption {
    /// How it differs from the run that was given, in words, apart from its batch.
    pub changes: Vec<String>,
    /// What those changes do to the result. It is empty if they leave it alone.
    pub gives_up: Vec<String>,
    /// The flags with which `batchfit estimate MODEL` gives this run.
    pub flags: Vec<String>,
    /// The same as settings.
    pub run: Run,
    /// The micro-batch on each GPU.
    pub batch: u64,
    /// How many of those make an optimizer step.
    pub accumulation: u64,
    /// The smallest device on which it completes, by the estimate.
    pub required_bytes: u64,
    /// The time of an optimizer step, with all its micro-batches.
    pub step_seconds: f64,
    /// On all GPUs together.
    pub samples_per_second: f64,
    /// Whether its time is from real steps, which then also fitted.
    pub measured: bool,
    /// The changes themselves.
    #[serde(skip)]
    #[doc(hidden)]
    pub tweaks: Vec<Tweak>,
    /// The micro-batch in sequences, of which a sample may have two.
    #[serde(skip)]
    #[doc(hidden)]
    pub sequences: u64,
    /// The share of its time that one micro-batch and the update take, which is what a trial's step runs.
    #[serde(skip)]
    #[doc(hidden)]
    pub share_of_a_trial: f64,
}

/// A change after which something fits.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Remedy {
    /// What it is, in words.
    pub description: String,
    /// The flags to add to `batchfit tune`.
    pub flags: Vec<String>,
    /// The fastest option afterwards.
    pub option: TunedOption,
}

impl TunedOption {
    /// `None` if it does not fit, or has no time.
    pub(super) fn of(sized: Fitted, tweaks: &[Tweak]) -> Option<Self> {
        let Fitted { estimate, settings, batch } = sized;
        let (batch, step_seconds) = (batch?, estimate.step_seconds?);
        let accumulation = estimate.run.accumulation.unwrap_or(1);
        let replicas = if estimate.mode == Mode::Train { estimate.gpus } else { 1 };
        let pass_seconds = (step_seconds - estimate.update_seconds) / accumulation as f64;
        Some(Self {
            changes: tweaks.iter().map(Tweak::to_string).collect(),
            gives_up: tweaks.iter().filter_map(|tweak| tweak.gives_up()).map(str::to_owned).collect(),
            flags: settings.flags(),
            batch,
            accumulation,
            required_bytes: estimate.required_bytes,
            step_seconds,
            samples_per_second: batch as f64 * accumulation as f64 * replicas as f64 / step_seconds,
            measured: false,
            tweaks: tweaks.to_vec(),
            sequences: estimate.batch,
            share_of_a_trial: (pass_seconds + estimate.update_seconds) / step_seconds,
            run: estimate.run,
        })
    }

    /// Its changes as one phrase.
    pub fn description(&self) -> String {
        if self.changes.is_empty() { "the settings as they are".to_owned() } else { self.changes.join(", ") }
    }

    /// Makes its times so many times as long.
    #[doc(hidden)]
    pub fn slow_by(&mut self, factor: f64) {
        self.step_seconds *= factor;
        self.samples_per_second /= factor;
    }
}

/// Of two that are as fast, the one with fewer changes comes first.
pub fn sort_by_speed(options: &mut [TunedOption]) {
    options.sort_by(|one, other| {
        other.samples_per_second.total_cmp(&one.samples_per_second).then(one.tweaks.len().cmp(&other.tweaks.len()))
    });
}
