//! The policy against made-up devices.

mod devices;
mod doubting;
mod limit;
mod recommending;
mod remembering;
