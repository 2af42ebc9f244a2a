//! The flags that make the user's own program the workload.

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use batchfit::{Command, Given, Worker};

use super::distinct::Named;
use super::files::{FileFlags, with_files};
use super::values::{parse_duration, parse_whole};
use crate::error::Error;

pub(crate) const PROGRAMS: &str = "Your own program";

#[derive(clap::Args)]
pub(crate) struct ProgramFlags {
    /// The program speaks the worker protocol, and stays warm between trials
    #[arg(long, requires = "command", help_heading = PROGRAMS)]
    worker: bool,
    /// Pass a trial of an unedited PyTorch script, and end it, after so many optimizer steps on every rank
    #[arg(long, value_name = "N", value_parser = parse_whole::<u32>)]
    #[arg(requires = "command", conflicts_with = "worker", help_heading = PROGRAMS)]
    ok_steps: Option<u32>,
    /// Pass a trial, and end the program, when a line of its output matches
    #[arg(long, value_name = "REGEX", requires = "command", conflicts_with = "worker", help_heading = PROGRAMS)]
    ok_pattern: Option<String>,
    /// Pass a trial, and end the program, after this long without a failure (after the steps or the pattern, if any)
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    #[arg(requires = "command", conflicts_with = "worker", help_heading = PROGRAMS)]
    ok_after: Option<Duration>,
    /// Count a line of output that matches as running out of memory
    #[arg(long, value_name = "REGEX", requires = "command", help_heading = PROGRAMS)]
    oom_pattern: Option<String>,
    /// The program and its arguments, in which {batch} becomes the size and {tmp} an empty folder. No shell reads them
    #[arg(last = true, help_heading = PROGRAMS)]
    command: Vec<OsString>,
    #[command(flatten)]
    pub files: FileFlags,
}

impl ProgramFlags {
    pub(crate) fn is_command(&self) -> bool {
        !self.command.is_empty() && !self.worker
    }

    /// Whether it is a command whose steps cannot be told from its start-up.
    pub(crate) fn hides_steps(&self) -> bool {
        self.is_command() && self.ok_steps.is_none()
    }

    pub(crate) fn names_config(&self) -> bool {
        self.command.iter().any(|word| word.to_string_lossy().contains("{config}"))
    }

    /// The words of the command that may be files.
    pub(crate) fn files_named(&self) -> impl Iterator<Item = Named<'_>> {
        self.command
            .iter()
            .map(Path::new)
            .filter(|path| path.is_file())
            .map(|path| ("a file of the command", Some(path)))
    }

    pub(crate) fn worker(&self) -> Result<Option<Worker>, Error> {
        let Some((program, args)) = self.command.split_first().filter(|_| self.worker) else { return Ok(None) };
        let mut worker = Worker::new(program, args);
        if let Some(pattern) = &self.oom_pattern {
            worker = worker.with_oom_pattern(pattern)?;
        }
        Ok(Some(with_files!(worker, self.files)))
    }

    pub(crate) fn command(&self) -> Result<Option<Command>, Error> {
        let Some((program, args)) = self.command.split_first().filter(|_| !self.worker) else { return Ok(None) };
        let mut command = Command::new(program, args)
            .given(self.ok_after, Command::with_ok_after)
            .given(self.ok_steps, Command::with_ok_steps);
        if let Some(pattern) = &self.ok_pattern {
            command = command.with_ok_pattern(pattern)?;
        }
        if let Some(pattern) = &self.oom_pattern {
            command = command.with_oom_pattern(pattern)?;
        }
        Ok(Some(with_files!(command, self.files)))
    }
}
