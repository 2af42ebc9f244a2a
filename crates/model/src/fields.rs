//! Typed, range-checked access to a config's fields, with errors that name the field.

use std::ops::RangeInclusive;

use serde_json::Value;

use crate::ModelError;
use crate::error::excerpt;
use crate::json::Object;

// Far above any published model, and low enough that the size of any tensor fits in 64 bits.
pub(crate) const VOCABULARY: RangeInclusive<u64> = 1..=1 << 24;
pub(crate) const WIDTH: RangeInclusive<u64> = 1..=1 << 20;
pub(crate) const LAYERS: RangeInclusive<u64> = 1..=1 << 10;
pub(crate) const HEADS: RangeInclusive<u64> = 1..=1 << 12;
pub(crate) const HEAD_DIM: RangeInclusive<u64> = 1..=1 << 16;
pub(crate) const POSITIONS: RangeInclusive<u64> = 1..=1 << 24;
pub(crate) const EXPERTS: RangeInclusive<u64> = 1..=1 << 12;
pub(crate) const CHANNELS: RangeInclusive<u64> = 1..=1 << 12;
pub(crate) const KERNEL: RangeInclusive<u64> = 1..=1 << 8;
pub(crate) const PIXELS: RangeInclusive<u64> = 1..=1 << 12;

pub(crate) fn or_zero(range: RangeInclusive<u64>) -> RangeInclusive<u64> {
    0..=*range.end()
}

/// One level of a config. A null field reads as an absent one.
#[derive(Clone, Copy)]
pub(crate) struct Fields<'a> {
    model: &'a str,
    parent: Option<&'static str>,
    object: &'a Object,
}

impl<'a> Fields<'a> {
    pub(crate) fn new(model: &'a str, object: &'a Object) -> Self {
        Self { model, parent: None, object }
    }

    /// The language model's fields: `text_config` in a multimodal model, otherwise these.
    pub(crate) fn language_model(self) -> Self {
        self.nested("text_config").unwrap_or(self)
    }

    pub(crate) fn nested(self, field: &'static str) -> Option<Self> {
        Some(Self { parent: Some(field), object: self.get(field)?.as_object()?, ..self })
    }

    /// A table inside this one, whose errors name this one.
    pub(crate) fn entry(self, key: &str) -> Option<Self> {
        Some(Self { object: self.get(key)?.as_object()?, ..self })
    }

    /// The first of these names that the config uses.
    pub(crate) fn first_present(&self, fields: &[&'static str]) -> Option<&'static str> {
        fields.iter().copied().find(|field| self.get(field).is_some())
    }

    pub(crate) fn get(&self, field: &str) -> Option<&'a Value> {
        self.object.get(field).filter(|value| !value.is_null())
    }

    pub(crate) fn size(&self, field: &str, range: RangeInclusive<u64>) -> Result<u64, ModelError> {
        let expected = format!("a whole number from {} to {}", range.start(), range.end());
        self.read(field, &expected, |value| whole_number(value, &range))
    }

    pub(crate) fn sizes(&self, field: &str, range: RangeInclusive<u64>) -> Result<Vec<u64>, ModelError> {
        let expected = format!("a list of whole numbers from {} to {}", range.start(), range.end());
        self.read(field, &expected, |list| list.as_array()?.iter().map(|value| whole_number(value, &range)).collect())
    }

    pub(crate) fn optional_size(&self, field: &str, range: RangeInclusive<u64>) -> Result<Option<u64>, ModelError> {
        self.get(field).map(|_| self.size(field, range)).transpose()
    }

    /// A number of heads that must divide `total`, the value of the field `whole`.
    pub(crate) fn heads_dividing(&self, field: &str, whole: &str, total: u64) -> Result<u64, ModelError> {
        let heads = self.size(field, HEADS)?;
        if total.is_multiple_of(heads) {
            return Ok(heads);
        }
        let problem = format!("is {heads}, which does not divide `{whole}` ({total})");
        Err(self.invalid(field, problem))
    }

    pub(crate) fn positive(&self, field: &str) -> Result<f64, ModelError> {
        self.read(field, "a number above 0", |v| v.as_f64().filter(|n| *n > 0.0))
    }

    /// A dropout rate; 0 when absent.
    pub(crate) fn rate(&self, field: &str) -> Result<f64, ModelError> {
        self.get(field).map_or(Ok(0.0), |_| {
            self.read(field, "at least 0 and below 1", |value| value.as_f64().filter(|rate| (0.0..1.0).contains(rate)))
        })
    }

    /// False when absent.
    pub(crate) fn flag(&self, field: &str) -> Result<bool, ModelError> {
        self.get(field).map_or(Ok(false), |_| self.read(field, "true or false", Value::as_bool))
    }

    pub(crate) fn text(&self, field: &str) -> Result<&'a str, ModelError> {
        self.read(field, "a name in quotes", Value::as_str)
    }

    pub(crate) fn read<T>(
        &self,
        field: &str,
        expected: &str,
        convert: impl FnOnce(&'a Value) -> Option<T>,
    ) -> Result<T, ModelError> {
        let value = self.object.get(field);
        value.and_then(convert).ok_or_else(|| {
            let found = value.map_or("missing".into(), |value| excerpt(&value.to_string()));
            self.invalid(field, format!("is {found}, but must be {expected}"))
        })
    }

    pub(crate) fn invalid(&self, field: &str, problem: String) -> ModelError {
        let field = self.parent.map_or(field.to_owned(), |parent| format!("{parent}.{field}"));
        ModelError::Field { model: self.model.to_owned(), field, problem }
    }

    pub(crate) fn unsupported(&self, problem: String) -> ModelError {
        ModelError::Unsupported { model: self.model.to_owned(), problem }
    }
}

/// Every value in range is exact as a float, so 768.0 reads as 768.
fn whole_number(value: &Value, range: &RangeInclusive<u64>) -> Option<u64> {
    let number = value.as_f64().filter(|n| n.fract() == 0.0 && *n >= 0.0)?;
    Some(number as u64).filter(|size| range.contains(size))
}
