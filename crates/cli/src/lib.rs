//! The `batchfit` command: flags in, an answer out.
//!
//! This is a library only so that the Python wheel can hold it. It has no API to rely on: use `batchfit`.

mod commands;
mod context;
mod error;
mod flags;
mod output;
#[cfg(test)]
mod schemas;
mod signals;

use std::ffi::OsString;
use std::sync::Arc;

use batchfit::{Interrupt, Launcher};
use batchfit_model::HubObserver;
use clap::Parser;

use self::commands::Cli;
pub use self::commands::plan::make_plan;
pub use self::context::{Context, InProcess, Listener};
use self::error::Error;
pub use self::error::Status;
pub use self::flags::values::parse_budget;
pub use self::output::plan::describe_plan;
pub use self::output::{Answer, Printed};

/// Runs a command line at a terminal, and returns its exit code.
pub fn run(args: impl IntoIterator<Item = OsString>, launcher: &Launcher) -> u8 {
    let words: Vec<_> = args.into_iter().collect();
    let cli = Cli::parse_from(&words);
    // A signal ends any other command by itself, since it has nothing to keep.
    let interrupt = match cli.has_results_to_keep().then(signals::interrupt).transpose() {
        Ok(interrupt) => interrupt.unwrap_or_default(),
        Err(error) => return Answer::from(error).print() as u8,
    };
    let (progress, typed) = (Arc::new(output::print_aside), words.get(1..).unwrap_or_default());
    let context = Context { launcher, progress, interrupt, json: cli.json, typed, model: None, in_process: None };
    let interrupt = context.interrupt.clone();
    // Without a model there is no result to keep, and returning would wait for the request in flight.
    let exit_at_once = move || interrupt.is_raised() && std::process::exit(Status::Interrupted as i32);
    let answer = HubObserver::new(context.progress.clone(), exit_at_once).during(|| cli.answer(&context));
    let status = answer.print();
    if answer.serves && status == Status::Answer {
        signals::wait_for(&context.interrupt);
        return Status::Interrupted as u8;
    }
    status as u8
}

/// The answer of the command in `args`, for the Python package. Its keywords are the flags, so that each setting has one
/// name, one default and one check.
pub fn answer(args: Vec<String>, context: &Context<'_>) -> Answer {
    match Cli::try_parse_from(["batchfit".to_owned()].into_iter().chain(args)) {
        Ok(cli) => observing_the_hub(&context.progress, &context.interrupt, || cli.answer(context)),
        Err(error) => Error::from(error).into(),
    }
}

/// Does `work`, during which waits for the hub are told to `progress` and ended by `interrupt`.
pub fn observing_the_hub<T>(progress: &Listener, interrupt: &Interrupt, work: impl FnOnce() -> T) -> T {
    let interrupt = interrupt.clone();
    HubObserver::new(progress.clone(), move || interrupt.is_raised()).during(work)
}
