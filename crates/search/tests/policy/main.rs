//! The policy against made-up devices.

mod devices;
mod doubting;
mod forecasting;
mod limit;
mod recommending;
mod remembering;
