//! Reads the JSON that workers in Python write: a float for a count, and `null` for an empty list.

use serde::de::Error;
use serde::{Deserialize, Deserializer};

/// A number of bytes or parameters. Python's `0.9 * total` is a float.
struct Count(u64);

impl<'de> Deserialize<'de> for Count {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let number = serde_json::Number::deserialize(deserializer)?;
        let rounded = || number.as_f64().filter(|float| *float >= 0.0).map(|float| float.round() as u64);
        number.as_u64().or_else(rounded).map(Self).ok_or_else(|| Error::custom(format!("{number} is below zero")))
    }
}

pub(crate) fn count<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    Count::deserialize(deserializer).map(|count| count.0)
}

pub(crate) fn optional_count<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u64>, D::Error> {
    Ok(Option::<Count>::deserialize(deserializer)?.map(|count| count.0))
}

pub(crate) fn list_or_null<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Vec<T>, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}
