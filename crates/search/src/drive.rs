//! The loop that runs a policy's trials on a backend.

use std::time::{Duration, Instant};

use batchfit_backend::{BackendError, Deadlines, Description, ErrorKind, Outcome, PhaseTime, Trial, TrialBackend};
use batchfit_spec::ShapeSpec;

use crate::{LimitedBy, Policy, Report, Search, SearchError, Stopped, TooMuch, TrialRecord, in_flight};

/// Progress of a running search.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// The model is loaded.
    #[non_exhaustive]
    Ready {
        /// What the backend says about itself.
        description: &'a Description,
        /// The inputs that trials will get.
        shapes: Option<&'a ShapeSpec>,
    },
    /// Where the time of the loading or of the last trial went. Only a [verbose](Search::with_verbose) search tells.
    Timed(&'a [PhaseTime]),
    /// A trial begins.
    Trying(&'a Trial),
    /// A profile's trial has ended.
    Profiled(&'a batchfit_plan::ProfileTrial),
    /// A search's trial has ended.
    #[non_exhaustive]
    Tried {
        /// What it showed.
        trial: &'a TrialRecord,
        /// The lower bound now.
        largest: Option<u64>,
        /// The upper bound now.
        smallest_failed: Option<u64>,
    },
}

impl Search {
    /// Searches `backend`. A backend that is not isolated runs in this process, which then shares its fate.
    pub fn run(&self, backend: &mut dyn TrialBackend) -> Result<Report, SearchError> {
        self.run_with(backend, |_| {})
    }

    /// Like [`run`](Self::run), and tells `observe` of the progress.
    pub fn run_with(
        &self,
        backend: &mut dyn TrialBackend,
        mut observe: impl FnMut(Event<'_>),
    ) -> Result<Report, SearchError> {
        self.check_ranges()?;
        let began = Instant::now();
        let mut while_loading = self.deadlines(began, self.steps);
        while_loading.search_end.take_if(|_| self.clock_starts_loaded);
        backend.set_deadlines(while_loading);
        backend.set_run(&self.run_for_backend());
        let mut policy = match backend.describe() {
            Ok(description) => Policy::new(self, description)?,
            Err(error) => return self.not_loaded(error),
        };
        observe(Event::Ready { description: policy.description(), shapes: policy.shapes() });
        self.tell_phases(backend, &mut observe);

        let began = if self.clock_starts_loaded { Instant::now() } else { began };
        let deadlines = self.deadlines(began, self.steps);
        let (mut pause, mut blamed_on_size) = (Duration::ZERO, None);
        while let Some(trial) = policy.ask(began.elapsed())? {
            wait(std::mem::replace(&mut pause, self.pause), &deadlines);
            if deadlines.cancelled() {
                policy.cut_short(self.why_cancelled());
                break;
            }
            observe(Event::Trying(&trial));
            backend.set_deadlines(self.deadlines(began, trial.steps));
            let started = Instant::now();
            let outcome = match backend.run(&trial) {
                Ok(outcome) => outcome,
                // The program may have changed, so that a size which only the cache suggests now raises an error.
                Err(error)
                    if error.kind() == ErrorKind::Workload
                        && policy.blame_size(&error).is_none()
                        && policy.forget_hint() =>
                {
                    continue;
                }
                Err(error) => {
                    let Some(outcome) = policy.blame_size(&error) else {
                        return Err(failed(&policy, trial.size, error));
                    };
                    blamed_on_size = Some((trial.size, error));
                    outcome
                }
            };
            let is_untimed = outcome.measurement().is_some_and(|pass| pass.step_seconds().is_none());
            if is_untimed && self.max_step_time.is_some() {
                return Err(SearchError::Settings(
                    "the workload does not time its steps, so max-step-time cannot be kept; tell of them with --ok-steps \
                     or a worker's step_seconds, or bound the whole trial with --trial-timeout"
                        .into(),
                ));
            }
            in_flight::require_readings(self, &policy.description().memory, &outcome)?;
            let record = policy.tell(&trial, outcome, started.elapsed()).clone();
            let bounds = policy.bounds();
            observe(Event::Tried { trial: &record, largest: bounds.passed, smallest_failed: bounds.failed });
            self.tell_phases(backend, &mut observe);
            if record.outcome == Outcome::Cancelled {
                policy.cut_short(self.why_cancelled());
            }
        }
        let report = policy.report();
        match (blamed_on_size, report.error.clone()) {
            // No smaller size has passed, so the size was not the cause after all.
            (Some((size, error)), _) if report.stopped == Stopped::NothingFits => Err(failed(&policy, size, error)),
            (_, Some(message)) => Err(SearchError::NoEffect { message, report: Box::new(report) }),
            _ => Ok(report),
        }
    }

    pub(crate) fn tell_phases(&self, backend: &mut dyn TrialBackend, observe: &mut dyn FnMut(Event<'_>)) {
        let phases = backend.take_phases();
        if self.verbose && !phases.is_empty() {
            observe(Event::Timed(&phases));
        }
    }

    /// The deadlines for a trial of `steps` steps.
    pub(crate) fn deadlines(&self, began: Instant, steps: u32) -> Deadlines {
        let mut deadlines = Deadlines::default();
        deadlines.search_end = self.time_limit.and_then(|limit| began.checked_add(limit));
        deadlines.trial_timeout = self.trial_timeout.map(|timeout| timeout.saturating_mul(steps.div_ceil(self.steps)));
        deadlines.interrupt = self.interrupt.clone();
        deadlines
    }

    pub(crate) fn why_cancelled(&self) -> Stopped {
        if self.interrupt.is_raised() || self.time_limit.is_none() { Stopped::Interrupted } else { Stopped::TimeLimit }
    }

    /// A model that was too large or too slow to load is a result; any other failure is not.
    fn not_loaded(&self, error: BackendError) -> Result<Report, SearchError> {
        let mut report = Policy::without_inputs(self, Description::new()).report();
        match error.kind() {
            ErrorKind::Cancelled => report.stopped = self.why_cancelled(),
            ErrorKind::WeightsTooLarge => {
                report.stopped = Stopped::NothingFits;
                report.limited_by = Some(LimitedBy::Memory);
                report.too_much = Some(TooMuch::Weights);
                report.warnings.push(error.to_string());
            }
            _ => return Err(error.into()),
        }
        Ok(report)
    }
}

/// An error in the trial of `size`, with what was found before it.
fn failed(policy: &Policy, size: u64, error: BackendError) -> SearchError {
    let mut report = policy.report();
    (report.stopped, report.error) = (Stopped::Failed, Some(format!("at size {size}, {}", error.shareable())));
    (report.recommended, report.confirmed, report.accumulation, report.too_much, report.hint) = Default::default();
    (report.inputs, report.warnings) = (Vec::new(), policy.description().warnings.clone());
    SearchError::Backend { size: Some(size), error, report: (!report.trials.is_empty()).then(|| Box::new(report)) }
}

fn wait(pause: Duration, deadlines: &Deadlines) {
    let began = Instant::now();
    while began.elapsed() < pause && !deadlines.cancelled() {
        std::thread::sleep(pause.saturating_sub(began.elapsed()).min(Duration::from_millis(20)));
    }
}
