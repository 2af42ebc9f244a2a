//! The search as a state machine: ask for a trial, run it, tell its outcome.

mod choosing;
mod hinting;
mod reporting;
mod shortening;

use std::time::Duration;

use batchfit_backend::{BackendError, Description, ErrorKind, Failure, Outcome, Peak, Pool, Purpose, Trial, verdict};
use batchfit_spec::ShapeSpec;
use bytesize::ByteSize;

use self::choosing::Phase;
use crate::bounds::Bounds;
use crate::forecast::Forecast;
use crate::guide::Guide;
use crate::report::share;
use crate::{Search, SearchError, Stopped, TrialRecord, doubt, in_flight};

/// Decides which size to try next. It is a function of the trials so far, so a search can be replayed from its log.
///
/// ```
/// # mod batchfit { pub use {batchfit_backend::*, batchfit_search::*}; }
/// use std::time::Duration;
/// use batchfit::{Description, Failure, Measurement, Outcome, Policy, Search};
///
/// let mut policy = Policy::new(&Search::new().with_tolerance(0.0), Description::new())?;
/// while let Some(trial) = policy.ask(Duration::ZERO)? {
///     let outcome = match trial.size {
///         ..=100 => Outcome::Fits(Measurement::new()),
///         _ => Outcome::OutOfMemory(Failure::new("full")),
///     };
///     policy.tell(&trial, outcome, Duration::ZERO);
/// }
/// let report = policy.report();
/// assert_eq!((report.largest, report.recommended), (Some(100), Some(90)));
/// # Ok::<(), batchfit_search::SearchError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Policy {
    search: Search,
    description: Description,
    shapes: Option<ShapeSpec>,
    /// Every trial, for the report.
    log: Vec<TrialRecord>,
    /// The trials that decide. Left out are failures whose size later passed in a fresh process, and the trials that a
    /// stale hint chose.
    trials: Vec<TrialRecord>,
    /// Trials that only look for a sign that the size does something.
    controls: Vec<TrialRecord>,
    phase: Phase,
    /// How many of `trials` looked for the limit. Those of timing and confirmation follow them.
    searched: usize,
    cut_short: Option<Stopped>,
    /// Whether to repeat doubtful failures and run controls. A profile does neither, because it checks its whole fit.
    checks_limit: bool,
    /// Whether a size that failed has since passed in a fresh process.
    overruled: bool,
    /// Whether a failure has left memory allocated in the worker, so that each failure needs a fresh process after it.
    strands: bool,
    /// From the first trial that told its allocations.
    forecast: Option<Forecast>,
}

impl Policy {
    /// Starts a search of the backend that gave `description`.
    pub fn new(search: &Search, description: Description) -> Result<Self, SearchError> {
        let shapes = search.check(description.signature.as_ref())?;
        let mut policy = Self { shapes, checks_limit: true, ..Self::without_inputs(search, description) };
        policy.search.hint = search.hint_lookup.as_ref().and_then(|lookup| (lookup.0)(&policy.description));
        Ok(policy)
    }

    pub(crate) fn without_inputs(search: &Search, description: Description) -> Self {
        let (log, trials, controls, shapes, searched, cut_short, checks_limit, overruled, strands) = Default::default();
        Self {
            search: search.clone(),
            description,
            shapes,
            log,
            trials,
            controls,
            phase: Phase::first(search),
            searched,
            cut_short,
            checks_limit,
            overruled,
            strands,
            forecast: None,
        }
    }

    /// The next trial, or `None` when the search is over. `elapsed` is the time since it began.
    pub fn ask(&mut self, elapsed: Duration) -> Result<Option<Trial>, SearchError> {
        let Some(mut trial) = self.next().filter(|_| self.cut_short.is_none()) else { return Ok(None) };
        if self.search.time_limit.is_some_and(|limit| elapsed >= limit) {
            self.cut_short = Some(Stopped::TimeLimit);
            return Ok(None);
        }
        let inputs = self.shapes.as_ref().map(|shapes| shapes.resolve(trial.size)).transpose()?.unwrap_or_default();
        trial.times_longer = trial.steps.div_ceil(self.search.steps);
        trial.afresh |= self.strands && self.log.last().is_some_and(|last| !last.fits());
        (trial.wants_allocations, trial.stop_rule) = (self.wants_allocations(), self.stop_rule(&trial));
        Ok(Some(trial.with_run(&self.search.run_for_backend()).with_inputs(inputs)))
    }

