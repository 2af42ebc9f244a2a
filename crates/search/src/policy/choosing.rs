//! Which trial comes next.

use batchfit_backend::{Purpose, Trial};

use super::Policy;
use crate::bounds::Bounds;
use crate::confirm::Confirmations;
use crate::settings::DEFAULT_MAX;
use crate::sign::Evidence;
use crate::{Objective, Stopped, doubt, recommend, step, throughput};

/// How far a control lies from the sizes that have passed, as a factor.
const CONTROL_DISTANCE: u64 = 16;

impl Policy {
    /// First the limit is found and checked, then sizes are timed if speed is the objective, and then one is confirmed.
    pub(super) fn next(&self) -> Option<Trial> {
        let search = &self.search;
        let confirmation = |size, steps| Trial::new(size).with_steps(steps).with_purpose(Purpose::Confirm);
        if let Some(size) = search.required.filter(|_| self.trials.is_empty()) {
            return Some(confirmation(size, search.confirm_steps()));
        }
        if self.searched.is_none() && search.required.is_none() {
            let second_run = self.second_run();
            let mut trial = Trial::new(second_run.or_else(|| self.next_search_size())?).with_steps(search.steps);
            trial.afresh = second_run.is_some();
            return Some(trial);
        }
        if let Some(size) = self.control() {
            return Some(Trial::new(size).with_steps(search.steps));
        }
        if search.required.is_some() || self.evidence().lacks_sign() {
            return None;
        }
        if let Some(size) = self.next_timed_size() {
            return Some(Trial::new(size).with_steps(search.steps.max(throughput::STEPS)));
        }
        let (size, steps) = self.confirmations().next(self.candidate()).filter(|_| search.confirm)?;
        Some(confirmation(size, steps))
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
        let guess = || search.first_guess.as_ref()?.size(&self.description, self.shapes()?, search.min, self.max());
        search.start.or_else(|| guess().filter(|_| search.memory_guide)).unwrap_or(step::DEFAULT_START)
    }

    fn next_timed_size(&self) -> Option<u64> {
        if self.search.objective != Objective::Throughput || self.trials.last()?.purpose == Purpose::Confirm {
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

    fn is_out_of_trials(&self) -> bool {
        // Those that no longer count were run all the same.
        self.search_trials().len() + self.log.len() - self.trials.len() >= self.search.max_trials
    }

    /// The size of the failure that ends the search, if that has to be seen again before it is believed.
    pub(super) fn second_run(&self) -> Option<u64> {
        let is_due = self.checks_limit && self.search.required.is_none() && !self.is_out_of_trials();
        let size = self.bounds().failed.filter(|_| is_due && self.search_end().is_some())?;
        doubt::needs_second_run(&self.search, &self.trials, &self.description.memory, size).then_some(size)
    }

    /// A size to run only to see whether it takes other memory than those that passed, where nothing else shows that.
    pub(super) fn control(&self) -> Option<u64> {
        let evidence = self.evidence();
        if self.searched.is_none() || !evidence.lacks_sign() {
            return None;
        }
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
        Confirmations { search, trials, description, overruled: *overruled }
    }

    pub(super) fn candidate(&self) -> Option<u64> {
        let knee = throughput::knee(&throughput::curve(self.timed_trials()));
        recommend::candidate(&self.search, &self.trials, &self.guide(), knee)
    }
}
