//! The fastest settings that fit: ranked by estimates, and where the device is at hand, measured.

mod trials;

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use batchfit_backend::Interrupt;
use batchfit_estimate::tune::Freedom;
use batchfit_estimate::{Allow, EstimateError, Estimator, Keep, Tuning};
use batchfit_model::Model;

pub(crate) use self::trials::Bench;
pub use self::trials::is_at_hand;
use crate::{Given, ResolveError, Resolver, TraceError, Tracer, TunedConfig};

const DEFAULT_TIME_LIMIT: Duration = Duration::from_secs(300);

/// Lists the settings with which a run fits, the fastest first. By default they leave its result alone.
///
/// ```
/// use batchfit::{Allow, Estimator, Model, Tuner};
///
/// let run = Estimator::new().with_gpu("4090".parse()?).with_seq_len(2048).with_effective_batch(32);
/// let tuning = Tuner::new().with_allow([Allow::Lora]).run(&run, &Model::load("llama-3.1-8b")?)?;
/// let fastest = &tuning.options[0];
/// assert_eq!(fastest.batch * fastest.accumulation, 32);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Tuner {
    pub(crate) freedom: Freedom,
    time_limit: Duration,
    interrupt: Interrupt,
    trials: Option<Tracer>,
    progress: Progress,
}

#[derive(Clone)]
struct Progress(Arc<dyn Fn(&str) + Send + Sync>);

impl Default for Tuner {
    fn default() -> Self {
        let (freedom, interrupt, trials) = Default::default();
        Self { freedom, time_limit: DEFAULT_TIME_LIMIT, interrupt, trials, progress: Progress(Arc::new(|_| {})) }
    }
}

impl Tuner {
    /// Changes only what leaves the result alone, and keeps the effective batch.
    pub fn new() -> Self {
        Self::default()
    }

    /// Also tries these changes, which alter the result.
    pub fn with_allow(mut self, allow: impl IntoIterator<Item = Allow>) -> Self {
        self.freedom.allow.extend(allow);
        self
    }

    /// Leaves these settings as they are.
    pub fn with_keep(mut self, keep: impl IntoIterator<Item = Keep>) -> Self {
        self.freedom.keep.extend(keep);
        self
    }

    /// Measures the best few options of a model in PyTorch. `workload` is a [`Workload`](crate::Workload) on the device
    /// that the estimator is for, or a [`Tracer`] for one that needs shapes or folders. A config says that by itself.
    pub fn with_trials(self, workload: impl Into<Tracer>) -> Self {
        Self { trials: Some(workload.into()), ..self }
    }

    /// The time for all trials together: five minutes by default. At zero there are none.
    pub fn with_time_limit(self, time_limit: Duration) -> Self {
        Self { time_limit, ..self }
    }

    /// Ends the trials early. What was measured by then is kept.
    pub fn with_interrupt(self, interrupt: Interrupt) -> Self {
        Self { interrupt, ..self }
    }

    /// Is told of each trial, in a line for people.
    pub fn with_progress(self, show: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { progress: Progress(Arc::new(show)), ..self }
    }

    /// Tunes the run and the batch of `estimator`, which needs a device.
    pub fn run(&self, estimator: &Estimator, model: &Model) -> Result<Tuning, EstimateError> {
        let rank = |headroom| estimator.clone().given(headroom, Estimator::with_headroom).tune(model, &self.freedom);
        self.rank_and_measure(rank, self.trials.as_ref().map(|it| it as &dyn Bench))
    }

    /// The same for any PyTorch model. Each trace takes seconds, so fewer combinations are tried.
    pub fn run_traced(&self, estimator: &Estimator, tracer: &Tracer) -> Result<Tuning, TraceError> {
        let is_interruption = |error: &TraceError| matches!(error, TraceError::Interrupted);
        let rank = |headroom| {
            let estimator = estimator.clone().given(headroom, Estimator::with_headroom);
            estimator.tune_with(None, &self.freedom, &mut |settings| tracer.run(settings), is_interruption)
        };
        self.rank_and_measure(rank, self.trials.as_ref().map(|it| it as &dyn Bench))
    }

    /// Tunes a training config, with the changes that its tool has keys for. What `resolver` sets overrides the file.
    pub fn run_file(&self, resolver: &Resolver, path: impl AsRef<Path>) -> Result<TunedConfig, ResolveError> {
        resolver.tune_file(path.as_ref(), self)
    }
}

impl fmt::Debug for Progress {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Progress")
    }
}
