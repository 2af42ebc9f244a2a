//! Builds the model that a config describes.

use batchfit_backend::{BackendError, Mode, StepSettings};
use batchfit_model::{Blueprint, ModelConfig};
use burn::tensor::Device;

use crate::device::Target;
use crate::model::Closures;
use crate::steps::FromLoss;
use crate::transformer::Transformer;
use crate::{BurnBackend, Inputs};

impl BurnBackend {
    /// The transformer that `config` describes, with random weights, ready for trials in `mode`.
    ///
    /// It takes `input_ids` and an optional `attention_mask`; labels are derived from the ids.
    ///
    /// # Errors
    ///
    /// When the family cannot be built (the message lists those that can), the device or its precision is missing, or the weights cannot be allocated.
    pub fn from_config(config: &ModelConfig, settings: &StepSettings, mode: Mode) -> Result<Self, BackendError> {
        let blueprint = Blueprint::from_config(config).map_err(BackendError::usage)?;
        let (signature, max_positions) = (blueprint.signature(), blueprint.max_positions);
        let padded = !settings.unpadded();
        let loss = move |model: &Transformer, inputs: &Inputs| model.loss(inputs, padded);
        let model = Closures::new(move |device: &Device| Transformer::new(&blueprint, device), FromLoss(loss));
        let mut backend = Self::load(settings, Target::open(settings.device())?, Box::new(model), mode)?;
        backend.max_positions = Some(max_positions);
        Ok(backend.with_model(config.name()).with_signature(signature))
    }
}
