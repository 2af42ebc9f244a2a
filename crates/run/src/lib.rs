//! The description of a run: one type from the flag to the framework.
//!
//! This crate is internal to batchfit. Only what `batchfit` exports is stable.

mod bisect;
mod device;
mod named;
mod optimizers;
mod run;
mod targets;
mod tweak;
mod words;

pub use bisect::last_that;
pub use device::Device;
pub use named::ParseSettingError;
pub use optimizers::Optimizer;
pub use run::{ESTIMATE_SEQ_LEN, IMAGE_SIZE, Run, TRIAL_SEQ_LEN};
pub use targets::{is_experts_tensor, is_regex, split_targets};
pub use tweak::Tweak;
pub use words::{Attention, KvDtype, Mode, Precision, Sharding, Task};
