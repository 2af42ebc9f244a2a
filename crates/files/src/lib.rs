//! Reads files up to a limit, decodes text, and replaces them so that at every moment they are whole, old or new.
//!
//! This crate is internal to batchfit. Only what `batchfit` exports is stable.

mod home;
mod read;
mod write;

pub use home::expand_home;
pub use read::{decode, decoding, open_regular, read_capped};
pub use write::{Draft, store};
