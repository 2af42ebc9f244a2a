//! Answers, as JSON and for people. Results go to stdout, and everything else to stderr.

pub(crate) mod estimate;
pub(crate) mod find;
pub(crate) mod json;
pub(crate) mod plan;
mod plot;
pub(crate) mod profile;
pub(crate) mod progress;
pub(crate) mod resolve;
pub(crate) mod text;
pub(crate) mod tune;
pub(crate) mod waiting;

use std::io::{self, IsTerminal, Write};

use batchfit_report::text::printable;

use crate::context::Context;
use crate::error::{Error, Status};

/// All that a command has to say.
#[derive(Debug, Default)]
pub struct Answer {
    /// The exit code.
    pub status: Status,
    /// Lines for stderr, such as warnings.
    pub asides: Vec<String>,
    /// What goes to stdout.
    pub printed: Printed,
    /// The result for people, also where JSON is printed instead.
    pub summary: String,
    /// Why the command failed. What it had found until then is printed all the same.
    pub error: Option<String>,
    /// Whether a server has started, which lasts until the command is interrupted.
    pub serves: bool,
}

/// What a command prints as its result.
#[derive(Debug, Default)]
pub enum Printed {
    /// No result.
    #[default]
    Nothing,
    /// Text, from which control characters are dropped.
    Text(String),
    /// JSON that is too large to copy for that, and holds none.
    LargeJson(String),
    /// A file's own bytes, and its text for a terminal.
    File(Vec<u8>, String),
}

impl Answer {
    /// A result that is printed as JSON or for people, whichever is wanted.
    pub(crate) fn new(context: &Context<'_>, value: &impl serde::Serialize, summary: String) -> Self {
        let text = if context.json { serde_json::to_string_pretty(value) } else { Ok(summary.clone()) };
        match text {
            Ok(text) if text.is_empty() => Self::default(),
            Ok(text) => Self { printed: Printed::Text(text), summary: printable(&summary), ..Self::default() },
            Err(error) => Error::bad_input(error).into(),
        }
    }

    pub(crate) fn with_status(self, status: Status) -> Self {
        Self { status, ..self }
    }

    pub(crate) fn with_aside(mut self, line: impl AsRef<str>) -> Self {
        self.asides.push(printable(line.as_ref()));
        self
    }

    pub(crate) fn with_warnings(self, warnings: &[String]) -> Self {
        warnings.iter().fold(self, |answer, warning| answer.with_aside(format!("warning: {warning}")))
    }

    /// The first error decides the exit code, and a later one is told beside it.
    pub(crate) fn with_error(self, error: Error) -> Self {
        match self.error {
            None => Self { status: error.status, error: Some(printable(error.message.trim_end())), ..self },
            Some(_) => self.with_aside(format!("error: {}", error.message.trim_end())),
        }
    }

    pub(crate) fn print(&self) -> Status {
        self.asides.iter().for_each(|line| print_aside(line));
        let mut stdout = io::stdout();
        let written = match &self.printed {
            Printed::Nothing => Ok(()),
            Printed::Text(text) => writeln!(stdout, "{}", printable(text)),
            Printed::LargeJson(text) => writeln!(stdout, "{text}"),
            Printed::File(_, text) if stdout.is_terminal() => writeln!(stdout, "\n{}", printable(text.trim_end())),
            Printed::File(bytes, _) => stdout.write_all(bytes).and_then(|()| stdout.flush()),
        };
        self.error.iter().for_each(|error| print_aside(&format!("error: {error}")));
        match written {
            // A reader that has gone, such as `head`, is no error.
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe && self.error.is_none() => {
                Self::from(Error::bad_input(format!("cannot write the result: {error}"))).print()
            }
            _ => self.status,
        }
    }
}

impl From<Error> for Answer {
    fn from(error: Error) -> Self {
        Self::default().with_error(error)
    }
}

pub(crate) fn print_aside(line: &str) {
    let _ = writeln!(io::stderr(), "{}", printable(line));
}
