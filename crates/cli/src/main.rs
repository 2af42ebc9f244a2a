//! The `batchfit` binary.

use std::process::ExitCode;

use batchfit::{CountingAllocator, Launcher};

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator::new();

fn main() -> ExitCode {
    let launcher = Launcher::register();
    ExitCode::from(batchfit_cli::run(std::env::args_os(), &launcher))
}
