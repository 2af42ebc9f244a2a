//! The models of candle-transformers, which are what a Candle user runs for inference. They cannot train: their
//! fused kernels have no backward.

mod decoders;
mod decoding;
mod encoders;
mod fields;
pub(crate) mod quantized;

use batchfit_backend::Mode;
use batchfit_model::{Model, ModelConfig};
use candle_core::Tensor;
use candle_nn::{Init, VarBuilder};

use self::fields::Fields;
use crate::Inputs;
use crate::backend::Build;
use crate::tokens::Tokens;

/// How to build a model, or why candle-transformers cannot.
type Recipe = Result<Build, String>;
/// A `model_type`, and what reads its config.
type Family = (&'static str, fn(&mut Fields) -> Recipe);

const ENCODERS: &[Family] = &[
    ("bert", encoders::bert),
    ("distilbert", encoders::distilbert),
    ("roberta", encoders::roberta),
    ("xlm-roberta", encoders::roberta),
    ("camembert", encoders::roberta),
];

/// A stock model whose config has been read, and whose weights are not made yet.
pub(crate) struct Stock {
    pub(crate) build: Build,
    pub(crate) max_positions: Option<usize>,
}

/// The `model_type` of every family.
pub(crate) fn model_types() -> impl Iterator<Item = &'static str> {
    ENCODERS.iter().chain(decoders::FAMILIES).map(|(model_type, _)| *model_type)
}

/// The stock model for `config`, or why there is none.
pub(crate) fn find(config: &ModelConfig, mode: Mode) -> Result<Stock, String> {
    let within = |families: &'static [Family]| families.iter().find(|(name, _)| *name == config.family());
    let encoder = within(ENCODERS).filter(|_| mode != Mode::Generate);
    let (_, recipe) =
        within(decoders::FAMILIES).or(encoder).ok_or("its family is not among those that can be built")?;
    let mut fields = Fields::of(config)?;
    let mut language_model = recipe(&mut fields)?;
    let other_weights = match fields.nested {
        true => Model::from_config(config).map_err(|error| error.to_string())?.architecture().idle_parameters,
        false => 0,
    };
    let build: Build = Box::new(move |builder| {
        // The other parts, such as a vision tower, do not run for text, but their weights are loaded.
        if other_weights > 0 {
            builder.get_with_hints(other_weights as usize, "other_parts.weight", Init::Const(1.0))?;
        }
        language_model(builder)
    });
    let max_positions = fields.size("max_position_embeddings").and_then(|limit| limit.try_into().ok());
    Ok(Stock { build, max_positions })
}

fn over_tokens<M: 'static>(
    load: impl Fn(VarBuilder<'static>) -> candle_core::Result<M> + 'static,
    forward: impl Fn(&M, &Tokens) -> candle_core::Result<Tensor> + Copy + 'static,
) -> Build {
    Box::new(move |builder| {
        let model = load(builder)?;
        Ok(Box::new(move |inputs: &Inputs| forward(&model, &Tokens::of(inputs)?)))
    })
}
