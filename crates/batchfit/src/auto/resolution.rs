//! What became of one batch size.

use batchfit_backend::{Accumulation, BackendError, Run};
use batchfit_config::{ConfigError, Strategy};
use batchfit_estimate::{Estimate, EstimateError};
use batchfit_model::ModelError;
use batchfit_search::{Report, SearchError, Stopped};
use serde::Serialize;

use crate::TraceError;

/// A batch size, and how it was found.
#[derive(Clone, Debug, Default, Serialize)]
#[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Resolution {
    /// The size to use; `None` if nothing fits, or a probe was interrupted.
    pub batch_size: Option<u64>,
    /// How that size makes the effective batch, if one was asked for.
    pub accumulation: Option<Accumulation>,
    /// The run that the size is for, if one was estimated or measured.
    pub run: Option<Run>,
    /// The strategy that ran, [`Static`](Strategy::Static) or [`Probe`](Strategy::Probe); `None` if none had to.
    pub strategy: Option<Strategy>,
    /// Why that one.
    pub reason: String,
    /// The estimate, if the size comes from one.
    pub estimate: Option<Estimate>,
    /// The probe's report, if the size comes from one.
    pub report: Option<Report>,
    /// What to know before relying on the size.
    pub warnings: Vec<String>,
}

impl Resolution {
    /// Whether it has no size because its probe was interrupted.
    pub fn was_interrupted(&self) -> bool {
        self.report.as_ref().is_some_and(|report| report.stopped == Stopped::Interrupted)
    }
}

/// Why a batch size could not be resolved. That nothing fits is never one.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ResolveError {
    /// A setting is missing, or contradicts another.
    #[error("{0}")]
    Settings(String),
    /// The config cannot be read, understood or changed.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// The model cannot be read.
    #[error(transparent)]
    Model(#[from] ModelError),
    /// The run cannot be estimated.
    #[error(transparent)]
    Estimate(#[from] EstimateError),
    /// Only a trace could estimate the run, and that failed.
    #[error("{refusal}.\nA trace was tried: {error}")]
    Untraced {
        /// Why the graph could not.
        refusal: EstimateError,
        /// Why the trace could not.
        error: Box<TraceError>,
    },
    /// The interrupt was raised during a trace. An interrupted probe gives a [`Resolution`] with its trials.
    #[error("the trace was interrupted")]
    Interrupted,
    /// The probe failed, and not for lack of memory.
    #[error(transparent)]
    Search(#[from] SearchError),
}

impl From<BackendError> for ResolveError {
    fn from(error: BackendError) -> Self {
        Self::Search(error.into())
    }
}
