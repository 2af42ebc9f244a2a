//! Runs a profile's trials, and keeps what they showed.

use std::time::Instant;

use batchfit_backend::{Description, Outcome, Trial, TrialBackend};
use batchfit_plan::ProfileTrial;

use super::readings::Readings;
use super::{Inputs, Lengths, MOST_TRIALS, cancelled};
use crate::{Event, Policy, Search, SearchError, TrialRecord, in_flight};

pub(super) struct Session<'a> {
    pub search: &'a Search,
    pub description: Description,
    pub inputs: Inputs,
    pub readings: Readings,
    pub trials: Vec<ProfileTrial>,
    backend: &'a mut dyn TrialBackend,
    observe: &'a mut dyn FnMut(Event<'_>),
    began: Instant,
}

impl<'a> Session<'a> {
    pub(super) fn open(
        search: &'a Search,
        backend: &'a mut dyn TrialBackend,
        observe: &'a mut dyn FnMut(Event<'_>),
    ) -> Result<Self, SearchError> {
        let began = Instant::now();
        backend.set_deadlines(search.deadlines(began, search.steps));
        backend.set_run(&search.run_for_backend());
        let description = backend.describe()?;
        let inputs = Inputs::new(search, description.signature.as_ref())?;
        observe(Event::Ready { description: &description, shapes: None });
        search.tell_phases(backend, observe);
        let readings = Readings::new(description.memory.clone());
        Ok(Self { search, description, inputs, readings, trials: Vec::new(), backend, observe, began })
    }

    pub(super) fn trials_left(&self) -> usize {
        MOST_TRIALS.saturating_sub(self.trials.len())
    }

    /// A search over the batch that starts from what earlier lengths showed of the fixed memory.
    pub(super) fn policy(&self, search: Search) -> Policy {
        let mut description = self.description.clone();
        description.memory = self.readings.pools().to_vec();
        Policy::without_inputs(&search.with_concurrency(1), description)
    }

    /// Runs `trial` at `lengths`, and tells `policy`, which judges its peaks.
    pub(super) fn run(
        &mut self,
        policy: &mut Policy,
        trial: Trial,
        lengths: Lengths,
    ) -> Result<TrialRecord, SearchError> {
        let deadlines = self.search.deadlines(self.began, trial.steps);
        if deadlines.cancelled() {
            return Err(cancelled(self.search));
        }
        let inputs = self.inputs.at(trial.size, lengths)?;
        let trial = trial.with_run(&self.search.run_for_backend()).with_inputs(inputs);
        (self.observe)(Event::Trying(&trial));
        self.backend.set_deadlines(deadlines);
        let started = Instant::now();
        let smaller_passed = policy.bounds().passed.is_some_and(|passed| passed < trial.size);
        let outcome = self.backend.run(&trial).or_else(|error| {
            let limit = policy.blame_size(&error).filter(|_| smaller_passed);
            limit.ok_or(SearchError::Backend { size: Some(trial.size), error, report: None })
        })?;
        if outcome == Outcome::Cancelled {
            return Err(cancelled(self.search));
        }
        in_flight::require_readings(self.search, &self.description.memory, &outcome)?;
        // Not left to the policy, whose pools hold the fixed memory of a step where the loaded model's is needed.
        let outcome = in_flight::scaled(self.search, &self.description, outcome);
        let record = policy.tell(&trial, outcome, started.elapsed()).clone();
        let mut kept = ProfileTrial::default();
        (kept.size, kept.seq_len, kept.target_len) = (record.size, lengths.source, lengths.target);
        (kept.purpose, kept.outcome, kept.seconds) = (record.purpose, record.outcome.name().to_owned(), record.seconds);
        (kept.peak_bytes, kept.peak_share) = (record.peak_bytes, record.peak_share);
        (self.observe)(Event::Profiled(&kept));
        self.search.tell_phases(self.backend, self.observe);
        self.trials.push(kept);
        Ok(record)
    }
}
