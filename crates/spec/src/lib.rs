//! The grammar of input shapes that batchfit searches over. It does no I/O and knows no framework.
//!
//! This crate is internal to batchfit. Only what `batchfit` exports is stable.
//!
//! A [`ShapeSpec`] gives a model's inputs as a function of one searched size. Resolving it at a size gives
//! [`Input`]s, which a backend turns into tensors.
//!
//! ```
//! use batchfit_spec::ShapeSpec;
//!
//! let spec = ShapeSpec::parse("(b, t, 45), (b, 12), t=1.5b, b=-1")?;
//! assert_eq!(spec.resolve(4)?[0].shape, [4, 6, 45]);
//!
//! let spec = ShapeSpec::tuple((-1, 4, -1.5))?;
//! assert_eq!(spec.resolve(10)?[0].to_string(), "x: f32 (10, 4, 15)");
//! # Ok::<(), batchfit_spec::SpecError>(())
//! ```
//!
//! A model that declares a [`Signature`] needs no spec from its user, only the name of an axis.

mod builder;
mod dict;
mod dtype;
mod error;
mod expr;
mod grammar;
mod input;
mod lower;
mod role;
mod signature;
mod spec;

pub use builder::{Dim, Shape, ShapeSpecBuilder};
pub use dtype::DType;
pub use error::SpecError;
pub use input::Input;
pub use role::Fill;
pub use signature::Signature;
pub use spec::ShapeSpec;
