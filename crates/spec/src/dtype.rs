//! Element types and their spellings.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::error::{SpecError, quoted, suggest};

/// The type of a tensor's elements. It is written `f32`, `bf16`, `i64`, `bool` and so on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum DType {
    /// A 64-bit float.
    F64,
    /// A 32-bit float.
    F32,
    /// A 16-bit IEEE float.
    F16,
    /// A 16-bit float with the exponent range of `f32`.
    BF16,
    /// A 64-bit signed integer.
    I64,
    /// A 32-bit signed integer.
    I32,
    /// A 16-bit signed integer.
    I16,
    /// An 8-bit signed integer.
    I8,
    /// An 8-bit unsigned integer.
    U8,
    /// A 32-bit unsigned integer.
    U32,
    /// True or false, in one byte.
    Bool,
}

impl DType {
    const ALL: [Self; 11] = {
        use DType::*;
        [F64, F32, F16, BF16, I64, I32, I16, I8, U8, U32, Bool]
    };

    /// The bytes that one element takes.
    pub const fn size_bytes(self) -> u64 {
        match self {
            Self::F64 | Self::I64 => 8,
            Self::F32 | Self::I32 | Self::U32 => 4,
            Self::F16 | Self::BF16 | Self::I16 => 2,
            Self::I8 | Self::U8 | Self::Bool => 1,
        }
    }

    /// Whether this is a floating-point type.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F64 | Self::F32 | Self::F16 | Self::BF16)
    }

    /// Every whole number from 0 to this one is exact both in this type and in an `f64`.
    pub(crate) const fn largest_whole(self) -> u64 {
        match self {
            Self::F64 | Self::I64 => 1 << 53,
            Self::F32 => 1 << 24,
            Self::F16 => 1 << 11,
            Self::BF16 => 1 << 8,
            Self::I32 => i32::MAX as u64,
            Self::I16 => i16::MAX as u64,
            Self::I8 => i8::MAX as u64,
            Self::U8 => u8::MAX as u64,
            Self::U32 => u32::MAX as u64,
            Self::Bool => 1,
        }
    }

    /// Our own spelling comes first.
    const fn spellings(self) -> &'static [&'static str] {
        match self {
            Self::F64 => &["f64", "fp64", "float64", "double"],
            Self::F32 => &["f32", "fp32", "float32", "float"],
            Self::F16 => &["f16", "fp16", "float16", "half"],
            Self::BF16 => &["bf16", "bfloat16"],
            Self::I64 => &["i64", "int64", "int", "integer", "long"],
            Self::I32 => &["i32", "int32"],
            Self::I16 => &["i16", "int16", "short"],
            Self::I8 => &["i8", "int8"],
            Self::U8 => &["u8", "uint8", "byte"],
            Self::U32 => &["u32", "uint32"],
            Self::Bool => &["bool", "boolean"],
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.spellings()[0])
    }
}

impl FromStr for DType {
    type Err = SpecError;

    fn from_str(text: &str) -> Result<Self, SpecError> {
        let lower = text.trim().to_lowercase();
        // A bare `int` means ids, which are 64 bits wide; PyTorch's own `int` is not.
        if lower == "torch.int" {
            return Ok(Self::I32);
        }
        let name = ["torch.", "numpy.", "np."].iter().find_map(|module| lower.strip_prefix(module)).unwrap_or(&lower);
        Self::ALL.into_iter().find(|dtype| dtype.spellings().contains(&name)).ok_or_else(|| {
            let advice = format!("use one of {}", Self::ALL.map(|dtype| dtype.to_string()).join(", "));
            let spellings = Self::ALL.iter().flat_map(|dtype| dtype.spellings()).copied();
            SpecError::new(format!("{} is not a dtype", quoted(text)), suggest(name, spellings, &advice)).all_of(text)
        })
    }
}
