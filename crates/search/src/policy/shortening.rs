//! What makes a search short: a forecast from its first trial, and trials that end before their last step.

use batchfit_backend::{Input, StopRule, Trial};

use super::Policy;
use super::choosing::Phase;
use crate::settings::DEFAULT_STEPS;
use crate::{Objective, recommend};

impl Policy {
    /// Whether the next trial is to tell its allocations. Noting them takes a little memory, so that is left to a
    /// first trial which is not meant to be near the limit.
    pub(super) fn wants_allocations(&self) -> bool {
        let search = &self.search;
        let starts_low = search.memory_guide && search.start.is_none() && search.hint.is_none();
        let is_first = self.phase == Phase::Narrow && self.bounds().passed.is_none();
        self.checks_limit && self.description.tells_allocations && starts_low && is_first && self.searches_batch()
    }

    pub(super) fn stop_rule(&self, trial: &Trial) -> Option<StopRule> {
        let (search, confirmations) = (&self.search, self.confirmations());
        // A step that is timed has to follow one that warms up, and batches in flight are counted after the trial.
        let is_plain = search.max_step_time.is_none() && search.concurrency == 1;
        if !is_plain || !self.has_regular_steps() || confirmations.runs_disagree() {
            return None;
        }
        match self.phase {
            Phase::Narrow | Phase::Spare(_) if search.steps == DEFAULT_STEPS => Some(StopRule::Repeating),
            Phase::Confirm if search.confirm_steps.is_none() && search.steps == DEFAULT_STEPS => {
                confirmations.drift.stop_rule(trial.size, trial.steps)
            }
            _ => None,
        }
    }

    /// A size to run only so that there is one to recommend. A forecast leaps from its first size to the limit, and
    /// without a confirmation no size between them would have passed.
    pub(super) fn spare_size(&self) -> Option<u64> {
        let has_leapt = self.forecast.is_some() && !self.search.confirm && self.search.objective == Objective::Size;
        let size = self.candidate().filter(|_| has_leapt && !self.is_out_of_trials())?;
        let best = recommend::best_passed(&self.search, &self.trials, size)?;
        let is_untried = self.trials.iter().all(|trial| trial.size != size);
        (is_untried && !(recommend::below(size, self.search.headroom)..=size).contains(&best)).then_some(size)
    }

    pub(super) fn has_regular_steps(&self) -> bool {
        let remembered = || self.search.hint.is_some_and(|hint| hint.is_regular);
        self.forecast.as_ref().map_or_else(remembered, |forecast| forecast.allocations.are_regular)
    }

    /// Only the batch scales every tensor in proportion. A workload that makes its own inputs is taken to mean it.
    fn searches_batch(&self) -> bool {
        let Some(shapes) = self.shapes() else { return true };
        let of_a_sample = |size| -> Option<Vec<Vec<u64>>> {
            let rest = |input: Input| input.shape.into_iter().skip(1).collect();
            Some(shapes.resolve(size).ok()?.into_iter().map(rest).collect())
        };
        let least = self.search.allowed_from(self.search.min).unwrap_or(1);
        of_a_sample(least).is_some_and(|sample| Some(sample) == of_a_sample(least.saturating_mul(2)))
    }
}
