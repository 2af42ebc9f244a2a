//! Any program as a workload: one run of it is one trial.

use std::ffi::OsString;
use std::time::Duration;

use batchfit_backend::{BackendError, Deadlines, Description, Measurement, Outcome, Trial, TrialBackend};
use batchfit_memory::Gpu;

use crate::budget::Budget;
use crate::death;
use crate::launch::Launch;
use crate::log::{Log, Patterns, compile, is_certain};
use crate::meter::{GpuMeter, Limits, Meter};
use crate::pipes::Kind;
use crate::process::{Event, Process};

const PLACEHOLDERS: [&str; 2] = ["{batch}", "{size}"];
/// A program that logged a failure may hang, as ranks do when one of them has died. It gets this long to end by itself.
const CERTAIN_FAILURE_GRACE: Duration = Duration::from_millis(250);
/// Longer, because what follows may show another cause.
const SUSPECTED_FAILURE_GRACE: Duration = Duration::from_secs(3);

/// A program that is started once for each trial. It passes by exiting with 0, unless its output tells of running out
/// of memory.
///
/// `{batch}` in an argument becomes the size. The environment has `BATCHFIT_SIZE`, and `BATCHFIT_STEPS` for how many
/// steps are enough.
#[derive(Clone, Debug)]
#[must_use]
pub struct Command {
    launch: Launch,
    budget: Budget,
    patterns: Patterns,
    ok_after: Option<Duration>,
    deadlines: Deadlines,
    described: Option<Described>,
}

#[derive(Clone, Debug)]
struct Described {
    description: Description,
    limits: Limits,
    gpus: Vec<Gpu>,
}

impl Command {
    /// The workload that `program` runs. No shell reads the arguments.
    pub fn new(program: impl Into<OsString>, args: impl IntoIterator<Item: Into<OsString>>) -> Self {
        let (budget, patterns, deadlines) = Default::default();
        Self { launch: Launch::new(program, args), budget, patterns, ok_after: None, deadlines, described: None }
    }

    /// Sets the memory budget, which holds for the program and its descendants together.
    pub fn with_budget(self, budget: Budget) -> Self {
        Self { budget, described: None, ..self }
    }

