//! The settings of a step, under the names that flags and JSON use.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{ParseSettingError, named};

named! {
    /// What a step does.
    #[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
    Mode, "mode" {
        /// Forward, backward and the optimizer.
        #[default]
        Train = "train" | "training",
        /// One forward pass, with no gradients.
        Infer = "infer" | "inference" | "eval",
        /// Generation: a forward pass that keeps the cache, and only the last position's logits.
        Generate = "generate" | "generation",
        /// Serving from a paged pool of cache, as vLLM does. It can only be estimated.
        Serve = "serve" | "serving",
    }
}

named! {
    /// The type of the weights and activations.
    #[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
    Precision, "precision" {
        /// 32-bit floats.
        #[default]
        Fp32 = "fp32" | "f32" | "float32",
        /// IEEE half floats.
        Fp16 = "fp16" | "f16" | "float16",
        /// Brain floats.
        Bf16 = "bf16" | "bfloat16",
        /// fp32 weights under autocast to bf16.
        AmpBf16 = "amp-bf16" | "amp" | "bf16-mixed",
        /// fp32 weights under autocast to fp16.
        AmpFp16 = "amp-fp16" | "fp16-mixed" | "16-mixed",
        /// 8-bit weights in the blocks' linear layers, and bf16 elsewhere.
        Int8 = "int8" | "8bit" | "8-bit",
        /// 4-bit weights in the blocks' linear layers, and bf16 elsewhere.
        Int4 = "int4" | "4bit" | "4-bit" | "nf4",
    }
}

named! {
    /// What updates the weights.
    Optimizer, "optimizer" {
        /// AdamW, which keeps two values for each weight.
        #[default]
        AdamW = "adamw" | "adam" | "adamw-torch",
        /// AdamW in one kernel, with no temporary copy of the weights.
        AdamWFused = "adamw-fused" | "fused-adamw" | "adamw-torch-fused",
        /// AdamW with one byte for each value.
        AdamW8Bit = "adamw-8bit" | "adamw8bit" | "adamw-bnb-8bit",
        /// Adafactor, which keeps a value for each row and column.
        Adafactor = "adafactor",
        /// Stochastic gradient descent without momentum, which keeps none.
        Sgd = "sgd",
    }
}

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

/// How a backend sets a model up: by default on the best device, in fp32, with AdamW.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[must_use]
pub struct StepSettings {
    device: Device,
    precision: Precision,
    optimizer: Optimizer,
}

impl StepSettings {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the device.
    pub fn with_device(mut self, device: Device) -> Self {
        self.device = device;
        self
    }

    /// Sets the precision.
    pub fn with_precision(mut self, precision: Precision) -> Self {
        self.precision = precision;
        self
    }

    /// Sets the optimizer.
    pub fn with_optimizer(mut self, optimizer: Optimizer) -> Self {
        self.optimizer = optimizer;
        self
    }

    /// The device.
    pub fn device(&self) -> Device {
        self.device
    }

    /// The precision.
    pub fn precision(&self) -> Precision {
        self.precision
    }

    /// The optimizer.
    pub fn optimizer(&self) -> Optimizer {
        self.optimizer
    }
}
