//! Why a search gave no report.

use batchfit_backend::BackendError;
use batchfit_spec::SpecError;

use crate::Report;

/// A search that could not be run or finished. A trial that runs out of memory is never one.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SearchError {
    /// A setting is out of range, or contradicts another.
    #[error("{0}")]
    Settings(String),
    /// The shapes or the axis are wrong.
    #[error(transparent)]
    Spec(#[from] SpecError),
    /// The backend failed for a reason other than the size.
    #[error("{error}")]
    #[non_exhaustive]
    Backend {
        /// The size being tried; `None` while the model was loading.
        size: Option<u64>,
        /// The backend's own error.
        error: BackendError,
        /// The trials and the bounds so far, if there were any.
        report: Option<Box<Report>>,
    },
    /// The trials say nothing about the size: it does not reach the program, or no step ran.
    #[error("{message}")]
    #[non_exhaustive]
    NoEffect {
        /// The cause and the next step.
        message: String,
        /// The trials.
        report: Box<Report>,
    },
    /// A profile ended before it could be fitted.
    #[error("{message}")]
    #[non_exhaustive]
    NoProfile {
        /// Whether nothing fits, the time ran out, or it was interrupted.
        stopped: crate::Stopped,
        /// The cause and the next step.
        message: String,
    },
}

impl SearchError {
    /// A backend's failure in a trial of this size.
    #[doc(hidden)]
    pub fn at_size(size: u64, error: BackendError) -> Self {
        Self::Backend { size: Some(size), error, report: None }
    }

    /// What the search had found when it failed.
    pub fn report(&self) -> Option<&Report> {
        match self {
            Self::Backend { report, .. } => report.as_deref(),
            Self::NoEffect { report, .. } => Some(report),
            _ => None,
        }
    }
}

impl From<BackendError> for SearchError {
    fn from(error: BackendError) -> Self {
        Self::Backend { size: None, error, report: None }
    }
}