    /// Sets an environment variable of the program.
    pub fn with_env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.launch.env.push((name.into(), value.into()));
        Self { described: None, ..self }
    }

    /// Passes a trial, and ends the program, as soon as a line of its output matches this regular expression.
    pub fn with_ok_pattern(mut self, pattern: &str) -> Result<Self, BackendError> {
        self.patterns.ok = Some(compile(pattern)?);
        Ok(self)
    }

    /// Passes a trial, and ends the program, once it has run this long without a failure. With an ok-pattern, the time
    /// counts from the match.
    pub fn with_ok_after(self, duration: Duration) -> Self {
        Self { ok_after: Some(duration), ..self }
    }

    /// Counts a line of output that matches this regular expression as running out of memory.
    pub fn with_oom_pattern(mut self, pattern: &str) -> Result<Self, BackendError> {
        self.patterns.out_of_memory = Some(compile(pattern)?);
        Ok(self)
    }

    fn described(&mut self) -> Result<&Described, BackendError> {
        let described = match self.described.take() {
            Some(described) => described,
            None => {
                let (allowance, mut description) = (self.budget.fix(&self.launch), Description::new());
                allowance.gpus.require_device()?;
                let limits = allowance.apply(&mut description, &[])?;
                Described { description, limits, gpus: allowance.gpus.visible().to_vec() }
            }
        };
        Ok(self.described.insert(described))
    }

    fn start(&mut self, trial: &Trial) -> Result<Process, BackendError> {
        let size = trial.size.to_string();
        let mut launch = self.launch.clone();
        for arg in &mut launch.args {
            if let Some(text) = arg.to_str() {
                *arg = PLACEHOLDERS.iter().fold(text.to_owned(), |text, name| text.replace(name, &size)).into();
            }
        }
        let mut command = launch.command();
        command.env("BATCHFIT_SIZE", size).env("BATCHFIT_STEPS", trial.steps.to_string());
        let Described { limits, gpus, .. } = self.described()?.clone();
        let mut meter = Meter::new(limits.host_bytes, GpuMeter::new(&gpus, &self.deadlines));
        meter.hold_to(limits);
        Process::start(command, Kind::Command, self.patterns.clone(), meter)
            .map_err(|error| launch.cannot_start(&error))
    }

    fn await_outcome(&self, process: &mut Process) -> Result<Outcome, BackendError> {
        let (mut failed_at, mut ok_at) = (None, self.patterns.ok.is_none().then_some(Duration::ZERO));
        let ok_after = self.ok_after.or(self.patterns.ok.as_ref().map(|_| Duration::ZERO));
        loop {
            match process.poll(&self.deadlines) {
                Some(Event::Ended(outcome)) => return Ok(outcome),
                Some(Event::Exited(exit)) => {
                    process.meter.host.note_exit(exit);
                    let log = process.log();
                    return match process.meter.over_budget() {
                        Some(failure) => Ok(Outcome::OutOfMemory(failure)),
                        None if exit.code == Some(0) => self.judge_success(&log),
                        None => death::judge(exit, &log, "the command", ""),
                    };
                }
                Some(Event::Reply(_)) | None => {}
            }
            let (log, now) = (process.log(), process.clock.running());
            if let Some(outcome) = log.size_failure().filter(rules_out_a_pass) {
                let grace = if is_certain(&outcome) { CERTAIN_FAILURE_GRACE } else { SUSPECTED_FAILURE_GRACE };
                if now >= *failed_at.get_or_insert(now) + grace {
                    return Ok(outcome);
                }
                continue;
            }
            ok_at = ok_at.or(log.saw_ok().then_some(now));
            if ok_at.zip(ok_after).is_some_and(|(since, long_enough)| now - since >= long_enough) {
                return self.judge_success(&log);
            }
        }
    }

    fn judge_success(&self, log: &Log) -> Result<Outcome, BackendError> {
        match (log.survived_failure().filter(rules_out_a_pass), &self.patterns.ok) {
            (Some(outcome), _) => Ok(outcome),
            (None, Some(pattern)) if !log.saw_ok() => Err(BackendError::workload(death::with_last_words(
                format!("the command exited with code 0, but no line matched the ok-pattern `{pattern}`"),
                log,
            ))),
            (None, _) => {
                let mut pass = Measurement::new();
                pass.memory.extend(log.peaks().cloned());
                self.budget.lower_declared(&mut pass.memory);
                Ok(Outcome::Fits(pass))
            }
        }
    }
}

impl TrialBackend for Command {
    fn describe(&mut self) -> Result<Description, BackendError> {
        Ok(self.described()?.description.clone())
    }

    fn run(&mut self, trial: &Trial) -> Result<Outcome, BackendError> {
        let mut process = self.start(trial)?;
        let outcome = self.await_outcome(&mut process)?;
        let outcome = process.meter.conclude(outcome);
        if outcome.measurement().is_none() || !process.is_running() {
            return Ok(outcome);
        }
        // A failure may be in output that is not yet read, or in a line that is not yet ended. What is merely
        // suspected from here on, such as a launcher's SIGKILL, comes of ending the program.
        process.end();
        process.read_to_end(&self.deadlines);
        let late_failure = process.log().survived_failure().filter(is_certain);
        Ok(late_failure.unwrap_or(outcome))
    }

    fn set_deadlines(&mut self, deadlines: Deadlines) {
        self.deadlines = deadlines;
    }

    fn identity(&self) -> Option<String> {
        Some(format!("{} {:?}", self.launch.identity(), (&self.budget, &self.patterns, self.ok_after)))
    }
}

/// Whether a logged failure counts although the program goes on, as one does that skips the batch.
fn rules_out_a_pass(outcome: &Outcome) -> bool {
    matches!(outcome, Outcome::OutOfMemory(_)) || is_certain(outcome)
}
