//! The search as a state machine: ask for a trial, run it, tell its outcome.

use std::time::Duration;

use batchfit_backend::{Accumulation, Description, Failure, Outcome, Peak, Pool, Purpose, Trial};
use batchfit_spec::ShapeSpec;
use bytesize::ByteSize;

use crate::bounds::Bounds;
use crate::guide::{Guide, share};
use crate::{
    Hint, LimitedBy, Objective, Report, Search, SearchError, Stopped, TooMuch, TrialRecord, creep, recommend, step,
    throughput, warnings,
};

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
    trials: Vec<TrialRecord>,
    /// How many of them found the limit, once it is found. Timing and confirmation follow.
    searched: Option<usize>,
    cut_short: Option<Stopped>,
}

impl Policy {
    /// Starts a search of the backend that gave `description`.
    pub fn new(search: &Search, description: Description) -> Result<Self, SearchError> {
        let shapes = search.check(description.signature.as_ref())?;
        let mut policy = Self { shapes, ..Self::without_inputs(search, description) };
        policy.search.hint = search.recall.as_ref().and_then(|recall| (recall.0)(&policy.description));
        Ok(policy)
    }

    pub(crate) fn without_inputs(search: &Search, description: Description) -> Self {
        Self { search: search.clone(), description, shapes: None, trials: Vec::new(), searched: None, cut_short: None }
    }

    /// The next trial, or `None` when the search is over. `elapsed` is the time since it began.
    pub fn ask(&mut self, elapsed: Duration) -> Result<Option<Trial>, SearchError> {
        let Some(trial) = self.next().filter(|_| self.cut_short.is_none()) else { return Ok(None) };
        if self.search.time_limit.is_some_and(|limit| elapsed >= limit) {
            self.cut_short = Some(Stopped::TimeLimit);
            return Ok(None);
        }
        let inputs = self.shapes.as_ref().map(|shapes| shapes.resolve(trial.size)).transpose()?.unwrap_or_default();
        Ok(Some(trial.with_mode(self.search.mode).with_inputs(inputs)))
    }

    /// Records what a trial showed, and how long it took.
    pub fn tell(&mut self, trial: &Trial, outcome: Outcome, took: Duration) -> &TrialRecord {
        self.learn_pools(&outcome);
        let fullest = self.fullest_pool(&outcome);
        let (peak_bytes, peak_share) = fullest.map(|(pool, peak)| (peak, share(pool, peak))).unzip();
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
        self.trials.push(TrialRecord { size, purpose, steps, outcome, peak_bytes, peak_share, seconds });
        self.searched = self.searched.or(self.search_end().map(|_| self.trials.len()));
        &self.trials[self.trials.len() - 1]
    }

    /// Ends the search at the user's request.
    pub fn interrupt(&mut self) {
        self.cut_short(Stopped::Interrupted);
    }

