//! The JSON answers that have no type in the library.

use batchfit::{Estimate, LongExample, ProfileTrial, Report, ResolvedConfig, Stopped};
use serde::Serialize;

/// An answer with its format's version.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
pub(crate) struct Versioned<T> {
    schema: u32,
    #[serde(flatten)]
    answer: T,
}

pub(crate) fn versioned<T>(answer: T) -> Versioned<T> {
    Versioned { schema: 1, answer }
}

/// An estimate, and with `--check` the search of the same run.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(crate) struct CheckedEstimate<'a> {
    #[serde(flatten)]
    pub estimate: &'a Estimate,
    /// What `--check` measured, as `find` reports it.
    #[cfg_attr(test, schemars(with = "Option<serde_json::Map<String, serde_json::Value>>"))]
    pub check: Option<&'a Report>,
}

/// A profile ended before it could be fitted.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(crate) struct NoProfile<'a> {
    pub stopped: Stopped,
    /// The cause and the next step.
    pub message: &'a str,
    pub fit: (),
    /// The trials so far.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trials: Option<&'a [ProfileTrial]>,
}

/// There is no plan, because these examples do not fit even alone.
#[derive(Default, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(crate) struct NoPlan<'a> {
    pub batches: (),
    pub steps: (),
    pub padding: (),
    pub too_long: &'a [LongExample],
    pub warnings: &'a [String],
}

/// What became of a config file.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(crate) struct ResolvedFile<'a> {
    #[serde(flatten)]
    pub config: &'a ResolvedConfig,
    /// Whether the file was replaced.
    pub written: bool,
}

/// The options, and for a config what became of it.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(crate) struct Tuned<'a> {
    #[serde(flatten)]
    pub tuning: &'a batchfit::Tuning,
    /// The values in which the fastest option differs from the config.
    pub edits: &'a [batchfit::TunedKey],
    /// Whether the config was replaced.
    pub written: bool,
}
