//! Any program as a workload: one run of it is one trial.

mod config;
mod passes;
mod passing;
mod session;
mod steps;
mod trial;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use batchfit_backend::{BackendError, Deadlines, Description, Outcome, Trial, TrialBackend};

use self::config::ConfigRules;
use self::session::Session;
use crate::budget::Budget;
use crate::launch::Launch;
use crate::log::{Patterns, compile};
use crate::workspace::FileRules;

/// A program that is started once for each trial. It passes by exiting with 0, unless its output tells of running out
/// of memory.
///
/// `{batch}` in an argument becomes the size, and `{tmp}` an empty folder. The environment has `BATCHFIT_SIZE`, and
/// `BATCHFIT_STEPS` for how many steps are enough. Trials run in a shadow of the working folder and can write nowhere
/// else, so your files stay as they are.
#[derive(Debug)]
#[must_use]
pub struct Command {
    settings: Settings,
    deadlines: Deadlines,
    session: Option<Session>,
}

#[derive(Clone, Debug)]
struct Settings {
    launch: Launch,
    budget: Budget,
    patterns: Patterns,
    ok_after: Option<Duration>,
    ok_steps: Option<u32>,
    files: FileRules,
    config: ConfigRules,
}

impl Command {
    /// The workload that `program` runs. No shell reads the arguments.
    pub fn new(program: impl Into<OsString>, args: impl IntoIterator<Item: Into<OsString>>) -> Self {
        let (launch, (budget, patterns, files, config)) = (Launch::new(program, args), Default::default());
        Self::of(Settings { launch, budget, patterns, ok_after: None, ok_steps: None, files, config })
    }

    fn of(settings: Settings) -> Self {
        Self { settings, deadlines: Deadlines::default(), session: None }
    }

    fn with(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(&mut self.settings);
        Self { session: None, ..self }
    }

    /// Sets the memory budget, which holds for the program and its descendants together.
    pub fn with_budget(self, budget: Budget) -> Self {
        self.with(|settings| settings.budget = budget)
    }

    /// Sets an environment variable of the program.
    pub fn with_env(self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.with(|settings| settings.launch.env.push((name.into(), value.into())))
    }

    /// Passes a trial, and ends the program, as soon as a line of its output matches this regular expression. A
    /// confirmation runs on, for as long again: from ten seconds to a minute.
    pub fn with_ok_pattern(self, pattern: &str) -> Result<Self, BackendError> {
        compile(pattern).map(|pattern| self.with(|settings| settings.patterns.ok = Some(pattern)))
    }

    /// Passes a trial, and ends the program, once it has run this long without a failure. The time counts from the
    /// ok-pattern or the ok-steps, or without them from when its memory stops rising.
    pub fn with_ok_after(self, duration: Duration) -> Self {
        self.with(|settings| settings.ok_after = Some(duration))
    }

    /// Passes a trial of an unedited PyTorch script, and ends it, once every rank has made so many optimizer steps. A
    /// confirmation makes at least four times as many, and runs on as after an ok-pattern.
    pub fn with_ok_steps(self, steps: u32) -> Self {
        self.with(|settings| settings.ok_steps = Some(steps))
    }

    /// Counts a line of output that matches this regular expression as running out of memory.
    pub fn with_oom_pattern(self, pattern: &str) -> Result<Self, BackendError> {
        compile(pattern).map(|pattern| self.with(|settings| settings.patterns.out_of_memory = Some(pattern)))
    }

    /// Gives each trial a copy of this YAML, JSON or TOML file, with the size at each [key](Self::with_key). The copy
    /// takes the file's place in the shadow, and `{config}` in an argument becomes its path.
    pub fn with_config(self, file: impl Into<PathBuf>) -> Self {
        self.with(|settings| settings.config.file = Some(file.into()))
    }

    /// Adds a key of the config, such as `train.batch_size`, that is set to the size.
    pub fn with_key(self, path: impl Into<String>) -> Self {
        self.with(|settings| settings.config.size_keys.push(path.into()))
    }

    /// Adds a key of the config, such as `output_dir`, that is pointed at `{tmp}`.
    pub fn with_tmp_key(self, path: impl Into<String>) -> Self {
        self.with(|settings| settings.config.tmp_keys.push(path.into()))
    }

    /// Adds a folder that trials see as empty, so that a run does not resume.
    pub fn with_empty(self, folder: impl Into<PathBuf>) -> Self {
        self.with(|settings| settings.files.empty.push(folder.into()))
    }

    /// Adds a folder in which trials really write. It is made if it is missing.
    pub fn with_writable(self, folder: impl Into<PathBuf>) -> Self {
        self.with(|settings| settings.files.writable.push(folder.into()))
    }

    /// Whether trials run in the real working folder, and write wherever the program does. Never by default.
    pub fn with_unguarded(self, unguarded: bool) -> Self {
        self.with(|settings| settings.files.unguarded = unguarded)
    }
}

impl TrialBackend for Command {
    /// Begins a search: the folder and the budget are read anew.
    fn describe(&mut self) -> Result<Description, BackendError> {
        self.session = None;
        Ok(self.session.insert(Session::open(&self.settings)?).description.clone())
    }

    fn run(&mut self, trial: &Trial) -> Result<Outcome, BackendError> {
        let session = match &mut self.session {
            Some(session) => session,
            none => none.insert(Session::open(&self.settings)?),
        };
        let result = session.run(&self.settings, trial, &self.deadlines);
        session.secrets.hide_in(result)
    }

    fn set_deadlines(&mut self, deadlines: Deadlines) {
        self.deadlines = deadlines;
    }

    fn identity(&self) -> Option<String> {
        Some(format!("{} {:?}", self.settings.launch.identity(), self.settings))
    }
}

impl Clone for Command {
    fn clone(&self) -> Self {
        Self::of(self.settings.clone())
    }
}
