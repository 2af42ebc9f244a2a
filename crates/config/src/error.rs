//! Why a config cannot be used.

/// A config that cannot be read, understood or changed. The message names the cause and the next step.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

impl ConfigError {
    pub(crate) fn new(message: impl std::fmt::Display) -> Self {
        Self(message.to_string())
    }

    /// Adds the flag that overrides this setting, so that the file's value is not read.
    pub(crate) fn or_give(self, setting: &str) -> Self {
        Self(format!("{self}, or else give --{}", setting.replace('_', "-")))
    }
}
