//! `batchfit plan`.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use batchfit::{
    Given, HtmlReport, Lengths, LengthsFile, LengthsFormat, LengthsReader, Plan, PlanError, Planner, Profile, TooLong,
};
use clap::Parser;

use crate::context::Context;
use crate::error::{Error, Status};
use crate::flags::limit::{LIMIT, LimitFlags};
use crate::flags::report::ReportFlag;
use crate::flags::values::{names, parse_share, parse_whole, path_parser};
use crate::output::json::{NoPlan, versioned};
use crate::output::plan::describe_plan;
use crate::output::waiting::Waiting;
use crate::output::{Answer, Printed};

const INPUT: &str = "The lengths";
const BATCHES: &str = "The batches";
const EPOCH: &str = "The epoch";
const SEQ_LEN: &str =
    "The longest that a source may be, and the length of a packed row [default: from the longest example]";
const EXAMPLES: &str = "\
Examples:
  batchfit plan lengths.csv --profile profile.json --json    fill a measured limit
  batchfit plan lengths.csv --base-batch 8 --world-size 4    8 of the longest examples fit
  batchfit plan data.parquet --base-batch 8 --effective-batch 64   keep 64 examples in each optimizer step
  batchfit plan lengths.csv --model t5-small --gpu t4        fill an estimated limit
  batchfit plan texts.jsonl --tokenizer tokenizer.json --max-tokens 8192 --pack --seq-len 1024";

/// Turn examples' lengths into batches that fill a limit
#[derive(Parser)]
#[command(after_help = EXAMPLES, mut_arg("target_len", |flag| flag.hide(true)))]
#[command(mut_arg("seq_len", |flag| flag.help(SEQ_LEN).help_heading(BATCHES).value_parser(parse_length)))]
pub(super) struct Args {
    /// One or two lengths for each example, in Parquet, CSV, TSV, JSON Lines or plain text, perhaps gzipped [default: stdin, also written -]
    #[arg(value_parser = path_parser())]
    lengths: Option<PathBuf>,
    /// The source's column and the target's, by name or by number from 1; a+b joins two [default: told from the header]
    #[arg(long, value_name = "A,B", value_delimiter = ',', help_heading = INPUT)]
    columns: Vec<String>,
    /// auto, csv, tsv, jsonl or text
    #[arg(long, default_value_t, help_heading = INPUT)]
    format: LengthsFormat,
    /// Read text or chat messages, and count their tokens with this tokenizer.json, folder or hub id
    #[arg(long, value_name = "SOURCE", help_heading = INPUT)]
    tokenizer: Option<String>,

    #[command(flatten)]
    limit: LimitFlags,
    /// The share of the profile's limit that a batch may take [default: the profile's, which is 90%, or 45% on a CPU]
    #[arg(long, value_name = "SHARE", value_parser = parse_share, help_heading = LIMIT)]
    #[arg(conflicts_with_all = ["base_batch", "max_tokens", "model"])]
    threshold: Option<f64>,

    /// Give each optimizer step so many examples, on all ranks together, in as few batches as fit
    #[arg(long, value_name = "N", value_parser = parse_whole::<usize>, help_heading = BATCHES)]
    effective_batch: Option<usize>,
    /// Draw each step's examples at random, as fixed batches do [default: examples of similar length]
    #[arg(long, help_heading = BATCHES)]
    random_groups: bool,
    /// The most examples in a batch, or packed rows with --pack
    #[arg(long, value_name = "N", value_parser = parse_whole::<usize>, help_heading = BATCHES)]
    max_batch: Option<usize>,
    /// Make each batch's size a multiple of this, where the limit and the remainder allow
    #[arg(long, value_name = "N", value_parser = parse_whole::<usize>, help_heading = BATCHES)]
    multiple_of: Option<usize>,
    /// Count each batch as padded to a multiple of this length
    #[arg(long, value_name = "N", value_parser = parse_whole::<u32>, help_heading = BATCHES)]
    pad_to_multiple_of: Option<u32>,
    /// What to do with examples that do not fit even alone: fail, skip or truncate
    #[arg(long, value_name = "CHOICE", default_value_t, help_heading = BATCHES)]
    too_long: TooLong,
    /// Fill rows of one length with several examples each, for a decoder-only model
    #[arg(long, help_heading = BATCHES)]
    pack: bool,

