//! What a search found. The JSON form is `batchfit find --json`.

use batchfit_backend::{Accumulation, Mode, Outcome, Peak, Pool, Purpose, Run, StopReason};
use batchfit_spec::Input;
use serde::{Serialize, Serializer};

/// The result of a search. Every size in it was run.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Report {
    pub(crate) schema: u32,
    /// The largest size that passed, below every size that failed.
    pub largest: Option<u64>,
    /// The smallest size that was too large.
    pub smallest_failed: Option<u64>,
    /// The size to use: one that passed, with headroom below the limit.
    pub recommended: Option<u64>,
    /// Whether `recommended` passed a confirmation.
    pub confirmed: bool,
    /// Why the search ended.
    pub stopped: Stopped,
    /// Why there is no answer, if the search has `failed`.
    pub error: Option<String>,
    /// What keeps the size from growing, if that was found.
    pub limited_by: Option<LimitedBy>,
    /// What memory could not hold, when nothing fits.
    pub too_much: Option<TooMuch>,
    /// Whether the search started from a remembered result.
    pub cached: bool,
    #[doc(hidden)]
    #[serde(skip)]
    pub hint: Option<crate::Hint>,
    /// How `recommended` makes the effective batch, if one was asked for.
    pub accumulation: Option<Accumulation>,
    /// The speed at each size that was timed, the smallest first.
    pub throughput: Vec<Throughput>,
    /// The name of the searched axis, if it has one.
    pub axis: Option<String>,
    /// The run that was measured, as far as it is known. Of a program's own settings nothing is.
    pub run: Run,
    /// How many batches were counted as in flight at once. Sizes are those of one, and peaks those of all.
    pub concurrency: u64,
    /// Whether the steps trained.
    pub mode: Mode,
    /// The framework that ran the trials.
    pub framework: Option<String>,
    /// The device that ran the trials.
    pub device: Option<String>,
    /// The model's name.
    pub model: Option<String>,
    /// The model's parameter count.
    pub parameters: Option<u64>,
    /// The memory that trials could fill.
    pub memory: Vec<Pool>,
    /// The inputs at the recommended size.
    pub inputs: Vec<Input>,
    /// What to know before relying on the result.
    pub warnings: Vec<String>,
    /// Every trial, in order.
    #[cfg_attr(feature = "unstable-schema", schemars(with = "Vec<Row>"))]
    pub trials: Vec<TrialRecord>,
    /// Further trials that only looked for a sign that the size does something. They move no bound.
    #[cfg_attr(feature = "unstable-schema", schemars(with = "Vec<Row>"))]
    pub controls: Vec<TrialRecord>,
}

/// The speed at one size.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Throughput {
    /// The size.
    pub size: u64,
    /// The size over the median time of a step, after one to warm up.
    pub samples_per_second: f64,
    /// The steps' standard deviation as a share of that time, if the backend timed each.
    pub noise: Option<f64>,
}

/// Why a search ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Stopped {
    /// The bounds are within the tolerance.
    Converged,
    /// The largest size allowed passed.
    MaxSize,
    /// The trials were used up.
    MaxTrials,
    /// The time was used up.
    TimeLimit,
    /// No size works.
    NothingFits,
    /// The search's interrupt was raised.
    Interrupted,
    /// The workload failed for a reason other than its size, or nothing shows that the size reached it.
    Failed,
}

/// What keeps the size from growing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum LimitedBy {
    /// A larger size ran out of memory.
    Memory,
    /// The model or a kernel takes no larger size.
    SizeLimit,
    /// A larger size took too long.
    Timeout,
}

/// What memory could not hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum TooMuch {
    /// The model could not be loaded.
    Weights,
    /// A step at the smallest size.
    FirstSample,
    /// Short trials passed, and longer runs failed at every size or filled memory at a steady pace.
    Leak,
}

