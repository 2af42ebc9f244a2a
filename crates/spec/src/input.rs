//! One concrete input tensor, and the values that go in it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{DType, Fill, role};

/// One tensor of a trial, with every dimension known.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
#[serde(from = "WireInput")]
#[non_exhaustive]
pub struct Input {
    /// The name of the model's argument.
    pub name: String,
    /// The type of its elements.
    pub dtype: DType,
    /// Its dimensions, outermost first.
    pub shape: Vec<u64>,
    /// What is written into it.
    pub fill: Fill,
}

impl Input {
    /// An input whose fill is inferred from the whole words of `name` and from `dtype`.
    pub fn new(name: impl Into<String>, dtype: DType, shape: impl Into<Vec<u64>>) -> Self {
        let name = name.into();
        Self { fill: role::fill_for(&name, dtype, None), name, dtype, shape: shape.into() }
    }

    /// Replaces the inferred fill.
    #[must_use]
    pub fn with_fill(self, fill: Fill) -> Self {
        Self { fill, ..self }
    }

    /// The number of elements, or `None` if it overflows a `u64`.
    pub fn elements(&self) -> Option<u64> {
        self.shape.iter().try_fold(1u64, |product, &length| product.checked_mul(length))
    }

    /// The elements in row-major order: the same on every call, and within the dtype's range.
    ///
    /// It is empty when [`elements`](Self::elements) is `None`.
    pub fn values(&self) -> impl Iterator<Item = f64> + use<> {
        let (fill, is_float, largest) = (self.fill, self.dtype.is_float(), self.dtype.largest_whole());
        let row = self.shape.last().copied().unwrap_or(1);
        // Seeded by name, so that `input_ids` and `labels` differ.
        let seed = self.name.bytes().fold(0, |seed, byte| scramble(seed, byte.into()));
        (0..self.elements().unwrap_or(0)).map(move |index| match fill {
            Fill::Random if is_float => (scramble(seed, index) % largest) as f64 / largest as f64,
            Fill::Random => (scramble(seed, index) % 2) as f64,
            Fill::Ids { below } => (scramble(seed, index) % below.clamp(1, largest + 1)) as f64,
            Fill::Ones => 1.0,
            Fill::Zeros => 0.0,
            Fill::Positions => (index % row).min(largest) as f64,
        })
    }
}

/// The `index`th output of SplitMix64, which needs no state between elements.
#[inline]
fn scramble(seed: u64, index: u64) -> u64 {
    let mut bits = seed.wrapping_add(index.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

impl fmt::Display for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lengths: Vec<String> = self.shape.iter().map(u64::to_string).collect();
        write!(f, "{}: {} ({})", self.name, self.dtype, lengths.join(", "))
    }
}

#[derive(Deserialize)]
#[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
struct WireInput {
    name: String,
    dtype: DType,
    shape: Vec<u64>,
    fill: Option<Fill>,
}

impl From<WireInput> for Input {
    fn from(wire: WireInput) -> Self {
        let input = Self::new(wire.name, wire.dtype, wire.shape);
        Self { fill: wire.fill.unwrap_or(input.fill), ..input }
    }
}
