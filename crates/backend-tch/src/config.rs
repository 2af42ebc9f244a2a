//! Builds the model that a config describes.

use batchfit_backend::{BackendError, Mode, StepSettings};
use batchfit_model::{Blueprint, ModelConfig};

use crate::TchBackend;
use crate::transformer::Transformer;

impl TchBackend {
    /// The transformer that `config` describes, with random weights. It runs trials in either mode.
    ///
    /// The model takes `input_ids` and an optional `attention_mask`; labels are derived from the ids. Attention is
    /// `scaled_dot_product_attention`, as in transformers.
    ///
    /// # Errors
    ///
    /// When the family cannot be built (the message lists those that can), libtorch cannot reach the device, or the weights cannot be allocated.
    pub fn from_config(config: &ModelConfig, settings: &StepSettings, _mode: Mode) -> Result<Self, BackendError> {
        let blueprint = Blueprint::from_config(config).map_err(BackendError::usage)?;
        let backend = Self::build(settings, |path| Transformer::new(&blueprint, path, !settings.unpadded()))?;
        Ok(backend.with_model(config.name()).with_signature(blueprint.signature()))
    }
}
