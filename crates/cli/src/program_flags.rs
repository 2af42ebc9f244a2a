//! The flags that make the user's own program the workload.

use std::ffi::OsString;
use std::time::Duration;

use batchfit::{Command, Given, Worker};

use crate::error::Error;
use crate::units::parse_duration;

const PROGRAMS: &str = "Your own program";

#[derive(clap::Args)]
pub(crate) struct ProgramFlags {
    /// The program speaks the worker protocol, and stays warm between trials
    #[arg(long, requires = "command", help_heading = PROGRAMS)]
    worker: bool,
    /// Pass a trial, and end the program, when a line of its output matches
    #[arg(long, value_name = "REGEX", requires = "command", conflicts_with = "worker", help_heading = PROGRAMS)]
    ok_pattern: Option<String>,
    /// Pass a trial, and end the program, after this long without a failure (after the --ok-pattern, if any)
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    #[arg(requires = "command", conflicts_with = "worker", help_heading = PROGRAMS)]
    ok_after: Option<Duration>,
    /// Count a line of output that matches as running out of memory
    #[arg(long, value_name = "REGEX", requires = "command", help_heading = PROGRAMS)]
    oom_pattern: Option<String>,
    /// The program and its arguments, in which {batch} becomes the size. No shell reads them
    #[arg(last = true, help_heading = PROGRAMS)]
    command: Vec<OsString>,
}

impl ProgramFlags {
    pub(crate) fn is_command(&self) -> bool {
        !self.command.is_empty() && !self.worker
    }

    pub(crate) fn worker(&self) -> Result<Option<Worker>, Error> {
        let Some((program, args)) = self.command.split_first().filter(|_| self.worker) else { return Ok(None) };
        let mut worker = Worker::new(program, args);
        if let Some(pattern) = &self.oom_pattern {
            worker = worker.with_oom_pattern(pattern)?;
        }
        Ok(Some(worker))
    }

    pub(crate) fn command(&self) -> Result<Option<Command>, Error> {
        let Some((program, args)) = self.command.split_first().filter(|_| !self.worker) else { return Ok(None) };
        let mut command = Command::new(program, args).given(self.ok_after, Command::with_ok_after);
        if let Some(pattern) = &self.ok_pattern {
            command = command.with_ok_pattern(pattern)?;
        }
        if let Some(pattern) = &self.oom_pattern {
            command = command.with_oom_pattern(pattern)?;
        }
        Ok(Some(command))
    }
}
