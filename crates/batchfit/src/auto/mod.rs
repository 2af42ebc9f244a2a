//! Turns `batch_size: auto` into a number.

mod allowed;
mod batches;
mod beside;
mod between_steps;
mod estimated;
mod figures;
mod file;
mod model;
mod probe;
mod request;
mod resolution;
mod resolver;
mod sizing;
mod target;
mod tools_step;
mod tuned;

pub use file::{Edit, ResolvedConfig};
pub use resolution::{Resolution, ResolveError};
pub use resolver::Resolver;
pub use tuned::{TunedConfig, TunedKey};
