//! The models of candle-transformers, which are what a Candle user runs for inference. They cannot train: their
//! fused kernels have no backward.

mod decoders;
mod encoders;
mod fields;

use batchfit_model::ModelConfig;
use candle_core::Tensor;
use candle_nn::VarBuilder;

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
    pub(crate) warnings: Vec<&'static str>,
}

/// The `model_type` of every family.
pub(crate) fn model_types() -> impl Iterator<Item = &'static str> {
    ENCODERS.iter().chain(decoders::FAMILIES).map(|(model_type, _)| *model_type)
}

/// The stock model for `config`, or why there is none.
pub(crate) fn find(config: &ModelConfig) -> Result<Stock, String> {
    let within = |families: &'static [Family]| families.iter().find(|(name, _)| *name == config.family());
    let decoder = within(decoders::FAMILIES);
    let (_, recipe) = decoder.or(within(ENCODERS)).ok_or("its family is not among those that can be built")?;
    let mut fields = Fields::of(config)?;
    let build = recipe(&mut fields)?;
    let mut warnings = Vec::new();
    if decoder.is_some() {
        warnings.push(
            "candle-transformers' model keeps only the last position's logits; keeping them all needs more memory",
        );
    }
    if fields.nested {
        warnings.push("only the language model is built; the config's other parts need more memory");
    }
    let max_positions = fields.size("max_position_embeddings").and_then(|limit| limit.try_into().ok());
    Ok(Stock { build, max_positions, warnings })
}

fn over_tokens<M: 'static>(
    load: impl Fn(VarBuilder<'static>) -> candle_core::Result<M> + 'static,
    forward: fn(&M, &Tokens) -> candle_core::Result<Tensor>,
) -> Build {
    Box::new(move |builder| {
        let model = load(builder)?;
        Ok(Box::new(move |inputs: &Inputs| forward(&model, &Tokens::of(inputs)?)))
    })
}
