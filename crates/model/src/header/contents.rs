//! What the header of one file holds, in either format.

use std::collections::BTreeMap;

use super::tensor::Tensor;

pub(super) struct Header {
    pub(super) metadata: Metadata,
    pub(super) tensors: Vec<Tensor>,
    pub(super) length: u64,
    /// Whether the file is long enough for the tensors that it lists.
    pub(super) is_whole: bool,
}

pub(super) enum Value {
    Whole(u64),
    Real(f64),
    Text(String),
    List {
        length: u64,
        /// Its whole numbers, unless it is far too long to have one for each layer.
        numbers: Vec<u64>,
    },
    /// A long text, such as a chat template, or a negative number.
    Unused,
}

#[derive(Default)]
pub(super) struct Metadata(pub(super) BTreeMap<String, Value>);

impl Metadata {
    /// A whole number; of a list with one for each layer, the largest.
    pub(super) fn whole(&self, key: &str) -> Option<u64> {
        match self.0.get(key)? {
            Value::Whole(number) => Some(*number),
            Value::List { numbers, .. } => numbers.iter().copied().max(),
            _ => None,
        }
    }

    /// One layer's entry, if the key has a list.
    pub(super) fn of_layer(&self, key: &str, layer: usize) -> Option<u64> {
        if let Value::List { numbers, .. } = self.0.get(key)? { numbers.get(layer).copied() } else { None }
    }

    pub(super) fn real(&self, key: &str) -> Option<f64> {
        if let Value::Real(number) = *self.0.get(key)? { Some(number) } else { None }
    }

    pub(super) fn text(&self, key: &str) -> Option<&str> {
        if let Value::Text(text) = self.0.get(key)? { Some(text) } else { None }
    }

    pub(super) fn length(&self, key: &str) -> Option<u64> {
        if let Value::List { length, .. } = *self.0.get(key)? { Some(length) } else { None }
    }
}
