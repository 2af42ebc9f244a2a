//! The search's side of the worker protocol.

pub(crate) mod environment;
mod replies;
mod session;
mod warm;

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use batchfit_backend::{BackendError, Deadlines, Description, Outcome, PhaseTime, Purpose, Run, Trial, TrialBackend};

use serde::Serialize;

use self::session::Session;
use crate::budget::Budget;
use crate::launch::Launch;
use crate::log::{Patterns, compile};
use crate::secrets::Secrets;
use crate::workspace::FileRules;

/// A program that speaks the worker protocol. It stays warm between trials, is started again when it dies, and is
/// started afresh for a confirmation. Dropping this ends it; a clone has the same settings and a process of its own.
///
/// It runs in a shadow of the working folder and can write nowhere else, as a [`Command`](crate::Command) does. A copy
/// of your own program from [`isolate`](crate::isolate) is unguarded.
#[must_use]
pub struct Worker {
    settings: Settings,
    deadlines: Deadlines,
    session: Option<Session>,
}

/// Makes the first line for an interpreter that is to become a worker: its code, and its job in the given run.
type JobLine = dyn Fn(&Run) -> String + Send + Sync;

#[derive(Clone)]
struct Settings {
    launch: Launch,
    job_line: Option<Arc<JobLine>>,
    /// The JSON for [`isolate_with`](crate::isolate_with), or why the value has none.
    value: Option<Result<Arc<str>, BackendError>>,
    /// What the search has told of the run.
    run: Run,
    budget: Budget,
    patterns: Patterns,
    files: FileRules,
    passing_env: Vec<(OsString, OsString)>,
    is_watched_loosely: bool,
    /// What the process that describes the workload is started for.
    first_purpose: Purpose,
}

impl Settings {
    /// Whether the worker is batchfit's own, and so keeps the budget itself.
    fn is_own(&self) -> bool {
        !self.launch.is_users
    }
}

impl Worker {
    /// The worker that `program` starts. No shell reads the arguments, and `{tmp}` in one becomes an empty folder.
    pub fn new(program: impl Into<OsString>, args: impl IntoIterator<Item: Into<OsString>>) -> Self {
        Self::launching(Launch::new(program, args))
    }

    /// A worker of batchfit's own in another language. It reads its `job_line` first, and is told its budget once ready.
    #[doc(hidden)]
    pub fn interpreted(
        program: OsString,
        args: &[&str],
        job_line: impl Fn(&Run) -> String + Send + Sync + 'static,
    ) -> Self {
        let worker = Self::own(Launch::new(program, args)).with_env(environment::WORKER_NAME, "interpreted");
        worker.with(|settings| settings.job_line = Some(Arc::new(job_line)))
    }

    pub(crate) fn own(launch: Launch) -> Self {
        Self::launching(Launch { is_users: false, ..launch })
    }

    fn launching(launch: Launch) -> Self {
        let (budget, patterns, files, passing_env) = Default::default();
        Self::of(Settings {
            launch,
            job_line: None,
            value: None,
            run: Run::new(),
            budget,
            patterns,
            files,
            passing_env,
            is_watched_loosely: false,
            first_purpose: Purpose::Search,
        })
    }

    fn of(settings: Settings) -> Self {
        Self { settings, deadlines: Deadlines::default(), session: None }
    }

    fn with(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(&mut self.settings);
        Self { session: None, ..self }
    }

    /// Sets the memory budget.
    pub fn with_budget(self, budget: Budget) -> Self {
        self.with(|settings| settings.budget = budget)
    }

    /// Replaces the value that a worker from [`isolate_with`](crate::isolate_with) loads its backend from.
    pub fn with_value(self, value: &impl Serialize) -> Self {
        let refuse = |error| BackendError::usage(format!("the worker's value cannot be written as JSON: {error}"));
        self.with(|settings| settings.value = Some(serde_json::to_string(value).map(Arc::from).map_err(refuse)))
    }

    /// Sets an environment variable of the worker.
    pub fn with_env(self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.with(|settings| settings.launch.env.push((name.into(), value.into())))
    }

