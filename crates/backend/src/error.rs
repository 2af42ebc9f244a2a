//! Failures that are not about the size tried.

use std::fmt::Display;

use crate::verdict::{self, Cause};

/// Why a backend could not describe itself or run a trial.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct BackendError {
    kind: ErrorKind,
    message: String,
    shareable: Option<String>,
}

/// The kinds of [`BackendError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The model or program failed.
    Workload,
    /// What was asked for cannot be done: a missing file, a device that was not built in.
    Usage,
    /// Loading the model ran out of memory, so no size can fit.
    WeightsTooLarge,
    /// The search's time ran out, or it was interrupted, while the model was loading.
    Cancelled,
}

impl BackendError {
    /// An error of the given kind.
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string(), shareable: None }
    }

    /// The workload failed, in its own words.
    pub fn workload(message: impl Display) -> Self {
        Self::new(ErrorKind::Workload, message)
    }

    /// The request cannot be met. Name the cause and the next step.
    pub fn usage(message: impl Display) -> Self {
        Self::new(ErrorKind::Usage, message)
    }

    /// Loading the model failed: [`ErrorKind::WeightsTooLarge`] if the message tells of running out of memory.
    pub fn loading(message: impl Display) -> Self {
        let message = message.to_string();
        let out_of_memory = verdict::read(&message).is_some_and(|verdict| verdict.cause == Cause::OutOfMemory);
        Self::new(if out_of_memory { ErrorKind::WeightsTooLarge } else { ErrorKind::Workload }, message)
    }

    /// What kind of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Gives the message without what may be secret.
    #[doc(hidden)]
    #[must_use]
    pub fn with_shareable(self, message: String) -> Self {
        Self { shareable: Some(message), ..self }
    }

    /// The message for a report that is passed around.
    #[doc(hidden)]
    pub fn shareable(&self) -> &str {
        self.shareable.as_ref().unwrap_or(&self.message)
    }
}
