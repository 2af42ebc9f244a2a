//! Why lengths could not be read.

use std::fmt::Display;
use std::io;
use std::path::Path;

const EXCERPT_CHARS: usize = 40;

/// Why lengths could not be read. The message names the line or the row, the cause and the next step.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct LengthsError {
    message: String,
    line: Option<u64>,
}

impl LengthsError {
    /// The line at fault, counted from 1, if there is one.
    pub fn line(&self) -> Option<u64> {
        self.line
    }

    pub(crate) fn new(message: impl Display) -> Self {
        Self { message: message.to_string(), line: None }
    }

    pub(crate) fn at(line: u64, message: impl Display) -> Self {
        Self { message: format!("line {line}: {message}"), line: Some(line) }
    }

    pub(crate) fn of(self, path: &Path) -> Self {
        Self { message: format!("{}: {}", path.display(), self.message), ..self }
    }
}

/// Where an example stands in its file.
#[derive(Clone, Copy)]
pub(crate) enum Place {
    Line(u64),
    /// In a file that has no lines. Rows count from 0, as those of a plan do.
    Row(u64),
}

impl Place {
    pub(crate) fn refuse(self, problem: impl Display) -> LengthsError {
        match self {
            Self::Line(line) => LengthsError::at(line, problem),
            Self::Row(row) => LengthsError::new(format!("row {row}: {problem}")),
        }
    }
}

impl From<io::Error> for LengthsError {
    fn from(error: io::Error) -> Self {
        error.downcast().unwrap_or_else(|error| Self::new(format!("cannot read the lengths: {error}. Check the path")))
    }
}

/// Text from the file, in quotes and short enough for one line.
pub(crate) fn quoted(text: &str) -> String {
    let shown: String = text.chars().take(EXCERPT_CHARS).map(|c| if c.is_control() { ' ' } else { c }).collect();
    format!("`{shown}{}`", if text.chars().nth(EXCERPT_CHARS).is_some() { "…" } else { "" })
}
