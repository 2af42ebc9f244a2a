//! Reads training configs in YAML, TOML and JSON, and replaces single values, leaving every other byte alone.
//!
//! This crate is internal to batchfit. Only what `batchfit` exports is stable.

mod batch_size;
mod document;
mod edit;
mod encoding;
mod error;
mod file;
mod key;
mod layout;
mod method;
mod node;
mod reading;
mod rule;
mod syntax;

pub use batch_size::{BatchSize, Strategy};
pub use document::Document;
pub use error::ConfigError;
pub use file::ConfigFile;
pub use key::Key;
pub use layout::{Layout, Sizes};
pub use method::{Frozen, Generation, Method, Role, Trainer};
pub use reading::{AccountedKey, Effect, Evaluation, ModelKind, Overrides, Program, Reading, Setting, Source};
pub use rule::{Demand, Rule, Samples};
