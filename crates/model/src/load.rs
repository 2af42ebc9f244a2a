//! Reads a model from wherever its name points.

use crate::{Model, ModelConfig, ModelError};

impl Model {
    /// Reads a preset, a config.json, a folder that holds one, or a hub id.
    ///
    /// # Errors
    ///
    /// When the source cannot be found or read, or describes no model.
    pub fn load(source: &str) -> Result<Self, ModelError> {
        Self::from_config(&ModelConfig::load(source)?)
    }
}
