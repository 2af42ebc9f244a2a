//! The search as a state machine: ask for a trial, run it, tell its outcome.

use std::time::Duration;

use batchfit_backend::{Description, Failure, Outcome, Peak, Pool, Purpose, Trial};
use batchfit_spec::ShapeSpec;
use bytesize::ByteSize;

use crate::bounds::Bounds;
use crate::guide::Guide;
use crate::{LimitedBy, Report, Search, SearchError, Stopped, TooMuch, TrialRecord, recommend, step, warnings};

/// Decides which size to try next. It is a function of the trials so far, so a search can be replayed from its log.
///
/// ```
/// use std::time::Duration;
/// use batchfit_backend::{Description, Failure, Measurement, Outcome};
/// use batchfit_search::{Policy, Search};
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
    cut_short: Option<Stopped>,
}

impl Policy {
    /// Starts a search of the backend that gave `description`.
    pub fn new(search: &Search, description: Description) -> Result<Self, SearchError> {
        let shapes = search.check(description.signature.as_ref())?;
        Ok(Self { shapes, ..Self::without_inputs(search, description) })
    }

    pub(crate) fn without_inputs(search: &Search, description: Description) -> Self {
        Self { search: search.clone(), description, shapes: None, trials: Vec::new(), cut_short: None }
    }

    /// The next trial, or `None` when the search is over. `elapsed` is the time since it began.
    pub fn ask(&mut self, elapsed: Duration) -> Result<Option<Trial>, SearchError> {
        let Some((size, purpose)) = self.next().filter(|_| self.cut_short.is_none()) else { return Ok(None) };
        if self.search.time_limit.is_some_and(|limit| elapsed >= limit) {
            self.cut_short = Some(Stopped::TimeLimit);
            return Ok(None);
        }
        let steps = match purpose {
            Purpose::Confirm => self.search.confirm_steps.unwrap_or(self.search.steps.saturating_mul(4)),
            _ => self.search.steps,
        };
        let inputs = self.shapes.as_ref().map(|shapes| shapes.resolve(size)).transpose()?.unwrap_or_default();
        Ok(Some(
            Trial::new(size).with_mode(self.search.mode).with_steps(steps).with_inputs(inputs).with_purpose(purpose),
        ))
    }

    /// Records what a trial showed, and how long it took.
    pub fn tell(&mut self, trial: &Trial, outcome: Outcome, took: Duration) -> &TrialRecord {
        let fullest = self.fullest_pool(&outcome);
        let (peak_bytes, peak_share) = fullest.map(|(pool, peak)| (peak, share(pool, peak))).unzip();
        let outcome = match fullest {
            // Some drivers spill to the host instead of failing, and a budget may lie below the device's own limit.
            Some((pool, peak)) if peak > pool.capacity_bytes => Outcome::OutOfMemory(Failure::new(format!(
                "the peak of {} is above the {} that {} may hold",
                ByteSize(peak),
                ByteSize(pool.capacity_bytes),
                pool.name
            ))),
            _ => outcome,
        };
        let (size, purpose, steps, seconds) = (trial.size, trial.purpose, trial.steps, took.as_secs_f64());
        self.trials.push(TrialRecord { size, purpose, steps, outcome, peak_bytes, peak_share, seconds });
        &self.trials[self.trials.len() - 1]
    }

    /// Ends the search at the user's request.
    pub fn interrupt(&mut self) {
        self.cut_short(Stopped::Interrupted);
    }

    pub(crate) fn cut_short(&mut self, why: Stopped) {
        if self.next().is_some() {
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
            stopped => stopped,
        };
        let limited_by = self.limited_by(bounds);
        let recommended = self.confirmed().or_else(|| recommend::best_passed(&self.search, &self.trials));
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
                .then_some(TooMuch::FirstSample),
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
        report.warnings.extend(warnings::about(&report, &self.search, &self.guide()));
        report
    }

    fn next(&self) -> Option<(u64, Purpose)> {
        match self.search_end() {
            None => Some((
                step::next_size(&self.search, &self.trials, self.bounds(), &self.guide(), self.max()),
                Purpose::Search,
            )),
            Some(_) if !self.search.confirm || self.confirmed().is_some() => None,
            Some(_) => Some((recommend::candidate(&self.search, &self.trials)?, Purpose::Confirm)),
        }
    }

    fn search_trials(&self) -> &[TrialRecord] {
        &self.trials[..self.trials.iter().take_while(|trial| trial.purpose == Purpose::Search).count()]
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
        Guide::new(self.search_trials(), &self.description.memory)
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

fn share(pool: &Pool, peak_bytes: u64) -> f64 {
    peak_bytes as f64 / pool.capacity_bytes.max(1) as f64
}
