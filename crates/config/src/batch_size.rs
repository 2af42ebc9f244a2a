//! The two types for users' own config structs.

use std::fmt;
use std::str::FromStr;

use batchfit_run::{ParseSettingError, named};
use serde::de::{self, Unexpected};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A batch size in a config: a whole number from 1, or `"auto"` in any letter case.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BatchSize {
    /// To be worked out.
    #[default]
    Auto,
    /// To be left alone.
    Fixed(u64),
}

named! {
    /// How `auto` becomes a number.
    #[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
    Strategy, "strategy" {
        /// Probes on an accelerator, and estimates on a CPU.
        #[default]
        Auto = "auto",
        /// Asks the estimator, and runs nothing.
        Static = "static",
        /// Runs trials, starting from the estimate.
        Probe = "probe",
    }
}

impl From<u64> for BatchSize {
    fn from(size: u64) -> Self {
        Self::Fixed(size)
    }
}

impl fmt::Display for BatchSize {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => formatter.pad("auto"),
            Self::Fixed(size) => size.fmt(formatter),
        }
    }
}

impl FromStr for BatchSize {
    type Err = ParseSettingError;

    fn from_str(word: &str) -> Result<Self, Self::Err> {
        match word.trim().parse() {
            Ok(size @ 1..) => Ok(Self::Fixed(size)),
            _ if word.trim().eq_ignore_ascii_case("auto") => Ok(Self::Auto),
            _ => Err(ParseSettingError::new("batch size", word, &["auto", "a whole number from 1"])),
        }
    }
}

impl Serialize for BatchSize {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Auto => serializer.serialize_str("auto"),
            Self::Fixed(size) => serializer.serialize_u64(*size),
        }
    }
}

impl<'de> Deserialize<'de> for BatchSize {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Visitor)
    }
}

struct Visitor;

impl de::Visitor<'_> for Visitor {
    type Value = BatchSize;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a whole number from 1, or \"auto\"")
    }

    fn visit_u64<E: de::Error>(self, size: u64) -> Result<BatchSize, E> {
        if size == 0 { Err(E::invalid_value(Unexpected::Unsigned(0), &self)) } else { Ok(BatchSize::Fixed(size)) }
    }

    fn visit_i64<E: de::Error>(self, size: i64) -> Result<BatchSize, E> {
        let size = u64::try_from(size).map_err(|_| E::invalid_value(Unexpected::Signed(size), &self))?;
        self.visit_u64(size)
    }

    fn visit_str<E: de::Error>(self, word: &str) -> Result<BatchSize, E> {
        word.parse().map_err(|_| E::invalid_value(Unexpected::Str(word), &self))
    }
}
