//! `batchfit estimate`.

mod flags;
mod summary;

use batchfit::{Card, Model, RoughModel};

use crate::error::{Error, Status};
use crate::given::Given;
use crate::output;
use crate::units::{self, parse_count};

const ROUGH: &str = "Without a config";
const EXAMPLES: &str = "\
Examples:
  batchfit estimate llama-3.1-8b --seq-len 2048 --precision bf16 --lora-rank 16 --gpu a100-80gb
  batchfit estimate Qwen/Qwen3-8B --mode serve --seq-len 8192 --gpu h100
  batchfit estimate --params 7B --mode generate --precision int4 --memory 12GiB";

/// Predict a model's memory and its largest batch, without running it
#[derive(clap::Args)]
// A suggested change is a flag to add at the end, so the last of a kind wins.
#[command(after_help = EXAMPLES, args_override_self = true)]
pub(crate) struct Args {
    /// A preset, a config.json, a safetensors or GGUF file, a folder or a hub id
    #[arg(required_unless_present_any = ["params", "list_gpus"], conflicts_with = "rough")]
    model: Option<String>,
    #[command(flatten)]
    run: flags::RunFlags,
    /// List the cards that --gpu knows
    #[arg(long, help_heading = flags::DEVICE)]
    list_gpus: bool,
    #[command(flatten)]
    rough: RoughFlags,
}

#[derive(clap::Args)]
#[group(id = "rough")]
struct RoughFlags {
    /// A rough answer for a Llama-like model of this many parameters, such as 7B
    #[arg(long, value_name = "COUNT", value_parser = parse_count, help_heading = ROUGH)]
    params: Option<u64>,
    /// Its hidden size
    #[arg(long, value_name = "N", help_heading = ROUGH)]
    hidden_size: Option<u64>,
    /// Its number of layers
    #[arg(long, value_name = "N", help_heading = ROUGH)]
    layers: Option<u64>,
    /// The inner width of its MLPs
    #[arg(long, value_name = "N", help_heading = ROUGH)]
    intermediate_size: Option<u64>,
    /// The size of its vocabulary
    #[arg(long, value_name = "N", help_heading = ROUGH)]
    vocabulary: Option<u64>,
}

pub(crate) fn run(args: &Args, json: bool) -> Result<Status, Error> {
    let model = match (&args.model, args.rough.params) {
        _ if args.list_gpus => return list_cards(json),
        (Some(source), _) => Model::load(source)?,
        (None, parameters) => Model::rough(
            &RoughModel::new(parameters.unwrap_or_default())
                .given(args.rough.hidden_size, RoughModel::with_hidden_size)
                .given(args.rough.layers, RoughModel::with_layers)
                .given(args.rough.intermediate_size, RoughModel::with_intermediate_size)
                .given(args.rough.vocabulary, RoughModel::with_vocabulary),
        )?,
    };
    let estimate = args.run.estimator().run(&model)?;
    if args.run.require.is_some() && estimate.fits.is_none() {
        return Err(Error::bad_input("--require needs a device to check against; give --gpu NAME or --memory SIZE"));
    }
    output::warnings(&estimate.warnings);
    output::answer(json, &estimate, &summary::of(&estimate))?;
    Ok(if estimate.fits == Some(false) { Status::NoAnswer } else { Status::Answer })
}

fn list_cards(json: bool) -> Result<Status, Error> {
    if json {
        output::json(&serde_json::json!({ "schema": 1, "cards": Card::all() }))?;
    } else {
        output::result(output::labelled(
            Card::all().iter().map(|card| (card.name, units::bytes(card.usable_bytes))).collect(),
        ))?;
    }
    Ok(Status::Answer)
}
