//! `batchfit shapes`.

use batchfit::ShapeSpec;
use serde_json::json;

use crate::context::Context;
use crate::error::Error;
use crate::flags::values::parse_positive;
use crate::output::Answer;
use crate::output::json::versioned;

/// Show the inputs that a shape spec gives at one size
#[derive(clap::Args)]
#[command(after_help = "Example:\n  batchfit shapes '(b, t, 45), (b, 12), t=1.5b, b=-1' --size 4")]
pub(super) struct Args {
    /// Tuples, symbols with rules, or a JSON object of named inputs
    spec: String,
    /// The value of the searched size
    #[arg(long, value_name = "N", value_parser = parse_positive)]
    size: u64,
}

pub(super) fn run(args: &Args, context: &Context<'_>) -> Result<Answer, Error> {
    let inputs = ShapeSpec::parse(&args.spec)?.resolve(args.size)?;
    let lines: Vec<_> = inputs.iter().map(ToString::to_string).collect();
    Ok(Answer::new(context, &versioned(json!({ "size": args.size, "inputs": inputs })), lines.join("\n")))
}
