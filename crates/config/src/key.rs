//! The path to a value.

use std::fmt;

/// The path to a value, such as `training.batch_size`. A number picks from a list: `stages.0.batch` or `stages[0].batch`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Key(pub(crate) Vec<String>);

impl Key {
    /// Splits a path at its dots and brackets.
    pub fn new(path: &str) -> Self {
        Self(path.split(['.', '[', ']']).map(str::trim).filter(|name| !name.is_empty()).map(str::to_owned).collect())
    }

    pub(crate) fn join(&self, path: &str) -> Self {
        Self([self.0.clone(), Self::new(path).0].concat())
    }

    pub(crate) fn child(&self, name: &str) -> Self {
        Self([self.0.as_slice(), &[name.to_owned()]].concat())
    }

    pub(crate) fn parent(&self) -> Self {
        Self(self.0[..self.0.len().saturating_sub(1)].to_vec())
    }

    pub(crate) fn name(&self) -> &str {
        self.0.last().map_or("", String::as_str)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&self.0.join("."))
    }
}