/// One trial and what it showed.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct TrialRecord {
    /// The size tried.
    pub size: u64,
    /// Why it was tried.
    pub purpose: Purpose,
    /// How many steps were asked for.
    pub steps: u32,
    /// What happened.
    pub outcome: Outcome,
    /// The peak in the pool that was fullest.
    pub peak_bytes: Option<u64>,
    /// That peak as a share of its pool.
    pub peak_share: Option<f64>,
    /// The whole trial's wall time, with any restart of the worker.
    pub seconds: f64,
}

impl Report {
    /// The confirmation of the recommended size, if it has one.
    pub fn confirmation(&self) -> Option<&TrialRecord> {
        crate::creep::latest_confirmation(&self.trials).filter(|_| self.confirmed)
    }
}

impl TrialRecord {
    /// Whether the trial passed.
    pub fn fits(&self) -> bool {
        self.outcome.measurement().is_some()
    }

    /// The peak in `pool`, as a share of it.
    pub(crate) fn share_of(&self, pool: &Pool) -> Option<f64> {
        Some(share(pool, self.outcome.measurement()?.peak_bytes(&pool.name)?))
    }

    /// Whether the host is the pool that was fullest.
    pub(crate) fn is_fullest_on_host(&self) -> bool {
        self.outcome
            .measurement()
            .is_some_and(|pass| pass.peak_bytes(Pool::HOST).is_some_and(|it| Some(it) == self.peak_bytes))
    }

    pub(crate) fn ran_out_of_memory(&self) -> bool {
        matches!(self.outcome, Outcome::OutOfMemory(_))
    }

    pub(crate) fn stop_reason(&self) -> Option<StopReason> {
        Some(self.outcome.measurement()?.stopped?.1)
    }

    /// How many steps a trial that passed has run: fewer than were asked for if more could not change its verdict.
    pub fn steps_run(&self) -> Option<u32> {
        Some(self.outcome.measurement()?.stopped.map_or(self.steps, |(steps, _)| steps))
    }

    /// The largest batch that the model was seen to get, where a script's steps are counted.
    pub fn batch_seen(&self) -> Option<u64> {
        self.outcome.measurement()?.batch_seen
    }
}

pub(crate) fn share(pool: &Pool, bytes: u64) -> f64 {
    bytes as f64 / pool.capacity_bytes.max(1) as f64
}

/// One trial and what it showed.
#[derive(Serialize)]
#[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "unstable-schema", schemars(rename = "Trial"))]
struct Row<'a> {
    size: u64,
    purpose: Purpose,
    /// `fits`, `out_of_memory`, `size_limit`, `too_small`, `timeout` or `cancelled`.
    outcome: &'static str,
    /// The peak in the pool that was fullest.
    peak_bytes: Option<u64>,
    /// That peak as a share of its pool.
    peak_share: Option<f64>,
    /// The whole trial's wall time.
    seconds: f64,
    /// How many steps were asked for.
    steps: u32,
    /// How many a pass has run: fewer if more could not change its verdict.
    steps_run: Option<u32>,
    /// The median time of a step.
    step_seconds: Option<f64>,
    /// The largest batch that the model was seen to get, where a script's steps are counted.
    batch_seen: Option<u64>,
    /// The peak in each pool.
    memory: &'a [Peak],
    /// Why it failed, in the workload's words.
    message: Option<&'a str>,
    /// Whether the cause of the failure is only likely.
    suspected: bool,
}

impl Serialize for TrialRecord {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (measurement, failure) = (self.outcome.measurement(), self.outcome.failure());
        let row = Row {
            size: self.size,
            purpose: self.purpose,
            outcome: self.outcome.name(),
            peak_bytes: self.peak_bytes,
            peak_share: self.peak_share,
            seconds: self.seconds,
            steps: self.steps,
            steps_run: self.steps_run(),
            step_seconds: measurement.and_then(|measurement| measurement.step_seconds()),
            batch_seen: self.batch_seen(),
            memory: measurement.map_or(&[], |measurement| &measurement.memory),
            message: failure.map(|failure| failure.message.as_str()),
            suspected: failure.is_some_and(|failure| failure.suspected),
        };
        row.serialize(serializer)
    }
}
