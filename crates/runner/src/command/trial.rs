//! Watches one run of a command to its verdict.

use std::time::Duration;

use batchfit_backend::{BackendError, Deadlines, Failure, Measurement, Outcome};

use super::passing::{Passing, Sight, Standing, Terms};
use super::steps::Steps;
use crate::death;
use crate::log::{Log, is_certain};
use crate::platform::Exit;
use crate::process::{Event, Process};

/// A program that logged a failure may hang, as ranks do when one of them has died. It gets this long to end by itself.
const CERTAIN_FAILURE_GRACE: Duration = Duration::from_millis(250);
/// Longer, because what follows may show another cause.
const SUSPECTED_FAILURE_GRACE: Duration = Duration::from_secs(3);

pub(super) struct Run {
    pub process: Process,
    /// The steps that the hook has told of, and how many are wanted.
    pub steps: Option<(Steps, u32)>,
    pub terms: Terms,
    /// Whether a smaller size has made steps.
    pub smaller_passed: bool,
}

impl Run {
    pub(super) fn finish(&mut self, deadlines: &Deadlines) -> Result<Outcome, BackendError> {
        let outcome = self.await_outcome(deadlines.clone())?;
        let outcome = self.process.meter.conclude(outcome);
        if outcome.measurement().is_none() || !self.process.is_running() {
            return Ok(outcome);
        }
        // A failure may be in output that is not yet read, or in a line that is not yet ended. What is merely
        // suspected from here on, such as a launcher's SIGKILL, comes of ending the program.
        self.process.end();
        self.process.read_to_end(deadlines);
        let late_failure = self.process.log().survived_failure().filter(is_certain);
        Ok(late_failure.unwrap_or(outcome))
    }

    fn await_outcome(&mut self, mut deadlines: Deadlines) -> Result<Outcome, BackendError> {
        let (mut passing, mut failed_at) = (Passing::new(self.terms), None);
        loop {
            let event = self.process.poll(&deadlines);
            self.read_steps();
            match event {
                Some(Event::Ended(Outcome::TimedOut(_))) if self.is_loading() => return Err(self.never_began()),
                Some(Event::Ended(outcome)) => return Ok(outcome),
                Some(Event::Exited(exit)) => return self.judge_exit(exit),
                Some(Event::Reply(_)) | None => {}
            }
            let (log, clock) = (self.process.log(), &self.process.clock);
            if let Some(outcome) = log.survived_failure().and(log.size_failure()).filter(rules_out_a_pass) {
                let grace = if is_certain(&outcome) { CERTAIN_FAILURE_GRACE } else { SUSPECTED_FAILURE_GRACE };
                if clock.awake() >= *failed_at.get_or_insert(clock.awake()) + grace {
                    return Ok(outcome);
                }
                continue;
            }
            if log.is_queued() {
                // The clock has begun again, and so does what goes by it.
                (passing, failed_at) = (Passing::new(self.terms), None);
                continue;
            }
            let sight = Sight {
                reached_goal: log.unmatched_pattern().is_none()
                    && self.steps.as_ref().is_none_or(|(steps, wanted)| steps.made() >= *wanted),
                ends_in_exception: log.ends_in_exception(),
                held_bytes: self.process.meter.total_bytes(),
            };
            match passing.judge(sight, clock) {
                Standing::Undecided => {}
                Standing::RunningOn => deadlines.trial_timeout = None,
                Standing::Passed => return self.judge_success(&log),
                Standing::Crashed => {
                    let what = "the command raised an exception, and then neither worked nor exited";
                    return log.size_failure().ok_or_else(|| failed(what, &log));
                }
            }
        }
    }

    /// The trial's time begins with its first forward pass.
    fn read_steps(&mut self) {
        let was_loading = self.is_loading();
        self.steps.iter_mut().for_each(|(steps, _)| steps.read_on());
        if was_loading && !self.is_loading() {
            self.process.clock.restart();
        }
    }

    fn is_loading(&self) -> bool {
        self.steps.as_ref().is_some_and(|(steps, _)| !steps.have_begun())
    }

    fn never_began(&self) -> BackendError {
        failed("the script began no step within the trial timeout (raise it if it loads slowly)", &self.process.log())
    }

    fn judge_exit(&mut self, exit: Exit) -> Result<Outcome, BackendError> {
        self.process.meter.host.note_exit(exit);
        let log = self.process.log();
        match self.process.meter.over_budget() {
            Some(failure) => Ok(Outcome::OutOfMemory(failure)),
            None if exit.code == Some(0) => self.judge_success(&log),
            None => death::judge(exit, &log, "the command", ""),
        }
    }

    fn judge_success(&self, log: &Log) -> Result<Outcome, BackendError> {
        if let Some(outcome) = log.survived_failure().filter(rules_out_a_pass) {
            return Ok(outcome);
        }
        if let Some(pattern) = log.unmatched_pattern() {
            let what = format!("the command exited with code 0, but no line matched the ok-pattern `{pattern}`");
            return Err(failed(&what, log));
        }
        let mut pass = Measurement::new();
        pass.memory.extend(log.peaks().cloned());
        pass.no_step_seen = !(self.terms.has_goal || log.told_of_memory());
        match &self.steps {
            // A run that ends by itself before the count has shown all that it will ever do.
            Some((steps, _)) if steps.any_made() => steps.add_to(&mut pass),
            Some(_) if self.smaller_passed => {
                let message = "the script ended without a step, as one does whose data set is smaller than the batch";
                return Ok(Outcome::SizeLimit(Failure::suspected(message)));
            }
            Some(_) => {
                let what = "the command exited with code 0, but no torch.optim optimizer made a step. If it resumed a \
                            finished run, hide that with --empty DIR; if it is no PyTorch script, use --ok-pattern";
                return Err(failed(what, log));
            }
            None => {}
        }
        Ok(Outcome::Fits(pass))
    }
}

fn failed(what: &str, log: &Log) -> BackendError {
    BackendError::workload(death::with_last_words(what.to_owned(), log))
}

/// Whether a logged failure counts although the program goes on, as one does that skips the batch.
fn rules_out_a_pass(outcome: &Outcome) -> bool {
    matches!(outcome, Outcome::OutOfMemory(_)) || is_certain(outcome)
}
