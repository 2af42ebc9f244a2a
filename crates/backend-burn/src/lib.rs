//! batchfit's trials in [Burn](https://burn.dev), on the CPU, through wgpu (Vulkan, Metal, DX12), and with the cargo
//! feature `cuda` through CUDA.
//!
//! [`BurnBackend::new`] takes your own module and loss, and [`BurnBackend::from_train_step`] a module that implements
//! `TrainStep`. [`BurnBackend::from_config`] builds a language model with
//! random weights from its config.
//!
//! ```
//! # mod batchfit { pub use {batchfit_backend::*, batchfit_backend_burn as burn}; }
//! use batchfit::{DType, Device, Input, Outcome, StepSettings, Trial, TrialBackend};
//! use batchfit::burn::BurnBackend;
//! use batchfit::burn::burn::nn::{LinearConfig, loss::CrossEntropyLossConfig};
//!
//! let mut backend = BurnBackend::new(
//!     &StepSettings::new().with_device(Device::Cpu),
//!     |device| LinearConfig::new(64, 10).init(device),
//!     |model, inputs| {
//!         let logits = model.forward(inputs.float::<2>(0));
//!         CrossEntropyLossConfig::new().init(inputs.device()).forward(logits, inputs.int("labels"))
//!     },
//! )?;
//!
//! let inputs = vec![Input::new("x", DType::F32, [8, 64]), Input::new("labels", DType::I64, [8])];
//! assert!(matches!(backend.run(&Trial::new(8).with_inputs(inputs))?, Outcome::Fits(_)));
//! # Ok::<(), batchfit_backend::BackendError>(())
//! ```

mod adapter;
mod backend;
mod config;
mod device;
mod failure;
mod inputs;
mod model;
mod parameters;
mod steps;
mod tokens;
mod transformer;

pub use adapter::{Adapter, adapters};
pub use backend::BurnBackend;
/// The version of Burn that this crate was built with.
pub use burn;
pub use inputs::{InputKey, Inputs};