    /// Seeds the shuffling [default: 0]
    #[arg(long, value_name = "N", value_parser = parse_whole::<u64>, help_heading = EPOCH)]
    seed: Option<u64>,
    /// The epoch to plan, from 0
    #[arg(long, value_name = "N", value_parser = parse_whole::<u64>, default_value_t, help_heading = EPOCH)]
    epoch: u64,
    /// Go from long examples to short, the same way in every epoch
    #[arg(long, conflicts_with = "seed", help_heading = EPOCH)]
    no_shuffle: bool,
    /// Share the epoch among so many ranks: batch i is for rank i mod N [default: 1]
    #[arg(long, value_name = "N", value_parser = parse_whole::<usize>, help_heading = EPOCH)]
    world_size: Option<usize>,
    /// List only this rank's batches, from 0
    #[arg(long, value_name = "N", value_parser = parse_whole::<usize>, help_heading = EPOCH)]
    rank: Option<usize>,
    /// Resume: leave out the batches of the optimizer steps before this one
    #[arg(long, value_name = "N", value_parser = parse_whole::<usize>, default_value_t, help_heading = EPOCH)]
    start_step: usize,

    #[command(flatten)]
    page: ReportFlag,
}

/// A plan counts lengths in 32 bits.
fn parse_length(text: &str) -> Result<u64, String> {
    parse_whole::<u32>(text).map(u64::from)
}

pub(super) fn run(args: &Args, context: &Context<'_>) -> Result<Answer, Error> {
    let (lengths, tokenizer) = (args.lengths.as_deref(), args.tokenizer.as_deref().map(Path::new));
    args.page.check(&[
        ("the lengths", lengths),
        ("--profile", args.limit.profile.as_deref()),
        ("--tokenizer", tokenizer),
    ])?;
    let source = lengths.filter(|path| *path != "-").map_or("stdin".into(), |path| path.to_string_lossy());
    let waiting = Waiting::begin(format!("the lengths from {source} to be read and planned"), &context.progress);
    let mut warnings = Vec::new();
    let planned = args.plan(None, None, &mut warnings);
    drop(waiting);
    let warned = Answer::default().with_warnings(&warnings);
    let (plan, to_draw) = match planned {
        // Millions of lengths are worth dropping.
        Ok(Ok((plan, lengths))) => (plan, args.page.is_given().then_some(lengths)),
        // Examples that do not fit are a result, which JSON lists in full.
        Ok(Err(ref error @ PlanError::TooLong(ref examples))) => {
            let listed = Answer::new(
                context,
                &versioned(NoPlan { too_long: examples, warnings: &warnings, ..NoPlan::default() }),
                String::new(),
            );
            return Ok(listed
                .with_warnings(&warnings)
                .with_error(Error::bad_input(error))
                .with_status(Status::NoAnswer));
        }
        Ok(Err(error)) => return Ok(warned.with_error(Error::bad_input(error))),
        Err(error) => return Ok(warned.with_error(error)),
    };
    let epoch = plan.epoch(args.epoch);
    let batches = match args.rank {
        Some(rank) => epoch.batches_for(rank).map_err(Error::bad_input)?,
        None => epoch.batches(),
    };
    let batches = batches.filter(|batch| batch.step >= args.start_step);
    let answer = match context.json {
        true => Answer { printed: Printed::LargeJson(epoch.to_json(&batches.collect::<Vec<_>>())), ..warned },
        false => Answer { printed: Printed::Text(describe_plan(epoch.summary())), ..warned }
            .with_aside("Add --json for the batches."),
    };
    Ok(answer
        .given(to_draw, |answer, lengths| args.page.write(answer, context, || Ok(HtmlReport::plan(&epoch, &lengths)))))
}

