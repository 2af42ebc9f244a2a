//! Turns `batch_size: auto` into a number.

mod estimated;
mod file;
mod model;
mod probe;
mod question;
mod resolution;
mod resolver;
mod target;

pub use file::{Edit, ResolvedConfig};
pub use resolution::{Resolution, ResolveError};
pub use resolver::Resolver;
