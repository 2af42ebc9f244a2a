//! `batchfit shapes`.

use batchfit::ShapeSpec;
use serde_json::json;

use crate::answers::versioned;
use crate::error::{Error, Status};
use crate::output;
use crate::units::parse_positive;

/// Show the inputs that a shape spec gives at one size
#[derive(clap::Args)]
#[command(after_help = "Example:\n  batchfit shapes '(b, t, 45), (b, 12), t=1.5b, b=-1' --size 4")]
pub(crate) struct Args {
    /// Tuples, symbols with rules, or a JSON object of named inputs
    spec: String,
    /// The value of the searched size
    #[arg(long, value_name = "N", value_parser = parse_positive)]
    size: u64,
}

pub(crate) fn run(args: &Args, json: bool) -> Result<Status, Error> {
    let inputs = ShapeSpec::parse(&args.spec)?.resolve(args.size)?;
    if json {
        output::json(&versioned(json!({ "size": args.size, "inputs": inputs })))?;
    } else {
        inputs.iter().try_for_each(output::result)?;
    }
    Ok(Status::Answer)
}
