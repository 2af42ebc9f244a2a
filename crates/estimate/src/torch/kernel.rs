//! What one operator asks of a device: bytes to move, and arithmetic.

use super::Width;
use crate::size::Size;

/// The kind of arithmetic, which decides how near a card comes to its published rate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Math {
    #[default]
    Product,
    Convolution,
    FlashAttention,
    /// SDPA's kernel for masks, for fp32, and for cards before Ampere.
    EfficientAttention,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Kernel {
    /// Read and written.
    pub bytes: Size,
    /// What it moves instead, if that is less. A product over experts reads only those that a token goes to.
    pub or_fewer_bytes: Option<Size>,
    /// Only those of products count. Other operators wait for their bytes.
    pub flops: Size,
    pub math: Math,
    /// Of the operands.
    pub width: Width,
    /// How often it runs.
    pub times: f64,
}

impl Kernel {
    pub(crate) fn moving(bytes: Size) -> Self {
        Self { bytes, times: 1.0, ..Self::default() }
    }

    pub(crate) fn repeated(self, times: f64) -> Self {
        Self { times: self.times * times, ..self }
    }
}
