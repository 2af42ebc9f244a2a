//! The search for the largest size that fits.
//!
//! This crate is internal to batchfit. Only what `batchfit` exports is stable.
//!
//! [`Search`] holds the settings and drives any [`TrialBackend`](batchfit_backend::TrialBackend). The decisions are
//! made by [`Policy`], which reads no clock and runs nothing, so that other loops can use it too.

mod allowed;
mod bounds;
mod check;
mod confirm;
mod creep;
mod doubt;
mod drift;
mod drive;
mod error;
mod first_guess;
mod forecast;
mod guide;
mod hint;
mod in_flight;
mod leak;
mod policy;
mod profile;
mod recommend;
mod report;
mod settings;
mod sign;
mod step;
mod throughput;
mod warnings;

pub use drive::Event;
pub use error::SearchError;
#[doc(hidden)]
pub use hint::Hint;
pub use policy::Policy;
pub use report::{LimitedBy, Report, Stopped, Throughput, TooMuch, TrialRecord};
pub use settings::{Objective, Search};
