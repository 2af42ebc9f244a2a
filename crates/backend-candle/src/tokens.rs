//! The inputs of the built-in language models.

use batchfit_backend::shared::{IDS, MASK};
use candle_core::{DType, Result, Tensor};

use crate::Inputs;

/// Token ids, and which of them are not padding.
pub(crate) struct Tokens {
    /// `(batch, length)`.
    pub(crate) ids: Tensor,
    /// `(batch, length)`: 1 for a token and 0 for padding.
    pub(crate) mask: Option<Tensor>,
}

impl Tokens {
    /// The ids are `input_ids`, or else the first input, because shapes written as tuples have no names of their own.
    pub(crate) fn of(inputs: &Inputs) -> Result<Self> {
        let ids = inputs.get(IDS).or_else(|missing| inputs.iter().next().map(|(_, first)| first).ok_or(missing))?;
        Ok(Self { ids: ids.to_dtype(DType::U32)?, mask: inputs.get(MASK).ok().cloned() })
    }

    /// The mask, or one that hides nothing.
    pub(crate) fn mask_or_ones(&self) -> Result<Tensor> {
        self.mask.clone().map_or_else(|| self.ids.ones_like(), Ok)
    }
}
