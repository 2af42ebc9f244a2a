//! A model as the estimator sees it.

use batchfit_spec::Signature;

use crate::architecture::{Architecture, Body, Source, Stack};
use crate::{ModelConfig, ModelError, family, signature};

/// Leaves room in 64 bits for the bytes of the weights, their gradients and an optimizer's state.
const MAX_PARAMETERS: u64 = 1_000_000_000_000_000;

/// A model's structure and how its weights are stored, read from its config or its weights' headers.
#[derive(Clone, Debug, PartialEq)]
pub struct Model {
    pub(crate) name: String,
    pub(crate) family: String,
    pub(crate) architecture: Architecture,
    /// Whether its config describes something that is not known exactly, and so may hide parts of any size.
    pub(crate) is_inexact: bool,
    pub(crate) has_vision_tower: bool,
    pub(crate) stored: Stored,
    pub(crate) warnings: Vec<String>,
}

/// What the files say about the weights.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stored {
    /// The config's `dtype`, such as `bfloat16`.
    pub dtype: Option<String>,
    /// How the checkpoint is quantised, if it is: `gptq`, `mxfp4`, `fp8`, `Q4_K`.
    pub quantization: Option<String>,
    /// Bits for each quantised weight, with its share of the scales, where the config tells.
    pub quantized_bits: Option<f64>,
    /// Whether only the experts are quantised, as in gpt-oss.
    pub only_experts_quantized: bool,
    /// The size of all tensors, where headers were read.
    pub bytes: Option<u64>,
}

impl Model {
    /// Describes the model that transformers would build from `config`. A transformer of an unknown
    /// family is described from its dimensions, and [`Model::approximation`] says what was assumed.
    ///
    /// # Errors
    ///
    /// When a field makes no sense, or the family is unknown and the config does not give a
    /// transformer's dimensions.
    pub fn from_config(config: &ModelConfig) -> Result<Self, ModelError> {
        let fields = config.fields();
        let architecture = family::describe(fields)?;
        if architecture.parameters() > MAX_PARAMETERS {
            let problem = "describes a model of more than 1000 trillion parameters".into();
            return Err(ModelError::Malformed { model: config.name().to_owned(), problem });
        }
        Ok(Self {
            name: config.name().to_owned(),
            family: config.family().to_owned(),
            is_inexact: architecture.approximation.is_some(),
            has_vision_tower: config.has_vision_tower(),
            architecture,
            stored: Stored::from_fields(fields),
            warnings: Vec::new(),
        })
    }

    /// The preset, path or hub id that it came from.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// transformers' name for the family, such as `llama`.
    pub fn family(&self) -> &str {
        &self.family
    }

    /// The number of parameters, with tied weights counted once.
    pub fn parameters(&self) -> u64 {
        self.architecture.parameters()
    }

    /// What was assumed, if the model is only approximately known.
    pub fn approximation(&self) -> Option<&str> {
        self.architecture.approximation.as_deref()
    }

    /// Whether an estimate needs leave to approximate it. A model of which only the size was given needs none.
    pub fn is_inexact(&self) -> bool {
        self.is_inexact
    }

    /// What else to know about how it was read.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The inputs of a model that reads token ids alone, and their longest length: `limit`, or its own if less.
    #[doc(hidden)]
    pub fn token_signature(&self, limit: Option<u64>) -> Option<(Signature, Option<u64>)> {
        let Body::Single(Stack { source: Source::Tokens { vocabulary, .. }, max_positions, .. }) =
            self.architecture.body
        else {
            return None;
        };
        let limit = limit.into_iter().chain(max_positions).min();
        Some((signature::token_ids(vocabulary, limit), limit))
    }

    #[doc(hidden)]
    pub fn architecture(&self) -> &Architecture {
        &self.architecture
    }

    #[doc(hidden)]
    pub fn has_vision_tower(&self) -> bool {
        self.has_vision_tower
    }

    #[doc(hidden)]
    pub fn stored(&self) -> &Stored {
        &self.stored
    }
}
