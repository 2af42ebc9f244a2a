//! Which trial comes next.

use batchfit_backend::{Pool, Purpose, Trial};

use super::Policy;
use crate::bounds::Bounds;
use crate::confirm::Confirmations;
use crate::drift::Drift;
use crate::settings::DEFAULT_MAX;
use crate::sign::Evidence;
use crate::{Objective, Search, Stopped, doubt, recommend, step, throughput};

/// How far a control lies from the sizes that have passed, as a factor.
const CONTROL_DISTANCE: u64 = 16;
/// The first size of a search that forecasts. Few of a model's own dimensions have this factor, so a block that has it
/// is the batch's.
const FORECAST_START: u64 = 5;

/// What the next trial is for. A search passes through these from top to bottom, and skips those that it does not need.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Phase {
    /// Confirms the one size that the user requires, in place of a search.
    Require(u64),
    /// Moves the bounds towards each other.
    Narrow,
    /// Repeats, in a fresh process, the failure that the limit rests on. If it passes, narrowing resumes.
    Repeat(u64),
    /// Runs the size to recommend, where no confirmation will.
    Spare(u64),
    /// Looks for a sign that the size does something. Without one the search ends here.
    Control,
    /// Times a size, when speed is the objective.
    Time(u64),
    /// Runs the size to recommend afresh and for longer, and steps down until one holds.
    Confirm,
    Done,
}

impl Phase {
    pub(super) fn first(search: &Search) -> Self {
        search.required.map_or(Self::Narrow, Self::Require)
    }
}

impl Policy {
    pub(super) fn next(&self) -> Option<Trial> {
        let search = &self.search;
        let trial = |size| Trial::new(size).with_steps(search.steps);
        let confirmation = |(size, steps)| Trial::new(size).with_steps(steps).with_purpose(Purpose::Confirm);
        match self.phase {
            Phase::Require(size) => Some(confirmation((size, search.confirm_steps()))),
            Phase::Narrow => self.next_search_size().map(trial),
            Phase::Repeat(size) => {
                let mut trial = trial(size);
                trial.afresh = true;
                Some(trial)
            }
            Phase::Spare(size) => Some(trial(size)),
            Phase::Control => self.control().map(trial),
            Phase::Time(size) => Some(trial(size).with_steps(search.steps.max(throughput::STEPS))),
            Phase::Confirm => self.confirmations().next(self.candidate()).map(confirmation),
            Phase::Done => None,
        }
    }

    /// The phase that follows the trial just recorded.
    pub(super) fn next_phase(&self) -> Phase {
        match self.phase {
            Phase::Require(_) if self.trials.is_empty() => self.phase,
            Phase::Narrow | Phase::Repeat(_) | Phase::Spare(_) if self.search_end().is_none() => Phase::Narrow,
            Phase::Narrow | Phase::Repeat(_) if let Some(size) = self.size_to_repeat() => Phase::Repeat(size),
            Phase::Narrow | Phase::Repeat(_) if let Some(size) = self.spare_size() => Phase::Spare(size),
            _ if self.evidence().lacks_sign() => Phase::Control,
            _ if self.search.required.is_some() => Phase::Done,
            Phase::Confirm => Phase::Confirm,
            _ if let Some(size) = self.next_timed_size() => Phase::Time(size),
            _ if self.search.confirm => Phase::Confirm,
            _ => Phase::Done,
        }
    }

    fn next_search_size(&self) -> Option<u64> {
        let (search, trials, bounds, max) = (&self.search, &self.trials, self.bounds(), self.max());
        let (lowest, highest) = bounds.untried(max);
        if lowest > highest {
            return None;
        }
        let wanted = match search.hint.and_then(|hint| hint.next_size(search, trials, bounds, max)) {
            Some(size) => size,
            None if trials.is_empty() => self.first_size(),
            None => step::next_size(search, trials, bounds, &self.guide(), max),
        };
        search.allowed_near(wanted, lowest, highest)
    }

