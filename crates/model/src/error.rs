//! Why a model could not be read or described.

use std::io;
use std::path::PathBuf;

/// Why a model could not be read or described. Each message names the cause and the next step.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message shows what its fields hold")]
pub enum ModelError {
    /// The source is not a preset, a model's file, a model folder or a hub id.
    #[error("cannot use `{model}` as a model: {problem}")]
    #[non_exhaustive]
    Source { model: String, problem: String },

    /// A local file could not be read.
    #[error("cannot read {}: {cause}. Check the path and its permissions", path.display())]
    #[non_exhaustive]
    Read { path: PathBuf, cause: io::Error },

    /// The text is not a config: it is cut short, too large, too deep, or not a JSON object.
    #[error("{model}: the config {problem}. Give the config.json that transformers saved")]
    #[non_exhaustive]
    Malformed { model: String, problem: String },

    /// A file of weights, or their index, is cut short, past a limit, or makes no sense.
    #[error("{file} {problem}. Fetch the file again, or give the model's config.json")]
    #[non_exhaustive]
    Header { file: String, problem: String },

    /// A field of the config is missing or makes no sense.
    #[error("{model}: `{field}` {problem}. Correct it in the config")]
    #[non_exhaustive]
    Field { model: String, field: String, problem: String },

    /// The config is sound, but describes a model that cannot be built here.
    #[error(
        "{model}: {problem}. To measure this model, use `--backend pytorch`, or its own script: \
         `batchfit find -- COMMAND {{batch}}`"
    )]
    #[non_exhaustive]
    Unsupported { model: String, problem: String },

    /// The hub has no such model, revision or file.
    #[error("{model}: {problem}")]
    #[non_exhaustive]
    NotOnHub { model: String, problem: String },

    /// The hub withholds the model: it is gated or private, or the token was refused.
    #[error("{model}: {problem}")]
    #[non_exhaustive]
    AccessDenied { model: String, problem: String },

    /// The hub could not be asked, and no cache holds the model.
    #[error("{model} is not in the cache, and {problem}, or give the path of its config.json")]
    #[non_exhaustive]
    Unreachable { model: String, problem: String },

    /// The user ended a wait for the hub.
    #[error("{model}: the wait for the hub was interrupted")]
    #[non_exhaustive]
    Interrupted { model: String },
}

/// Shortens text from a file or a server, so that a message stays one readable line.
pub(crate) fn excerpt(text: &str) -> String {
    let mut printable = text.chars().filter(|c| !c.is_control());
    let mut short: String = printable.by_ref().take(60).collect();
    if printable.next().is_some() {
        short.push('…');
    }
    short
}
