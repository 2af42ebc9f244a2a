//! Reads model configs, never weights, into one description of the architecture.
//!
//! This crate is internal to batchfit. Only what `batchfit` exports is stable.
//!
//! [`ModelConfig`] is a checked config.json from a preset, a file, a folder or the Hugging Face hub.
//! [`Model`] is its whole structure, from which memory is estimated.
//! [`Blueprint`] is what a backend needs to build that model with random weights.
//!
//! ```
//! use batchfit_model::{Blueprint, ModelConfig};
//!
//! let config = ModelConfig::load("distilgpt2")?;
//! let blueprint = Blueprint::from_config(&config)?;
//! assert_eq!(blueprint.parameters(), 81_912_576);
//! # Ok::<(), batchfit_model::ModelError>(())
//! ```

#[doc(hidden)]
#[allow(missing_docs)]
pub mod architecture;
mod blueprint;
mod cache_folder;
mod config;
mod error;
mod family;
mod fields;
mod header;
#[cfg_attr(not(feature = "hub"), path = "hub/disabled.rs")]
mod hub;
mod json;
mod load;
mod model;
mod named;
mod normalize;
#[cfg(feature = "hub")]
mod observer;
mod parameters;
mod presets;
mod rough;
mod signature;
mod source;
mod stored;
mod tokenizer;

pub use blueprint::{Activation, Blueprint, Head, Norm, Positions};
pub use cache_folder::cache_folder;
pub use config::ModelConfig;
pub use error::ModelError;
pub use model::Model;
#[doc(hidden)]
pub use model::Stored;
#[cfg(feature = "hub")]
pub use observer::HubObserver;
pub use rough::RoughModel;
pub use tokenizer::{file_beside_tokenizer, tokenizer_file};
