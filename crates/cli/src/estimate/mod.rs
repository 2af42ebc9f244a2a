//! `batchfit estimate`.

mod flags;
mod summary;

use std::ffi::OsString;

use batchfit::{Card, CardFit, Estimator, Given, HtmlReport, Model, ModelError, RoughModel};

use crate::answers::versioned;
use crate::error::{Error, Status};
use crate::output;
use crate::report_flag::ReportFlag;
use crate::units::{self, parse_count, parse_whole};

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
    /// List the cards that --gpu knows; with a model, the largest batch on each
    #[arg(long, conflicts_with = "report", help_heading = flags::DEVICE)]
    list_gpus: bool,
    #[command(flatten)]
    rough: RoughFlags,
    #[command(flatten)]
    page: ReportFlag,
}

#[derive(clap::Args)]
#[group(id = "rough")]
struct RoughFlags {
    /// A rough answer for a Llama-like model of this many parameters, such as 7B
    #[arg(long, value_name = "COUNT", value_parser = parse_count, help_heading = ROUGH)]
    params: Option<u64>,
    /// Its hidden size
    #[arg(long, value_name = "N", value_parser = parse_whole::<u64>, help_heading = ROUGH)]
    hidden_size: Option<u64>,
    /// Its number of layers
    #[arg(long, value_name = "N", value_parser = parse_whole::<u64>, help_heading = ROUGH)]
    layers: Option<u64>,
    /// The inner width of its MLPs
    #[arg(long, value_name = "N", value_parser = parse_whole::<u64>, help_heading = ROUGH)]
    intermediate_size: Option<u64>,
    /// The size of its vocabulary
    #[arg(long, value_name = "N", value_parser = parse_whole::<u64>, help_heading = ROUGH)]
    vocabulary: Option<u64>,
}

impl Args {
    /// `load` reads a model that was given by name.
    pub(crate) fn model(&self, load: impl FnOnce(&str) -> Result<Model, ModelError>) -> Result<Model, ModelError> {
        match &self.model {
            Some(source) => load(source),
            None => Model::rough(
                &RoughModel::new(self.rough.params.unwrap_or_default())
                    .given(self.rough.hidden_size, RoughModel::with_hidden_size)
                    .given(self.rough.layers, RoughModel::with_layers)
                    .given(self.rough.intermediate_size, RoughModel::with_intermediate_size)
                    .given(self.rough.vocabulary, RoughModel::with_vocabulary),
            ),
        }
    }

    pub(crate) fn estimator(&self) -> Estimator {
        self.run.estimator()
    }
}

pub(crate) fn run(args: &Args, json: bool, typed: &[OsString]) -> Result<Status, Error> {
    if args.model.is_none() && args.rough.params.is_none() {
        return list_cards(json);
    }
    args.page.check(&[("the model", args.model.as_deref().map(std::path::Path::new))])?;
    let (model, estimator) = (args.model(Model::load)?, args.estimator());
    if args.list_gpus {
        return compare_cards(&estimator.compare_cards(&model)?, json);
    }
    let estimate = estimator.run(&model)?;
    if args.run.require.is_some() && estimate.fits.is_none() {
        return Err(Error::bad_input("--require needs a device to check against; give --gpu NAME or --memory SIZE"));
    }
    output::warnings(&estimate.warnings);
    output::answer(json, &estimate, &summary::of(&estimate))?;
    args.page.write(typed, || Ok(HtmlReport::estimate(&estimate, &estimator.compare_cards(&model)?)))?;
    Ok(if estimate.fits == Some(false) { Status::NoAnswer } else { Status::Answer })
}

fn list_cards(json: bool) -> Result<Status, Error> {
    if json {
        output::json(&versioned(serde_json::json!({ "cards": Card::all() })))?;
    } else {
        output::result(output::labelled(
            Card::all().iter().map(|card| (card.name, units::bytes(card.usable_bytes))).collect(),
        ))?;
    }
    Ok(Status::Answer)
}

fn compare_cards(cards: &[CardFit], json: bool) -> Result<Status, Error> {
    if json {
        output::json(&versioned(serde_json::json!({ "cards": cards })))?;
    } else {
        output::result(summary::of_cards(cards))?;
    }
    Ok(Status::Answer)
}
