//! `batchfit tune`.

use std::path::Path;
use std::time::Duration;

use batchfit::{Allow, Given, HtmlReport, Keep, Resolver, Run, Trainer, TunedConfig, Tuner, Tuning, Workload};
use batchfit_calculator::CommandLine;

use super::estimate;
use crate::context::Context;
use crate::error::{Error, Status};
use crate::flags::values::parse_duration;
use crate::output::json::Tuned;
use crate::output::waiting::Waiting;
use crate::output::{Answer, tune as summary};

const CHANGES: &str = "What may change (by default, only what leaves the result alone)";
const CONFIG: &str = "A training config (a flag of the run overrides it)";
const SUBJECT: &str = "What `estimate` takes, or a config of Soup, transformers, TRL, LLaMA-Factory or Axolotl";
const BATCH: &str =
    "Your batch on each GPU; with --accumulation and --gpus it makes the effective batch, which is kept";
const EFFECTIVE_BATCH: &str =
    "The samples of an optimizer step [default: from --batch or the config, or else as many as fit]";
/// The flags of `estimate` that ask for something else.
const NOT_TAKEN: [&str; 6] = ["require", "base_lr", "base_batch", "utilization", "list_gpus", "check"];
const EXAMPLES: &str = "\
Examples:
  batchfit tune llama-3.1-8b --effective-batch 64 --gpu h200            the same training, as fast as it goes
  batchfit tune llama-3.1-8b --batch 8 --gpu 4090 --allow lora,int4     also what changes the result
  batchfit tune sft.yaml --write                                        measure on this GPU, and put the fastest in";

/// Find the fastest settings that fit
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, args_override_self = true)]
#[command(mut_arg("model", |flag| flag.help(SUBJECT).value_name("MODEL|CONFIG")), mut_arg("batch", |flag| flag.help(BATCH)))]
#[command(mut_arg("effective_batch", |flag| flag.help(EFFECTIVE_BATCH)), mut_args(hidden_unless_taken))]
#[group(skip)]
pub(super) struct Args {
    #[command(flatten)]
    estimate: estimate::Args,
    /// Also try these: bf16, fp16, adamw-8bit, kv-fp8, lora, int8, int4, adafactor
    #[arg(long, value_name = "A,B", value_delimiter = ',', help_heading = CHANGES)]
    allow: Vec<Allow>,
    /// Leave these as they are: batch, attention, fused-loss, optimizer, checkpointing, sharding, prefill-chunk
    #[arg(long, value_name = "A,B", value_delimiter = ',', help_heading = CHANGES)]
    keep: Vec<Keep>,
    /// The time for real trials of the best few, where the device is present; 0 runs none [default: 5m]
    #[arg(long, value_name = "TIME", value_parser = parse_duration, help_heading = CHANGES)]
    time_limit: Option<Duration>,
    /// Put the fastest option into the config, changing only those values
    #[arg(long, help_heading = CONFIG)]
    write: bool,
    /// The model, in place of the config's
    #[arg(long = "model", value_name = "MODEL", help_heading = CONFIG)]
    configs_model: Option<String>,
    /// The trainer that will read a file of TRL [default: as its keys tell]
    #[arg(long, value_name = "NAME", help_heading = CONFIG)]
    trainer: Option<Trainer>,
    /// Keys that take no memory, although batchfit does not know them or would refuse them
    #[arg(long, value_name = "A,B", value_delimiter = ',', help_heading = CONFIG)]
    harmless: Vec<String>,
}

fn hidden_unless_taken(flag: clap::Arg) -> clap::Arg {
    if NOT_TAKEN.contains(&flag.get_id().as_str()) { flag.hide(true) } else { flag }
}