    pub(crate) fn cut_short(&mut self, why: Stopped) {
        if self.next().is_some() || self.trials.last().is_some_and(|trial| trial.outcome == Outcome::Cancelled) {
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

    /// The result so far. Before the search is over, it reads as interrupted.
    pub fn report(&self) -> Report {
        let bounds = self.bounds();
        let stopped = match self.cut_short.or(self.search_end()).unwrap_or(Stopped::Interrupted) {
            Stopped::Converged | Stopped::MaxSize if bounds.passed.is_none() => Stopped::NothingFits,
            // A confirmation has found a limit below the largest size allowed.
            Stopped::MaxSize if bounds.failed.is_some() => Stopped::Converged,
            stopped => stopped,
        };
        let limited_by = self.limited_by(bounds);
        let recommended =
            self.confirmed().or_else(|| recommend::best_passed(&self.search, &self.trials, self.candidate()?));
        let inputs = recommended.zip(self.shapes()).and_then(|(size, shapes)| shapes.resolve(size).ok());
        let Description { framework, device, model, parameters, memory, warnings, .. } = self.description.clone();
        let mut report = Report {
            schema: 1,
            largest: bounds.passed,
            smallest_failed: bounds.failed,
            recommended,
            confirmed: self.confirmed().is_some(),
            stopped,
            limited_by,
            too_much: (stopped == Stopped::NothingFits && limited_by == Some(LimitedBy::Memory))
                .then(|| if self.trials.iter().any(TrialRecord::fits) { TooMuch::Leak } else { TooMuch::FirstSample })
                .filter(|_| self.search.required.is_none()),
            cached: self.search.hint.is_some(),
            hint: (self.search_end().filter(|&end| end != Stopped::MaxTrials))
                .map(|_| Hint::of(&self.search, self.search_trials(), &self.guide())),
            accumulation: (recommended.zip(self.search.effective_batch))
                .and_then(|(size, batch)| Accumulation::reaching(batch, size, self.search.gpus)),
            throughput: throughput::curve(self.timed_trials()),
            axis: self.shapes().and_then(ShapeSpec::axis).map(str::to_owned),
            mode: self.search.mode,
            framework,
            device,
            model,
            parameters,
            memory,
            inputs: inputs.unwrap_or_default(),
            warnings,
            trials: self.trials.clone(),
        };
        report.warnings.extend(warnings::about(&report, &self.search, &self.guide(), self.candidate()));
        report
    }

    /// First the limit is found, then sizes are timed if speed is the objective, and then one is confirmed.
    fn next(&self) -> Option<Trial> {
        let (search, trials, bounds) = (&self.search, &self.trials, self.bounds());
        let usual_steps = search.confirm_steps();
        if let Some(size) = search.required {
            return trials.is_empty().then(|| Trial::new(size).with_steps(usual_steps).with_purpose(Purpose::Confirm));
        }
        if self.searched.is_none() {
            let size = match search.hint.and_then(|hint| hint.next_size(search, trials, bounds, self.max())) {
                Some(size) => size,
                None if trials.is_empty() => self.first_size(),
                None => step::next_size(search, trials, bounds, &self.guide(), self.max()),
            };
            return Some(Trial::new(size).with_steps(search.steps));
        }
        let last_confirmation = trials.last().filter(|trial| trial.purpose == Purpose::Confirm);
        if search.objective == Objective::Throughput && last_confirmation.is_none() {
            let ceiling = recommend::candidate(search, self.search_trials(), &self.guide(), None)?;
            if let Some(size) = throughput::next_size(self.timed_trials(), bounds.floor, ceiling) {
                return Some(Trial::new(size).with_steps(search.steps.max(throughput::STEPS)));
            }
        }
        let (size, steps) = match self.confirmed() {
            Some(size) => {
                let pools = &self.description.memory;
                // A longer run has had the time to show its worst.
                let is_narrow =
                    last_confirmation?.steps <= usual_steps && creep::ate_the_headroom(search, trials, pools);
                match recommend::step_below(search, trials, size).filter(|_| is_narrow) {
                    Some(smaller) => (smaller, last_confirmation?.steps),
                    None => (size, creep::longer_run(search, trials, pools)?),
                }
            }
            None => (self.candidate()?, last_confirmation.map_or(usual_steps, |trial| trial.steps)),
        };
        search.confirm.then(|| Trial::new(size).with_steps(steps).with_purpose(Purpose::Confirm))
    }

    fn first_size(&self) -> u64 {
        let (search, max) = (&self.search, self.max());
        let guess = || search.first_guess.as_ref()?.size(&self.description, self.shapes()?, search.min, max);
        search
            .start
            .or_else(|| guess().filter(|_| search.memory_guide))
            .unwrap_or(step::DEFAULT_START)
            .clamp(search.min, max)
    }

    fn candidate(&self) -> Option<u64> {
        let knee = throughput::knee(&throughput::curve(self.timed_trials()));
        recommend::candidate(&self.search, &self.trials, &self.guide(), knee)
    }

    fn search_trials(&self) -> &[TrialRecord] {
        &self.trials[..self.searched.unwrap_or(self.trials.len())]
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

    /// Why no further search trial is needed, if none is.
    fn search_end(&self) -> Option<Stopped> {
        let trials = self.search_trials();
        let Bounds { floor, passed, failed } = Bounds::of(trials, self.search.min);
        match (passed, failed) {
            (Some(passed), _) if passed >= self.max() => Some(Stopped::MaxSize),
            (Some(passed), Some(failed)) if failed - passed <= step::resolution(&self.search, passed) => {
                Some(Stopped::Converged)
            }
            (None, _) if floor >= failed.unwrap_or(self.max() + 1) => Some(Stopped::NothingFits),
            _ => (trials.len() >= self.search.max_trials).then_some(Stopped::MaxTrials),
        }
    }

    fn guide(&self) -> Guide {
        Guide::new(&self.search, self.search_trials(), &self.description.memory)
    }

    fn model_limit(&self) -> Option<u64> {
        self.shapes()?.max_size()
    }

    fn max(&self) -> u64 {
        self.search.max().min(self.model_limit().unwrap_or(u64::MAX))
    }

    fn confirmed(&self) -> Option<u64> {
        self.trials.last().filter(|trial| trial.purpose == Purpose::Confirm && trial.fits()).map(|trial| trial.size)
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

    fn limited_by(&self, bounds: Bounds) -> Option<LimitedBy> {
        let Some(failed) = bounds.failed else {
            return self.model_limit().filter(|&limit| bounds.passed == Some(limit)).map(|_| LimitedBy::SizeLimit);
        };
        let trial = self.trials.iter().rfind(|trial| trial.size == failed && trial.outcome.failure().is_some())?;
        Some(match trial.outcome {
            Outcome::OutOfMemory(_) => LimitedBy::Memory,
            Outcome::TimedOut(_) => LimitedBy::Timeout,
            _ => LimitedBy::SizeLimit,
        })
    }
}