    /// Records what a trial showed, and how long it took.
    pub fn tell(&mut self, trial: &Trial, mut outcome: Outcome, took: Duration) -> &TrialRecord {
        let is_control = self.control().is_some();
        self.learn_pools(&outcome);
        if let Outcome::Fits(pass) = &mut outcome
            && let Some(allocations) = pass.allocations.take()
        {
            self.forecast = Some(Forecast { allocations: *allocations, size: trial.size });
        }
        let outcome = in_flight::scaled(&self.search, &self.description, outcome);
        let fullest = self.fullest_pool(&outcome);
        let peak_bytes = fullest.map(|(_, peak)| peak);
        let of_known_size = fullest.filter(|(pool, _)| pool.capacity_bytes != Pool::UNKNOWN_CAPACITY);
        let peak_share = of_known_size.map(|(pool, peak)| share(pool, peak));
        let outcome = match fullest {
            // Some drivers spill to the host instead of failing, and a budget may lie below the device's own limit.
            Some((pool, peak)) if peak > pool.capacity_bytes => Outcome::OutOfMemory(Failure::new(format!(
                "the peak is {} above the {} that {} may hold",
                ByteSize(peak - pool.capacity_bytes),
                ByteSize(pool.capacity_bytes),
                pool.name
            ))),
            _ => self.too_slow(&outcome).unwrap_or(outcome),
        };
        let (size, purpose, steps, seconds) = (trial.size, trial.purpose, trial.steps, took.as_secs_f64());
        let record = TrialRecord { size, purpose, steps, outcome, peak_bytes, peak_share, seconds };
        if is_control {
            self.controls.push(record);
            self.phase = self.next_phase();
            return &self.controls[self.controls.len() - 1];
        }
        self.count(record.clone(), trial.afresh);
        self.log.push(record);
        if matches!(self.phase, Phase::Require(_) | Phase::Narrow | Phase::Repeat(_) | Phase::Spare(_)) {
            self.searched = self.trials.len();
        }
        self.phase = self.next_phase();
        &self.log[self.log.len() - 1]
    }

    fn count(&mut self, record: TrialRecord, ran_afresh: bool) {
        if self.trials.is_empty() && self.search.hint.is_some_and(|hint| hint.is_stale(&record)) {
            self.forget_hint();
            return;
        }
        let is_overruled =
            |trial: &TrialRecord| ran_afresh && record.fits() && trial.size == record.size && !trial.fits();
        if let Some(failure) = self.trials.iter().find(|trial| is_overruled(trial)) {
            (self.overruled, self.strands) = (true, self.strands || doubt::is_doubtful(failure));
            self.trials.retain(|trial| !(is_overruled(trial) || (self.strands && doubt::is_doubtful(trial))));
        }
        self.trials.push(record);
    }

    /// Drops the hint and begins again as a search with no cache would. Returns `false` if there was no hint.
    pub(crate) fn forget_hint(&mut self) -> bool {
        let had_hint = self.search.hint.take().is_some();
        if had_hint {
            (self.trials, self.controls, self.searched) = Default::default();
            self.phase = Phase::first(&self.search);
        }
        had_hint
    }

    /// Turns the current trial's error into a suspected size limit, if the size may have caused it.
    pub(crate) fn blame_size(&self, error: &BackendError) -> Option<Outcome> {
        let words = Some(error.shareable()).filter(|_| error.kind() == ErrorKind::Workload)?;
        // A kernel whose 32-bit index overflows makes an illegal access. In a control any error counts, because it shows
        // that the size reaches the program.
        let line = verdict::illegal_access(words).or_else(|| self.control().and(words.lines().next_back()))?;
        Some(Outcome::SizeLimit(Failure::suspected(line.trim())))
    }

    /// Ends the search at the user's request.
    pub fn interrupt(&mut self) {
        self.cut_short(Stopped::Interrupted);
    }

    pub(crate) fn cut_short(&mut self, why: Stopped) {
        if self.next().is_some()
            || self.log.iter().chain(&self.controls).any(|trial| trial.outcome == Outcome::Cancelled)
        {
            self.cut_short.get_or_insert(why);
        }
    }

    pub(crate) fn shapes(&self) -> Option<&ShapeSpec> {
        self.shapes.as_ref()
    }

    pub(crate) fn description(&self) -> &Description {
        &self.description
    }

    pub(crate) fn bounds(&self) -> Bounds {
        Bounds::of(&self.trials, self.search.min)
    }

    fn search_trials(&self) -> &[TrialRecord] {
        &self.trials[..self.searched]
    }

    fn timed_trials(&self) -> &[TrialRecord] {
        let later = &self.trials[self.search_trials().len()..];
        &later[..later.partition_point(|trial| trial.purpose == Purpose::Search)]
    }

    fn too_slow(&self, outcome: &Outcome) -> Option<Outcome> {
        let (seconds, most) = (outcome.measurement()?.step_seconds()?, self.search.max_step_time?);
        let failure = Failure::new(format!("a step took {seconds:.3} s, and may take {most:?}"));
        (seconds > most.as_secs_f64()).then_some(Outcome::TimedOut(failure))
    }

    fn guide(&self) -> Guide<'_> {
        Guide::new(&self.search, self.search_trials(), &self.description.memory, self.forecast.as_ref())
    }

    fn model_limit(&self) -> Option<u64> {
        self.shapes()?.max_size()
    }

    /// The largest size that may be tried.
    fn max(&self) -> u64 {
        let most = self.search.max().min(self.model_limit().unwrap_or(u64::MAX));
        self.search.allowed_up_to(most).unwrap_or(0)
    }

    fn learn_pools(&mut self, outcome: &Outcome) {
        for peak in outcome.measurement().iter().flat_map(|pass| &pass.memory) {
            if let Some(capacity) = peak.capacity_bytes.filter(|_| self.description.pool(&peak.pool).is_none()) {
                self.description.memory.push(Pool::new(&peak.pool, capacity));
            }
        }
    }

    fn fullest_pool(&self, outcome: &Outcome) -> Option<(&Pool, u64)> {
        let in_pool = |peak: &Peak| Some((self.description.pool(&peak.pool)?, peak.peak_bytes));
        outcome
            .measurement()?
            .memory
            .iter()
            .filter_map(in_pool)
            .max_by(|a, b| share(a.0, a.1).total_cmp(&share(b.0, b.1)))
    }
}
