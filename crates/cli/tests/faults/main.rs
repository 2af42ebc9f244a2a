//! The `batchfit` binary on programs that misbehave. These tests need `cc` and `python3`.
#![cfg(unix)]

mod configs;
mod endings;
mod files;
#[cfg(target_os = "linux")]
mod memory;
mod protocol;
// With libtorch, starting batchfit alone takes most of a second.
#[cfg(not(feature = "tch"))]
mod random;
mod scene;
mod secrets;
mod sizes;
mod stage;
#[allow(dead_code)]
#[path = "../cli/support.rs"]
mod support;
mod verdicts;
