//! Builds the model that a config describes.

use batchfit_backend::{BackendError, Mode, StepSettings};
use batchfit_model::{Blueprint, ModelConfig};

use crate::TchBackend;
use crate::transformer::Transformer;

/// Tells whether [`TchBackend::from_config`] can build `config`, without making any weights. Every family that it
/// builds runs in both modes.
///
/// # Errors
///
/// A usage error that says why not, and lists the families that can be built.
pub fn check_config(config: &ModelConfig, _mode: Mode) -> Result<(), BackendError> {
    Blueprint::from_config(config).map(drop).map_err(BackendError::usage)
}

impl TchBackend {
    /// The transformer that `config` describes, with random weights. It runs trials in either mode.
    ///
    /// The model takes `input_ids` and an optional `attention_mask`; labels are derived from the ids. Attention is
    /// `scaled_dot_product_attention`, as in transformers.
    ///
    /// # Errors
    ///
    /// When [`check_config`] fails, libtorch cannot reach the device, or the weights cannot be allocated.
    pub fn from_config(config: &ModelConfig, settings: &StepSettings, _mode: Mode) -> Result<Self, BackendError> {
        let blueprint = Blueprint::from_config(config).map_err(BackendError::usage)?;
        let backend = Self::build(settings, |path| Transformer::new(&blueprint, path))?;
        Ok(backend.with_model(config.name()).with_signature(blueprint.signature()))
    }
}