/// The plan that the command's `flags` ask for, and its warnings. Lengths or a profile in memory stand in for their files.
pub fn make_plan(
    flags: Vec<String>,
    lengths: Option<Lengths>,
    profile: Option<Profile>,
) -> Result<(Plan, Vec<String>), String> {
    let mut warnings = Vec::new();
    let plan = Args::try_parse_from(["plan".to_owned()].into_iter().chain(flags))
        .map_err(Error::from)
        .and_then(|args| args.plan(lengths, profile, &mut warnings)?.map_err(Error::bad_input));
    plan.map(|(plan, _)| (plan, warnings)).map_err(|error| error.message)
}

impl Args {
    fn plan(
        &self,
        lengths: Option<Lengths>,
        profile: Option<Profile>,
        warnings: &mut Vec<String>,
    ) -> Result<Result<(Plan, Lengths), PlanError>, Error> {
        if self.rank.is_some_and(|rank| rank >= self.world_size.unwrap_or(1)) {
            return Err(Error::bad_input("--rank counts from 0, so it must be below --world-size"));
        }
        let ranks = self.world_size.unwrap_or(1);
        let choice = self.limit.choose(profile, ranks, self.effective_batch > Some(ranks), warnings)?;
        let lengths = lengths.map_or_else(|| self.read(warnings), Ok)?;
        let plan = self.planner(Planner::new(choice.for_lengths(&lengths)?)).plan(&lengths);
        let plan = plan.map(|plan| plan.with_earlier_warnings(warnings));
        if let Ok(plan) = &plan {
            *warnings = plan.warnings().to_vec();
            let steps = plan.optimizer_steps();
            if self.start_step > steps {
                return Err(Error::bad_input(format!("--start-step is beyond the epoch's {steps} steps")));
            }
        }
        Ok(plan.map(|plan| (plan, lengths)))
    }

    fn read(&self, warnings: &mut Vec<String>) -> Result<Lengths, Error> {
        let mut reader = LengthsReader::new().with_format(self.format).with_columns(names(&self.columns));
        if let Some(source) = &self.tokenizer {
            reader = reader.with_tokenizer(source).map_err(Error::bad_input)?;
        }
        let read = match &self.lengths {
            Some(path) if path.as_os_str() != "-" => reader.read_file(path),
            None if io::stdin().is_terminal() => {
                return Err(Error::bad_input("there are no lengths; name their file, or pipe them in"));
            }
            _ => reader.read(io::stdin().lock()),
        };
        let LengthsFile { lengths, sequences, warnings: passed_over, .. } = read.map_err(Error::bad_input)?;
        if sequences > 1 && self.too_long == TooLong::Truncate {
            return Err(Error::bad_input(format!(
                "each example is {sequences} sequences, so there is no one length to cut it to; use --too-long skip"
            )));
        }
        warnings.extend(passed_over);
        Ok(lengths)
    }

    fn planner(&self, planner: Planner) -> Planner {
        planner
            .given(self.threshold, Planner::with_threshold)
            .given(self.effective_batch, Planner::with_effective_batch)
            .with_random_groups(self.random_groups)
            .given(self.max_batch, Planner::with_max_batch)
            .given(self.multiple_of, Planner::with_multiple_of)
            .given(self.pad_to_multiple_of, Planner::with_pad_to_multiple_of)
            .with_too_long(self.too_long)
            .with_pack(self.pack)
            .given(self.limit.run.run().seq_len.map(|length| length as u32), Planner::with_seq_len)
            .given(self.limit.run.run().accumulation, Planner::with_accumulation)
            .given(self.seed, Planner::with_seed)
            .with_shuffle(!self.no_shuffle)
            .given(self.world_size, Planner::with_world_size)
    }
}
