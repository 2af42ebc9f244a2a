//! The `batchfit` binary on a stand-in NVML library. These tests need `cc` and `python3`.
#![cfg(target_os = "linux")]

mod commands;
mod devices;
mod launchers;
mod machine;
mod selftest;
#[allow(dead_code)]
#[path = "../cli/support.rs"]
mod support;
mod workers;
