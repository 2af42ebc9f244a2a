//! Chooses and builds the model that a config describes.

use batchfit_backend::{BackendError, Mode, StepSettings};
use batchfit_model::{Blueprint, Model, ModelConfig};
use candle_nn::VarMap;

use crate::backend::Build;
use crate::elements::Widths;
use crate::stock::{self, Stock};
use crate::transformer::Transformer;
use crate::{CandleBackend, Inputs, device};

impl CandleBackend {
    /// The model that `config` describes, with random weights, for trials in `mode`.
    ///
    /// Training uses a transformer built from the config. Inference uses the model of
    /// candle-transformers where it has one, and otherwise that transformer too. Generation needs such a stock
    /// decoder, which reads the prompt and then makes the trial's new tokens with its cache. The model takes `input_ids` and an
    /// optional `attention_mask`, which stock decoders ignore; labels are derived from the ids.
    ///
    /// # Errors
    ///
    /// When the family cannot be built (the message lists those that can), Candle lacks the device or the precision, or the weights cannot be allocated.
    pub fn from_config(config: &ModelConfig, settings: &StepSettings, mode: Mode) -> Result<Self, BackendError> {
        let choice = choose(config, mode, !settings.unpadded())?;
        let signature = config.signature().map_err(BackendError::usage)?;
        let mut backend = Self::load(settings, &VarMap::new(), &device::open(settings.device())?, choice.build, mode)?;
        backend.max_positions = Some(choice.max_positions.unwrap_or(usize::MAX));
        backend.widths = Model::from_config(config).map(|model| Widths::of(model.architecture())).unwrap_or_default();
        backend.can_train = choice.can_train;
        backend.can_generate = !choice.can_train && Self::can_generate(config);
        Ok(backend.with_model(config.name()).with_signature(signature))
    }

    /// Whether candle-transformers has a decoder for `config`.
    pub fn can_generate(config: &ModelConfig) -> bool {
        stock::find(config, Mode::Generate).is_ok()
    }
}

struct Choice {
    build: Build,
    max_positions: Option<usize>,
    can_train: bool,
}

fn choose(config: &ModelConfig, mode: Mode, padded: bool) -> Result<Choice, BackendError> {
    match (mode, Blueprint::from_config(config), stock::find(config, mode)) {
        (Mode::Generate, _, Err(cause)) => Err(BackendError::usage(format!(
            "{}: Candle cannot generate with this model: {cause}. Use the mode infer, or the pytorch backend",
            config.name()
        ))),
        (Mode::Infer | Mode::Generate, blueprint, Ok(Stock { build, max_positions })) => {
            // A blueprint knows of positions that are reserved for padding.
            let max_positions = blueprint.map_or(max_positions, |blueprint| Some(blueprint.max_positions));
            Ok(Choice { build, max_positions, can_train: false })
        }
        (_, Ok(blueprint), _) => Ok(generic(blueprint, padded)),
        (Mode::Infer, Err(_), Err(cause)) => Err(BackendError::usage(format!(
            "{}: Candle cannot run this `{}` model: {cause}. For inference it builds gpt2, {}. To measure another \
             model, use `--backend pytorch`, or its own script: `batchfit find -- COMMAND {{batch}}`",
            config.name(),
            config.family().escape_debug(),
            stock::model_types().collect::<Vec<_>>().join(", ")
        ))),
        (_, Err(error), Ok(_)) => {
            Err(BackendError::usage(format!("{error}. Candle can run it for inference, with `--mode infer`")))
        }
        (_, Err(error), Err(_)) => Err(BackendError::usage(error)),
    }
}

fn generic(blueprint: Blueprint, padded: bool) -> Choice {
    let max_positions = Some(blueprint.max_positions);
    let build: Build = Box::new(move |builder| {
        let model = Transformer::new(&blueprint, builder)?;
        Ok(Box::new(move |inputs: &Inputs| model.forward(inputs, padded)))
    });
    Choice { build, max_positions, can_train: true }
}
