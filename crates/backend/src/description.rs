//! What a backend says about itself.

use batchfit_spec::Signature;
use serde::{Deserialize, Serialize};

/// What runs the trials, and where. Whatever is not known is left out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct Description {
    /// The framework and its version, such as `candle 0.11`.
    pub framework: Option<String>,
    /// The device, written as for `--device` where it can be: `cpu`, `cuda:0`.
    pub device: Option<String>,
    /// The model's name.
    pub model: Option<String>,
    /// How many parameters the model has.
    #[serde(deserialize_with = "crate::lenient::optional_count")]
    pub parameters: Option<u64>,
    /// The size of the gradients of those that train, where that is not all of them.
    #[serde(deserialize_with = "crate::lenient::optional_count", skip_serializing_if = "Option::is_none")]
    pub gradient_bytes: Option<u64>,
    /// The pools that peaks are reported for. Isolation adds the host's.
    #[serde(deserialize_with = "crate::lenient::list_or_null")]
    pub memory: Vec<Pool>,
    /// The inputs that the model takes, so that a search needs no shapes.
    pub signature: Option<Signature>,
    /// The text of the model's config.json, if it is a transformers model, for a first guess.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config: Option<String>,
    /// The settings of a run that it reads, and honours or refuses itself. A worker is given no others.
    #[serde(deserialize_with = "crate::lenient::list_or_null", skip_serializing_if = "Vec::is_empty")]
    pub settings: Vec<String>,
    /// What the user should know about these trials.
    #[serde(deserialize_with = "crate::lenient::list_or_null")]
    pub warnings: Vec<String>,
    /// A trial can tell its allocations.
    #[doc(hidden)]
    #[serde(skip_serializing)]
    #[cfg_attr(feature = "unstable-schema", schemars(skip))]
    pub tells_allocations: bool,
    /// Only confirmations meet the fragmentation of the host's memory, so they hold more of it without any leak.
    #[doc(hidden)]
    #[serde(skip)]
    pub confirmations_fragment: bool,
    /// The workload's process has glibc's heap with its own settings, which batches of changing shapes fragment.
    #[doc(hidden)]
    #[serde(skip)]
    pub heap_fragments: bool,
}

impl Description {
    /// A description that says nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Names the framework.
    #[must_use]
    pub fn with_framework(mut self, framework: impl Into<String>) -> Self {
        self.framework = Some(framework.into());
        self
    }

    /// Names the device. On `cpu`, isolation makes allocations far beyond the budget fail.
    #[must_use]
    pub fn with_device(mut self, device: impl Into<String>) -> Self {
        self.device = Some(device.into());
        self
    }

    /// Names the model.
    #[must_use]
    pub fn with_model(mut self, model: impl Into<String>) -> Self {
        self.model = Some(model.into());
        self
    }

    /// Gives the model's parameter count.
    #[must_use]
    pub fn with_parameters(mut self, parameters: u64) -> Self {
        self.parameters = Some(parameters);
        self
    }

    /// Adds a memory pool.
    #[must_use]
    pub fn with_pool(mut self, pool: Pool) -> Self {
        self.memory.push(pool);
        self
    }

    /// Declares the model's inputs.
    #[must_use]
    pub fn with_signature(mut self, signature: Signature) -> Self {
        self.signature = Some(signature);
        self
    }

    /// Adds settings of [`Trial::run`](crate::Trial::run) that the backend reads, such as `precision` and `optimizer`.
    #[must_use]
    pub fn with_settings(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.settings.extend(names.into_iter().map(Into::into));
        self
    }

    /// Adds a warning for the report.
    #[must_use]
    pub fn with_warning(mut self, warning: impl Into<String>) -> Self {
        self.warnings.push(warning.into());
        self
    }

    /// The pool called `name`.
    pub fn pool(&self, name: &str) -> Option<&Pool> {
        self.memory.iter().find(|pool| pool.name == name)
    }
}

/// Memory that trials can fill: one GPU's, or the host's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
#[must_use]
pub struct Pool {
    /// Such as `cuda:0` or [`Pool::HOST`].
    #[serde(rename = "pool")]
    pub name: String,
    /// How much of it the workload may use; 2⁶⁴ − 1 if that is not known.
    #[serde(deserialize_with = "crate::lenient::count")]
    pub capacity_bytes: u64,
    /// How much of it is in use once the model is loaded, before any trial.
    #[serde(default, deserialize_with = "crate::lenient::optional_count")]
    pub loaded_bytes: Option<u64>,
    /// It is part of the host's memory, as an integrated GPU's is. Isolation then holds both to one budget.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unified: bool,
}

impl Pool {
    /// The name of the host's memory.
    pub const HOST: &str = "host";
    /// The capacity of a device that does not tell its size.
    pub const UNKNOWN_CAPACITY: u64 = u64::MAX;

    /// A pool of which the workload may use `capacity_bytes`.
    pub fn new(name: impl Into<String>, capacity_bytes: u64) -> Self {
        Self { name: name.into(), capacity_bytes, loaded_bytes: None, unified: false }
    }

    /// Says that the pool is part of the host's memory.
    pub fn with_unified(mut self, unified: bool) -> Self {
        self.unified = unified;
        self
    }

    /// Says how much the loaded model takes.
    pub fn with_loaded_bytes(mut self, bytes: u64) -> Self {
        self.loaded_bytes = Some(bytes);
        self
    }
}
