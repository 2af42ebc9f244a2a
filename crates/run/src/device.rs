//! Where a run takes place.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::ParseSettingError;

/// Where trials run. Every device exists in every build; a backend that cannot reach one says what to enable.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
#[non_exhaustive]
pub enum Device {
    /// The backend's first accelerator, or else the CPU.
    #[default]
    Auto,
    /// The host.
    Cpu,
    /// An NVIDIA GPU, numbered as CUDA numbers those in `CUDA_VISIBLE_DEVICES`.
    Cuda(usize),
    /// Apple's GPU.
    Metal,
    /// The best adapter that wgpu finds, through Vulkan, Metal or DX12.
    Wgpu,
}

impl fmt::Display for Device {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => formatter.pad("auto"),
            Self::Cpu => formatter.pad("cpu"),
            Self::Cuda(index) => formatter.pad(&format!("cuda:{index}")),
            Self::Metal => formatter.pad("metal"),
            Self::Wgpu => formatter.pad("wgpu"),
        }
    }
}

impl FromStr for Device {
    type Err = ParseSettingError;

    fn from_str(word: &str) -> Result<Self, Self::Err> {
        match word.trim().to_ascii_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "cpu" => Ok(Self::Cpu),
            "cuda" => Ok(Self::Cuda(0)),
            "metal" | "mps" => Ok(Self::Metal),
            "wgpu" => Ok(Self::Wgpu),
            other => other
                .strip_prefix("cuda:")
                .and_then(|index| index.parse().ok())
                .map(Self::Cuda)
                .ok_or_else(|| ParseSettingError::new("device", word, &["auto", "cpu", "cuda:N", "metal", "wgpu"])),
        }
    }
}

impl From<Device> for String {
    fn from(device: Device) -> Self {
        device.to_string()
    }
}

impl TryFrom<String> for Device {
    type Error = ParseSettingError;

    fn try_from(word: String) -> Result<Self, Self::Error> {
        word.parse()
    }
}
