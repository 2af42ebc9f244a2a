//! The part of a run that a backend needs to set a model up.

use batchfit_run::{Device, Optimizer, Precision, Run};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::BackendError;
use crate::protocol::ALWAYS_HONOURED;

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

    /// The settings of a run that these stand for.
    #[doc(hidden)]
    pub const NAMES: [&str; 3] = ["precision", "optimizer", "unpadded"];

    /// Takes the precision, the optimizer and the padding from `run`, where it has them.
    pub fn with_run(self, run: &Run) -> Self {
        Self {
            device: self.device,
            precision: run.precision.unwrap_or(self.precision),
            optimizer: run.optimizer.unwrap_or(self.optimizer),
            unpadded: run.unpadded.unwrap_or(self.unpadded),
        }
    }

    /// Refuses a `run` that is not the step of a model with these settings, which also honours those in `besides`.
    #[doc(hidden)]
    pub fn require_honoured(&self, run: &Run, besides: &[&str]) -> Result<(), BackendError> {
        let own = Run::new().with_precision(self.precision).with_optimizer(self.optimizer).with_unpadded(self.unpadded);
        let own = json!(own.or(Run::trial_defaults()));
        let is_off = |value: &Value| [json!(false), json!(0), json!([])].contains(value);
        let is_honoured = |(name, value): &(&str, Value)| match *name {
            name if ALWAYS_HONOURED.contains(&name) || besides.contains(&name) || own[name] == *value => true,
            name => is_off(value) && !Self::NAMES.contains(&name),
        };
        let Some((name, value)) = run.given().into_iter().find(|setting| !is_honoured(setting)) else { return Ok(()) };
        Err(BackendError::usage(match Self::NAMES.contains(&name) {
            true => format!(
                "the search asks for {name} {value}, and the model was set up with {}; give its `StepSettings` the same run",
                own[name]
            ),
            false => format!(
                "this backend's step has no {name}; leave it out, or measure your own step with `batchfit::step`"
            ),
        }))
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
