//! The policy against made-up devices.

mod devices;
mod limit;
mod recommending;
mod remembering;
