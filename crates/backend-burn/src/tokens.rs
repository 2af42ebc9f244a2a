//! The inputs of the built-in language models.

use batchfit_backend::shared::{IDS, MASK};
use burn::tensor::{DType, Int, Tensor};

use crate::Inputs;

/// Token ids, and which of them are not padding.
pub(crate) struct Tokens {
    /// `(batch, length)`.
    pub(crate) ids: Tensor<2, Int>,
    /// `(batch, length)`: 1 for a token and 0 for padding.
    pub(crate) mask: Option<Tensor<2>>,
}

impl Tokens {
    /// The ids are `input_ids`, or else the first input, because shapes written as tuples have no names of their own.
    /// Rows that are `padded` get a mask even where the inputs have none.
    pub(crate) fn of(inputs: &Inputs, dtype: DType, padded: bool) -> Self {
        let ids: Tensor<2, Int> = if inputs.contains(IDS) { inputs.int(IDS) } else { inputs.int(0) };
        let all_visible = || padded.then(|| Tensor::ones(ids.dims(), (&ids.device(), dtype)));
        Self { mask: inputs.as_float(MASK, dtype).or_else(all_visible), ids }
    }
}