    fn first_size(&self) -> u64 {
        let search = &self.search;
        let first_guess = || {
            search.first_guess.as_ref()?.size(
                &self.description,
                self.shapes()?,
                search.concurrency,
                (search.min, self.max()),
            )
        };
        let guess = || first_guess().filter(|_| search.memory_guide);
        if !self.wants_allocations() {
            return search.start.or_else(guess).unwrap_or(step::DEFAULT_START);
        }
        // A CPU's step takes as long as its batch is large. A device's is quick, and a reading near its limit tells more.
        let is_on_host = self.description.memory.iter().all(|pool| pool.name == Pool::HOST);
        guess().filter(|&size| size < FORECAST_START || !is_on_host).unwrap_or(FORECAST_START)
    }

    fn next_timed_size(&self) -> Option<u64> {
        if self.search.objective != Objective::Throughput {
            return None;
        }
        let ceiling = recommend::candidate(&self.search, self.search_trials(), &self.guide(), None)?;
        throughput::next_size(&self.search, self.timed_trials(), self.bounds().floor, ceiling)
    }

    /// Why no further size needs to be searched, if none does.
    pub(super) fn search_end(&self) -> Option<Stopped> {
        let trials = self.search_trials();
        let bounds @ Bounds { passed, failed, .. } = Bounds::of(trials, self.search.min);
        let (lowest, highest) = bounds.untried(self.max());
        let is_exhausted = self.search.allowed_from(lowest).is_none_or(|size| size > highest);
        match (passed, failed) {
            (Some(_), None) if is_exhausted || self.evidence().is_hopeless() => Some(Stopped::MaxSize),
            (Some(passed), Some(failed))
                if is_exhausted || failed - passed <= step::resolution(&self.search, passed) =>
            {
                Some(Stopped::Converged)
            }
            (None, _) if is_exhausted => Some(Stopped::NothingFits),
            _ => self.is_out_of_trials().then_some(Stopped::MaxTrials),
        }
    }

    pub(super) fn is_out_of_trials(&self) -> bool {
        // Trials that were dropped from `trials` remain in the log, and count against the maximum too.
        self.search_trials().len() + self.log.len() - self.trials.len() >= self.search.max_trials
    }

    /// The size of the failure that ends the search, if that has to be seen again before it is believed.
    fn size_to_repeat(&self) -> Option<u64> {
        let size = self.bounds().failed.filter(|_| self.checks_limit && !self.is_out_of_trials())?;
        doubt::needs_second_run(&self.search, &self.trials, &self.description.memory, size).then_some(size)
    }

    /// The next control: a size far from those that passed, run only to see whether its peak differs from theirs.
    pub(super) fn control(&self) -> Option<u64> {
        if self.phase != Phase::Control {
            return None;
        }
        let evidence = self.evidence();
        let largest = evidence.largest();
        let is_new = |&size: &u64| self.trials.iter().chain(&self.controls).all(|trial| trial.size != size);
        // Below the minimum only where no size above it is small enough.
        let from = |floor| self.search.allowed_near(largest / CONTROL_DISTANCE, floor, largest / 2);
        let smaller = from(self.bounds().floor).or_else(|| from(1));
        // A required size is no bound on what may be tried, and a larger one that fails is a sign too.
        let is_open = self.search.required.is_some() && evidence.constant_batch().is_none();
        let larger = (is_open && largest < DEFAULT_MAX).then(|| DEFAULT_MAX.min(largest * CONTROL_DISTANCE));
        smaller.filter(|size| !evidence.has_small_size() && is_new(size)).or(larger.filter(is_new))
    }

    pub(super) fn evidence(&self) -> Evidence<'_> {
        let is_own_max = self.search.is_bounded() || self.model_limit().is_some();
        let is_bounded = is_own_max || self.bounds().passed < Some(self.max());
        Evidence::of(self.trials.iter().chain(&self.controls).filter(|_| self.checks_limit), is_bounded)
    }

    pub(super) fn confirmations(&self) -> Confirmations<'_> {
        let Self { search, trials, description, overruled, .. } = self;
        let confirmations_fragment = description.confirmations_fragment;
        let drift = Drift { search, trials, guide: self.guide(), confirmations_fragment };
        Confirmations { search, trials, description, overruled: *overruled, drift }
    }

    pub(super) fn candidate(&self) -> Option<u64> {
        let knee = throughput::knee(&throughput::curve(self.timed_trials()));
        recommend::candidate(&self.search, &self.trials, &self.guide(), knee)
    }
}
