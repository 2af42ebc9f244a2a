//! The commands. Each returns an answer, and prints nothing.

mod cache;
mod completions;
mod devices;
mod estimate;
mod find;
pub(crate) mod plan;
mod profile;
mod resolve;
mod selftest;
mod serve;
mod shapes;
mod tune;

use std::sync::LazyLock;

use batchfit::Backend;
use clap::{CommandFactory, Parser, Subcommand};

use crate::context::Context;
use crate::output::Answer;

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
pub(crate) struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print the result as one JSON object
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Subcommand)]
enum Command {
    Find(Box<find::Args>),
    Estimate(Box<estimate::Args>),
    Tune(Box<tune::Args>),
    Profile(Box<profile::Args>),
    Plan(Box<plan::Args>),
    Resolve(Box<resolve::Args>),
    Cache(cache::Args),
    Serve(serve::Args),
    Shapes(shapes::Args),
    Devices(devices::Args),
    Selftest(selftest::Args),
    Completions(completions::Args),
}

impl Cli {
    /// Whether it has something to finish when it is interrupted: trials to report, or a worker or a server to end.
    pub(crate) fn has_results_to_keep(&self) -> bool {
        match &self.command {
            Command::Find(_) | Command::Profile(_) | Command::Resolve(_) | Command::Serve(_) | Command::Selftest(_) => {
                true
            }
            Command::Estimate(args) => args.runs_code(),
            Command::Tune(_) => true,
            _ => false,
        }
    }

    pub(crate) fn answer(&self, context: &Context<'_>) -> Answer {
        let answer = match &self.command {
            Command::Find(args) => find::run(args, context),
            Command::Estimate(args) => estimate::run(args, context),
            Command::Tune(args) => tune::run(args, context),
            Command::Profile(args) => profile::run(args, context),
            Command::Plan(args) => plan::run(args, context),
            Command::Resolve(args) => resolve::run(args, context),
            Command::Cache(args) => cache::run(args, context),
            Command::Serve(args) => serve::run(args, context),
            Command::Shapes(args) => shapes::run(args, context),
            Command::Devices(_) => Ok(devices::run(context)),
            Command::Selftest(args) => selftest::run(args, context),
            Command::Completions(args) => Ok(completions::run(args, Self::command(), context)),
        };
        answer.unwrap_or_else(Answer::from)
    }
}
