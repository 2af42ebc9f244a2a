//! batchfit's trials in [Candle](https://github.com/huggingface/candle).
//!
//! [`CandleBackend::new`] takes your own model and loss. [`CandleBackend::from_config`] builds a language model with
//! random weights from its config, and [`CandleBackend::from_gguf`] loads a quantised one. The cargo features `cuda` and `metal` add those devices.
//!
//! ```
//! # mod batchfit { pub use {batchfit_backend::*, batchfit_backend_candle as candle}; }
//! use batchfit::{DType, Input, Outcome, StepSettings, Trial, TrialBackend};
//! use batchfit::candle::{CandleBackend, Inputs, candle_nn};
//!
//! let mut backend = CandleBackend::new(&StepSettings::new(), |weights| {
//!     let hidden = candle_nn::linear(64, 256, weights.pp("hidden"))?;
//!     let output = candle_nn::linear(256, 10, weights.pp("output"))?;
//!     Ok(move |inputs: &Inputs| {
//!         let logits = inputs[0].apply(&hidden)?.relu()?.apply(&output)?;
//!         candle_nn::loss::cross_entropy(&logits, inputs.get("labels")?)
//!     })
//! })?;
//!
//! let inputs = vec![Input::new("x", DType::F32, [8, 64]), Input::new("labels", DType::I64, [8])];
//! assert!(matches!(backend.run(&Trial::new(8).with_inputs(inputs))?, Outcome::Fits(_)));
//! # Ok::<(), batchfit_backend::BackendError>(())
//! ```

mod accelerator;
mod backend;
mod buffer;
mod config;
mod device;
mod elements;
mod gguf;
mod inputs;
mod message;
mod stock;
mod tokens;
mod trainer;
mod transformer;
mod weights;

pub use backend::CandleBackend;
/// The version of Candle that this crate was built with.
pub use candle_core;
/// The version of Candle's layers that this crate was built with.
pub use candle_nn;
pub use device::devices;
pub use inputs::Inputs;
