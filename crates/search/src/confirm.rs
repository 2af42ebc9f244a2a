//! Chooses the next confirmation, once the limit is found.

use batchfit_backend::{Description, Purpose, StopReason};

use crate::creep::{self, Creep};
use crate::drift::Drift;
use crate::leak::{self, Finding};
use crate::settings::LONGER;
use crate::{Search, TrialRecord, doubt, recommend};

pub(crate) struct Confirmations<'a> {
    pub search: &'a Search,
    pub trials: &'a [TrialRecord],
    pub description: &'a Description,
    /// Whether a size has both failed and passed.
    pub overruled: bool,
    pub drift: Drift<'a>,
}

impl<'a> Confirmations<'a> {
    /// The size and the steps of the next one. `candidate` is the size that the headroom and the failures so far allow.
    pub(crate) fn next(&self, candidate: Option<u64>) -> Option<(u64, u32)> {
        let Self { search, trials, description, .. } = *self;
        let usual = search.confirm_steps();
        let mut steps = self.runs().map(|trial| trial.steps).fold(usual, u32::max);
        if search.confirm_steps.is_none() && self.runs_disagree() {
            steps = creep::longest_steps(search);
        }
        let Some(pass) = self.last_pass() else { return Some((self.first_choice(candidate?), steps)) };
        let (size, is_settled) = (pass.size, pass.stop_reason() == Some(StopReason::Settled));
        if pass.stop_reason() == Some(StopReason::TooTight) {
            return Some((self.smaller_than(pass)?, usual));
        }
        if search.confirm_steps.is_none()
            && !is_settled
            && !self.overruled
            && creep::lacks_baseline(search, trials, &description.memory)
        {
            return Some((size, search.steps));
        }
        // A longer run has had the time to show its worst, unless its peak is a matter of chance.
        let may_be_luck = steps == usual || doubt::readings_are_random(trials, &description.memory);
        let is_narrow = may_be_luck && creep::ate_the_headroom(search, trials, &description.memory);
        if is_narrow && let Some(smaller) = self.smaller_than(pass) {
            return Some((smaller, usual));
        }
        if let Some(larger) = candidate.and_then(|most| self.drift.above(pass, most)) {
            return Some((larger, usual));
        }
        let has_lasted = self.runs().any(|trial| trial.fits() && trial.size >= size && trial.steps >= steps);
        if search.confirm_steps.is_some() || (is_settled && !self.runs_disagree()) {
            return None;
        }
        match self.finding() {
            Some(Finding::Needs(steps)) => Some((size, steps)),
            Some(_) => None,
            None if !has_lasted => Some((size, steps)),
            None => {
                let longer = steps.saturating_mul(LONGER);
                (longer > steps && longer <= creep::longest_steps(search) && self.may_fill(longer))
                    .then_some((size, longer))
            }
        }
    }

    /// The size of the last trial, if that is a confirmation that passed and was not cut short for lack of room.
    pub(crate) fn confirmed(&self) -> Option<u64> {
        self.last_pass().filter(|pass| pass.stop_reason() != Some(StopReason::TooTight)).map(|pass| pass.size)
    }

    /// `candidate`, or less where the host's allocator is expected to take the headroom.
    fn first_choice(&self, candidate: u64) -> u64 {
        let remembered = self.search.hint.and_then(|hint| hint.size_that_held(self.search, self.trials));
        remembered.filter(|&size| size <= candidate).unwrap_or_else(|| self.drift.lowered(candidate))
    }

    fn last_pass(&self) -> Option<&'a TrialRecord> {
        self.trials.last().filter(|trial| trial.purpose == Purpose::Confirm && trial.fits())
    }

    fn smaller_than(&self, pass: &TrialRecord) -> Option<u64> {
        self.drift.below(pass).or_else(|| recommend::step_below(self.search, self.trials, pass.size))
    }

    /// The growth that no size outlasts, if there is one.
    pub(crate) fn leak(&self) -> Option<Creep<'a>> {
        match self.finding()? {
            Finding::Leaks(creep) => Some(creep),
            _ => None,
        }
    }

    pub(crate) fn runs_disagree(&self) -> bool {
        self.overruled || doubt::runs_disagree(self.search, self.trials, &self.description.memory)
    }

    fn runs(&self) -> impl Iterator<Item = &'a TrialRecord> + use<'a> {
        self.trials.iter().filter(|trial| trial.purpose == Purpose::Confirm)
    }

    /// Whether the last confirmation showed growth that a run of so many `steps` should look into.
    fn may_fill(&self, steps: u32) -> bool {
        let Self { search, trials, description, .. } = *self;
        let is_growing = |creep: Creep<'_>| {
            let usual_or_longer = self.runs().filter(|run| run.steps >= search.confirm_steps());
            usual_or_longer.count() > 1 && steps == creep::longest_steps(search) || creep.matters(search, steps)
        };
        creep::seen(search, trials, &description.memory).is_some_and(is_growing)
            || leak::is_suspected(trials, description)
    }

    /// `None` unless the confirmed size has passed the longest run, and held more there than in a shorter one.
    fn finding(&self) -> Option<Finding<'a>> {
        let Self { search, trials, description, .. } = *self;
        let size = self.confirmed().filter(|_| search.confirm_steps.is_none() && search.required.is_none())?;
        let is_longest = |it: &TrialRecord| {
            (it.purpose, it.size, it.steps) == (Purpose::Confirm, size, creep::longest_steps(search))
        };
        let longest = trials.iter().rposition(is_longest)?;
        creep::seen(search, &trials[..=longest], &description.memory)?;
        // Readings that scatter can line up by chance.
        if doubt::readings_are_random(trials, &description.memory) {
            return Some(Finding::Settles);
        }
        Some(leak::judge(search, trials, &description.memory, size))
    }
}
