//! The frameworks that this library knows, and which of them are built in.

use std::fmt;
use std::str::FromStr;

use batchfit_backend::BackendError;
use serde::{Deserialize, Serialize};

/// A framework that can run a [`Workload`](crate::Workload). Each has a cargo feature of its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Backend {
    /// Hugging Face's Candle.
    Candle,
    /// libtorch, through the tch crate.
    Tch,
    /// Burn.
    Burn,
}

impl Backend {
    const ALL: [Self; 3] = [Self::Candle, Self::Tch, Self::Burn];

    /// The backends of this build, the default first.
    pub fn built_in() -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(|backend| match backend {
            Self::Candle => cfg!(feature = "candle"),
            Self::Tch | Self::Burn => false,
        })
    }

    pub(crate) fn not_built_in(self) -> BackendError {
        BackendError::usage(format!("the {self} backend is not built in; build with `--features {self}`"))
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Candle => "candle",
            Self::Tch => "tch",
            Self::Burn => "burn",
        })
    }
}

impl FromStr for Backend {
    type Err = BackendError;

    fn from_str(word: &str) -> Result<Self, Self::Err> {
        Self::ALL.into_iter().find(|backend| word.trim().eq_ignore_ascii_case(&backend.to_string())).ok_or_else(|| {
            let known = Self::ALL.map(|backend| backend.to_string()).join(", ");
            BackendError::usage(format!("`{word}` is not a known backend; use one of {known}"))
        })
    }
}
