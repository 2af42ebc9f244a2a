//! A model as the estimator sees it.

use crate::architecture::Architecture;

/// A model's structure and how its weights are stored, read from its config or its weights' headers.
#[derive(Clone, Debug, PartialEq)]
pub struct Model {
    pub(crate) name: String,
    pub(crate) family: String,
    pub(crate) architecture: Architecture,
    pub(crate) stored: Stored,
    pub(crate) warnings: Vec<String>,
}

/// What the files say about the weights.
#[doc(hidden)]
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

    /// What else to know about how it was read.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    #[doc(hidden)]
    pub fn architecture(&self) -> &Architecture {
        &self.architecture
    }

    #[doc(hidden)]
    pub fn stored(&self) -> &Stored {
        &self.stored
    }
}
