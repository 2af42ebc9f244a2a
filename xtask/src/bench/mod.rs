//! Benchmarks.

mod curves;
mod overhead;
mod search;
mod shadow;
mod speed;

use anyhow::Result;
use xshell::Shell;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub(crate) struct Args {
    #[command(subcommand)]
    other: Option<Bench>,
    #[command(flatten)]
    speed: speed::Speed,
}

impl Args {
    pub(crate) fn run(&self, shell: &Shell) -> Result<()> {
        self.other.as_ref().map_or_else(|| speed::run(shell, &self.speed), run)
    }
}

#[derive(clap::Subcommand)]
pub(crate) enum Bench {
    /// Count the policy's trials and work on made-up and recorded memory curves
    Search {
        /// Picks the devices
        #[arg(long, default_value_t = 1)]
        seed: u64,
    },
    /// Time what a trial costs on a warm worker that does nothing
    Overhead,
    /// Time what the shadow of a large working folder costs a trial
    Shadow,
}

pub(crate) fn run(bench: &Bench) -> Result<()> {
    match bench {
        Bench::Search { seed } => search::run(*seed),
        Bench::Overhead => overhead::run(),
        Bench::Shadow => shadow::run(),
    }
}
