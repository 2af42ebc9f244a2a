//! The frameworks that this library knows, and which of them are built in.

use std::fmt;
use std::str::FromStr;

use batchfit_backend::{BackendError, Device};
use serde::{Deserialize, Serialize};

/// A framework that can run a [`Workload`](crate::Workload). Each Rust one has a cargo feature of its name.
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
    /// PyTorch, in a Python of the user's. It needs no feature.
    PyTorch,
}

impl Backend {
    const ALL: [Self; 4] = [Self::Candle, Self::Tch, Self::Burn, Self::PyTorch];

    /// The frameworks that are compiled into this build, the default first.
    pub fn built_in() -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(|backend| match backend {
            Self::Candle => cfg!(feature = "candle"),
            Self::Tch => cfg!(feature = "tch"),
            Self::Burn => cfg!(feature = "burn"),
            Self::PyTorch => false,
        })
    }

    /// Whether this build has the code for that kind of device. The machine may still lack one.
    #[allow(clippy::match_like_matches_macro, reason = "the arms are alike only in some builds")]
    pub(crate) fn is_built_for(self, device: Device) -> bool {
        match (self, device) {
            (Self::Candle | Self::Burn, Device::Cuda(_)) => cfg!(feature = "cuda"),
            (Self::Candle, Device::Metal) => cfg!(feature = "metal"),
            (Self::Candle | Self::Tch | Self::PyTorch, Device::Wgpu) => false,
            _ => true,
        }
    }

    pub(crate) fn is_built_for_a_gpu(self) -> bool {
        [Device::Cuda(0), Device::Metal, Device::Wgpu].into_iter().any(|device| self.is_built_for(device))
    }

    /// The devices that it reaches now.
    pub(crate) fn devices(self) -> Vec<Device> {
        match self {
            #[cfg(feature = "candle")]
            Self::Candle => crate::candle::devices(),
            #[cfg(feature = "tch")]
            Self::Tch => crate::tch::devices(),
            #[cfg(feature = "burn")]
            Self::Burn => {
                let wgpu = crate::burn::adapters().first().map(|_| Device::Wgpu);
                let metal = wgpu.filter(|_| cfg!(target_os = "macos")).map(|_| Device::Metal);
                let gpus = if cfg!(feature = "cuda") { batchfit_memory::gpus() } else { Vec::new() };
                gpus.iter().map(|gpu| Device::Cuda(gpu.index)).chain([Device::Cpu]).chain(wgpu).chain(metal).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The refusal to measure the CPU in place of the machine's `gpu`.
    pub(crate) fn misses(self, gpu: &str) -> BackendError {
        let build = if self == Self::Tch { "against a CUDA build of libtorch" } else { "with `--features cuda`" };
        BackendError::usage(format!(
            "this machine has a GPU ({gpu}) that this build of {self} does not reach, so trials would measure the CPU; give \
             --backend pytorch, build {build}, or give --device cpu if that is where you will run"
        ))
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
            Self::PyTorch => "pytorch",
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
