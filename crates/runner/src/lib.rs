//! Runs trials in child processes, under a memory budget, and leaves nothing running afterwards.
//!
//! This crate is internal to batchfit. Only what `batchfit` exports is stable.
//!
//! Each way to run is a [`TrialBackend`](batchfit_backend::TrialBackend):
//!
//! - [`isolate`] runs a backend of this program in a copy of it.
//! - [`Worker`] keeps a program that speaks the worker protocol warm between trials.
//! - [`Command`] starts any program once for each trial.

mod budget;
mod clock;
mod command;
mod death;
mod gpus;
mod isolate;
mod launch;
mod limited;
mod lines;
mod log;
mod meter;
mod pace;
mod pipes;
mod platform;
mod process;
mod secrets;
mod stopwatch;
mod tree;
mod worker;
mod workspace;

pub use budget::Budget;
pub use command::Command;
pub use isolate::{isolate, isolate_in_test, isolate_with, isolate_with_in_test};
pub use worker::Worker;
pub use workspace::why_unguarded;
