//! Turns `batch_size: auto` into a number.

mod estimated;
mod file;
mod held;
mod model;
mod probe;

mod resolution;
mod resolver;
mod sizing;
mod target;

pub use file::{Edit, ResolvedConfig};
pub use resolution::{Resolution, ResolveError};
pub use resolver::Resolver;
