//! The `batchfit` command: flags in, tables and JSON out.
//!
//! This is a library only so that the Python wheel can hold the command. It has no API to rely on: use `batchfit`.

mod answers;
mod cache;
mod caller;
mod completions;
mod devices;
mod distinct;
mod error;
mod estimate;
mod file_flags;
mod find;
mod gpu;
mod hub_waits;
mod output;
mod plan;
mod profile;
mod profile_file;
mod program_flags;
mod progress;
mod pytorch_flags;
mod report_flag;
mod resolve;
#[cfg(test)]
mod schemas;
mod search_flags;
mod serve;
mod shapes;
mod signals;
mod units;
mod waiting;
mod workload_flags;

use std::ffi::OsString;
use std::sync::LazyLock;

use batchfit::{Backend, Launcher};
use clap::{Parser, Subcommand};

#[doc(hidden)]
pub use caller::{Caller, call};
use error::{Error, Status};
#[doc(hidden)]
pub use plan::{describe_plan, make_plan};
#[doc(hidden)]
pub use units::parse_budget;

static VERSION: LazyLock<String> = LazyLock::new(|| {
    let gpus = [("cuda", cfg!(feature = "cuda")), ("metal", cfg!(feature = "metal"))];
    let gpus: String =
        gpus.iter().filter(|(_, is_built)| *is_built).map(|(name, _)| format!("; with {name}")).collect();
    let backends: Vec<_> = Backend::built_in().chain([Backend::PyTorch]).map(|backend| backend.to_string()).collect();
    format!("{} (backends: {}{gpus})", env!("CARGO_PKG_VERSION"), backends.join(", "))
});

const EXAMPLES: &str = "\
Examples:
  batchfit find                                              search a small built-in model
  batchfit estimate llama-3.1-8b --lora-rank 16 --gpu h100   predict, without a GPU
  batchfit find --help                                       a command's flags and examples";

/// Finds how large a batch your model can run on your device
#[derive(Parser)]
#[command(name = "batchfit", bin_name = "batchfit", version = VERSION.as_str(), max_term_width = 120)]
#[command(after_help = EXAMPLES)]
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
    Profile(Box<profile::Args>),
    Plan(Box<plan::Args>),
    Resolve(Box<resolve::Args>),
    Cache(cache::Args),
    Serve(serve::Args),
    Shapes(shapes::Args),
    Devices(devices::Args),
    Completions(completions::Args),
}

/// Runs a command line, and returns its exit code.
#[doc(hidden)]
pub fn run(args: impl IntoIterator<Item = OsString>, launcher: &Launcher) -> u8 {
    let words: Vec<_> = args.into_iter().collect();
    let typed = words.get(1..).unwrap_or_default();
    Cli::parse_from(&words).run(launcher, typed).unwrap_or_else(|error| error.print()) as u8
}

impl Cli {
    /// `typed` are the arguments that were parsed, for a report to show.
    fn run(self, launcher: &Launcher, typed: &[OsString]) -> Result<Status, Error> {
        let _watch = hub_waits::watch(matches!(self.command, Command::Resolve(_)))?;
        match self.command {
            Command::Find(args) => find::run(&args, launcher, self.json, typed),
            Command::Estimate(args) => estimate::run(&args, self.json, typed),
            Command::Profile(args) => profile::run(&args, launcher, self.json, typed),
            Command::Plan(args) => plan::run(&args, self.json, typed),
            Command::Resolve(args) => resolve::run(&args, launcher, self.json),
            Command::Cache(args) => cache::run(&args, self.json),
            Command::Serve(args) => serve::run(&args, self.json),
            Command::Shapes(args) => shapes::run(&args, self.json),
            Command::Devices(_) => devices::run(self.json),
            Command::Completions(args) => completions::run(&args, self.json),
        }
    }
}
