//! The `batchfit` command: flags in, tables and JSON out.

mod devices;
mod error;
mod estimate;
mod find;
mod given;
mod output;
mod shapes;
mod units;

use std::process::ExitCode;

use batchfit::{CountingAllocator, Launcher};
use clap::{Parser, Subcommand};

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator::new();

/// Finds how large a batch your model can run on your device
#[derive(Parser)]
#[command(name = "batchfit", bin_name = "batchfit", version, max_term_width = 120)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print the result as one JSON object
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    Find(Box<find::Args>),
    Estimate(Box<estimate::Args>),
    Shapes(shapes::Args),
    Devices(devices::Args),
}

fn main() -> ExitCode {
    let launcher = Launcher::register();
    let cli = Cli::parse();
    let result = match cli.command {
        Command::Find(args) => find::run(&args, &launcher, cli.json),
        Command::Estimate(args) => estimate::run(&args, cli.json),
        Command::Shapes(args) => shapes::run(&args, cli.json),
        Command::Devices(_) => devices::run(cli.json),
    };
    ExitCode::from(result.unwrap_or_else(|error| error.print()) as u8)
}
