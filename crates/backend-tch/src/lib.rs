//! batchfit's trials in libtorch, through [tch](https://github.com/LaurentMazare/tch-rs). The crate is empty without
//! its feature `libtorch`, which batchfit's feature `tch` turns on.
//!
#![cfg_attr(feature = "libtorch", doc = include_str!("overview.md"))]
#![cfg(feature = "libtorch")]

mod backend;
mod config;
mod device;
mod inputs;
mod message;
mod meter;
mod model;
mod native;
mod script;
mod script_file;
mod trainer;
mod transformer;
mod weights;

pub use backend::TchBackend;
pub use device::devices;
pub use inputs::Inputs;
pub use model::ForwardOutput;
/// The version of tch that this crate was built with.
pub use tch;