pub(super) fn run(args: &Args, context: &Context<'_>) -> Result<Answer, Error> {
    let given = &args.estimate;
    if given.asks_for_more() {
        return Err(Error::bad_input(
            "--require, --base-lr, --utilization, --list-gpus and --check are for `estimate`",
        ));
    }
    given.check_page()?;
    let progress = context.progress.clone();
    let tuner = Tuner::new()
        .with_allow(args.allow.iter().copied())
        .with_keep(args.keep.iter().copied())
        .given(args.time_limit, Tuner::with_time_limit)
        .with_interrupt(context.interrupt.clone())
        .with_progress(move |line| progress(line));
    let waiting = Waiting::begin("the options".to_owned(), &context.progress);
    let Some(path) = given.model.as_deref().map(Path::new).filter(|path| TunedConfig::is_config(path)) else {
        if args.write || args.configs_model.is_some() || args.trainer.is_some() || !args.harmless.is_empty() {
            return Err(Error::bad_input(
                "--write, --model, --trainer and --harmless are for a training config; name one",
            ));
        }
        let tuning = of_model(given, tuner, context)?;
        drop(waiting);
        return Ok(answer(given, &Tuned { tuning: &tuning, edits: &[], written: false }, context));
    };
    let config = tuner.run_file(&resolver(args, context)?, path)?;
    drop(waiting);
    // A file that cannot be replaced does not cost the answer.
    let written = if args.write && !context.interrupt.is_raised() { config.write() } else { Ok(false) };
    let answer =
        answer(given, &Tuned { tuning: &config.tuning, edits: &config.edits, written: written == Ok(true) }, context);
    Ok(match written {
        Ok(true) => answer.with_aside(format!("Wrote {}.", path.display())),
        Ok(false) if args.write || config.edits.is_empty() => answer,
        Ok(false) => answer.with_aside("Add --write to put that into the config."),
        Err(error) => answer.with_error(Error::bad_input(error)),
    })
}

fn answer(given: &estimate::Args, tuned: &Tuned<'_>, context: &Context<'_>) -> Answer {
    let status = match tuned.tuning.options.is_empty() {
        _ if context.interrupt.is_raised() => Status::Interrupted,
        true => Status::NoAnswer,
        false => Status::Answer,
    };
    let answer = Answer::new(context, tuned, summary::of(tuned.tuning, tuned.edits));
    let answer = answer.with_status(status).with_warnings(&tuned.tuning.warnings);
    given.page.write(answer, context, || Ok(HtmlReport::tuning(tuned.tuning)))
}

fn of_model(given: &estimate::Args, tuner: Tuner, context: &Context<'_>) -> Result<Tuning, Error> {
    let on_the_device = |workload: Workload| workload.given(given.card.device, Workload::with_device);
    let tuner = match given.card.is_at_hand().then(|| given.tracing.workload(given.model.as_deref(), context)) {
        Some(Ok(workload)) => tuner.with_trials(given.tracing.tracer(on_the_device(workload), context)?),
        _ => tuner,
    };
    let estimator = given.estimator();
    let mut tuning = given.by_graph_or_trace(
        context,
        |model| tuner.run(&estimator, model),
        |tracer| tuner.run_traced(&estimator, tracer),
    )?;
    let remedied = tuning.remedies.iter_mut().map(|remedy| &mut remedy.option);
    tuning.options.iter_mut().chain(remedied).for_each(|option| option.flags.extend(given.flags_of_the_model()));
    Ok(tuning)
}

fn resolver(args: &Args, context: &Context<'_>) -> Result<Resolver, Error> {
    let given = &args.estimate;
    if given.batch.is_some() {
        return Err(Error::bad_input(
            "a config has its own batch; to keep another in each step, give --effective-batch",
        ));
    }
    let Run { checkpointing, checkpoint_every, fused_loss, optimizer, .. } = given.run.run();
    if args.write && (checkpointing.or(fused_loss).is_some() || checkpoint_every.is_some() || optimizer.is_some()) {
        return Err(Error::bad_input(
            "--write would leave the config with a batch for settings that only the flags have; set checkpointing, the \
             fused loss and the optimizer in the file, or let them be tuned",
        ));
    }
    let resolver = given.tracing.applied_to(given.card.resolver(), context);
    Ok(resolver
        .with_run(given.run.run())
        .given(given.effective_batch, Resolver::with_effective_batch)
        .given(args.configs_model.as_ref(), Resolver::with_model)
        .given(args.trainer, Resolver::with_trainer)
        .with_harmless(&args.harmless))
}