    /// Sets an environment variable that is no part of the workload's identity.
    #[doc(hidden)]
    pub fn with_passing_env(self, name: &str, value: &str) -> Self {
        self.with(|settings| settings.passing_env.push((name.into(), value.into())))
    }

    /// Keeps the budget at less cost, for a worker whose peaks are not the answer.
    #[doc(hidden)]
    pub fn watched_loosely(self) -> Self {
        self.with(|settings| settings.is_watched_loosely = true)
    }

    /// Saves the start of a process, where the first trial is known to be a confirmation.
    #[doc(hidden)]
    pub fn confirming_first(self) -> Self {
        self.with(|settings| settings.first_purpose = Purpose::Confirm)
    }

    /// Counts the worker's death as out of memory if a line of its output matches this regular expression.
    pub fn with_oom_pattern(self, pattern: &str) -> Result<Self, BackendError> {
        compile(pattern).map(|pattern| self.with(|settings| settings.patterns.out_of_memory = Some(pattern)))
    }

    /// Adds a folder that the worker sees as empty.
    pub fn with_empty(self, folder: impl Into<PathBuf>) -> Self {
        self.with(|settings| settings.files.empty.push(folder.into()))
    }

    /// Adds a folder in which the worker really writes. It is made if it is missing.
    pub fn with_writable(self, folder: impl Into<PathBuf>) -> Self {
        self.with(|settings| settings.files.writable.push(folder.into()))
    }

    /// Whether the worker runs in the real working folder, and writes wherever it likes.
    pub fn with_unguarded(self, unguarded: bool) -> Self {
        self.with(|settings| settings.files.unguarded = unguarded)
    }

    fn in_session<T>(
        &mut self,
        work: impl FnOnce(&mut Session, &Settings, &Deadlines) -> Result<T, BackendError>,
    ) -> Result<T, BackendError> {
        let session = match &mut self.session {
            Some(session) => session,
            none => none.insert(Session::open(&self.settings)?),
        };
        work(session, &self.settings, &self.deadlines)
    }
}

impl TrialBackend for Worker {
    fn set_run(&mut self, run: &Run) {
        // A warm worker has set its model up for the run before.
        if std::mem::replace(&mut self.settings.run, run.clone()) != *run {
            self.session = None;
        }
    }

    fn describe(&mut self) -> Result<Description, BackendError> {
        self.in_session(Session::describe).map_err(|error| Secrets::of(&self.settings.launch).hide_in_error(&error))
    }

    fn run(&mut self, trial: &Trial) -> Result<Outcome, BackendError> {
        match self.in_session(|session, settings, deadlines| session.run(settings, trial, deadlines)) {
            Ok(pass @ Outcome::Fits(_)) => Ok(pass),
            other => Secrets::of(&self.settings.launch).hide_in(other),
        }
    }

    fn set_deadlines(&mut self, deadlines: Deadlines) {
        self.deadlines = deadlines;
    }

    fn take_phases(&mut self) -> Vec<PhaseTime> {
        self.session.as_mut().map(|session| std::mem::take(&mut session.phases)).unwrap_or_default()
    }

    fn identity(&self) -> Option<String> {
        let Settings {
            launch,
            job_line,
            value,
            run: _,
            budget,
            patterns,
            files,
            passing_env: _,
            is_watched_loosely: _,
            first_purpose: _,
        } = &self.settings;
        // The search has the rest of the run in its own identity.
        let job = job_line.as_ref().map(|line| line(&Run::new()));
        // A copy of this program is told its workload apart from the arguments, which are this run's own flags.
        let args = if self.settings.is_own() { Vec::new() } else { launch.args.clone() };
        Some(format!("{} {:?}", Launch { args, ..launch.clone() }.identity(), (budget, patterns, job, value, files)))
    }
}

impl Clone for Worker {
    fn clone(&self) -> Self {
        Self::of(self.settings.clone())
    }
}

impl std::fmt::Debug for Worker {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter
            .debug_struct("Worker")
            .field("launch", &self.settings.launch)
            .field("budget", &self.settings.budget)
            .finish_non_exhaustive()
    }
}
