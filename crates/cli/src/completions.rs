//! `batchfit completions`.

use clap::CommandFactory;
use clap_complete::Shell;

use crate::answers::versioned;
use crate::error::{Error, Status};
use crate::{Cli, output};

/// Print the script that completes commands and flags in a shell
#[derive(clap::Args)]
#[command(after_help = "Example:\n  source <(batchfit completions bash)")]
pub(crate) struct Args {
    /// The shell
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub(crate) fn run(args: &Args, json: bool) -> Result<Status, Error> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "batchfit", &mut script);
    let script = String::from_utf8_lossy(&script);
    output::answer(json, &versioned(serde_json::json!({ "script": script })), &script)?;
    Ok(Status::Answer)
}
