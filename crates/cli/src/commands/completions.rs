//! `batchfit completions`.

use clap_complete::Shell;

use crate::context::Context;
use crate::output::Answer;
use crate::output::json::versioned;

/// Print the script that completes commands and flags in a shell
#[derive(clap::Args)]
#[command(after_help = "Example:\n  source <(batchfit completions bash)")]
pub(super) struct Args {
    /// The shell
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub(super) fn run(args: &Args, mut command: clap::Command, context: &Context<'_>) -> Answer {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "batchfit", &mut script);
    let script = String::from_utf8_lossy(&script).into_owned();
    Answer::new(context, &versioned(serde_json::json!({ "script": script })), script.clone())
}
