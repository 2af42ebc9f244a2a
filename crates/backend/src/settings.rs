//! The part of a run that a backend needs to set a model up.

use batchfit_run::{Device, Optimizer, Precision};
use serde::{Deserialize, Serialize};

/// How a backend sets a model up: by default on the best device, in fp32, with AdamW.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[must_use]
pub struct StepSettings {
    device: Device,
    precision: Precision,
    optimizer: Optimizer,
    unpadded: bool,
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

    /// Whether the rows of a built-in model are packed or full. By default they are padded, so attention gets a mask.
    pub fn with_unpadded(mut self, unpadded: bool) -> Self {
        self.unpadded = unpadded;
        self
    }

    /// Whether a built-in model's attention goes without a padding mask.
    pub fn unpadded(&self) -> bool {
        self.unpadded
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
