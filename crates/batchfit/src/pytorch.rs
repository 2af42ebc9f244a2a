//! The settings that only PyTorch's trials have.

use std::ffi::OsString;

use batchfit_run::{Attention, Run, Sharding, Task, run_setters};

/// How PyTorch's trials set a model up, beyond [`StepSettings`](crate::StepSettings).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct PyTorchSettings {
    pub(crate) run: Run,
    pub(crate) python: Option<OsString>,
    pub(crate) trust_remote_code: bool,
}

impl PyTorchSettings {
    /// The whole model trains on one device, with the head that its config names.
    pub fn new() -> Self {
        Self::default()
    }

    run_setters! {
        with_task(Task), with_attention(Attention), with_checkpointing(bool), with_lora_rank(u64), with_new_tokens(u64),
        with_gpus(u64), with_sharding(Sharding),
    }

    /// Whether gradients are accumulated, and so are held during the next forward pass.
    pub fn with_accumulates(self, accumulates: bool) -> Self {
        self.with_run(Run::new().with_accumulation(if accumulates { 2 } else { 1 }))
    }

    /// The interpreter that has torch: by default `$BATCHFIT_PYTHON`, or else `python3` on the path.
    pub fn with_python(self, python: impl Into<OsString>) -> Self {
        Self { python: Some(python.into()), ..self }
    }

    /// Whether to run the code that a model's repository brings. Never by default.
    pub fn with_trust_remote_code(self, trust_remote_code: bool) -> Self {
        Self { trust_remote_code, ..self }
    }
}
