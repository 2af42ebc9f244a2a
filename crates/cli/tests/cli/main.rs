//! The `batchfit` binary, run as users run it. The programs under test need `python3`.

#[cfg(any(feature = "candle", feature = "tch", feature = "burn"))]
mod backends;
mod cache;
mod commands;
mod estimates;
mod library;
mod messages;
mod models;
mod plans;
mod reports;
mod resolve;
mod resolve_methods;
mod serve;
mod support;
mod too_large;
mod tune;
mod workers;
