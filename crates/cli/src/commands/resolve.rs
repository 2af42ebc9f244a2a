//! `batchfit resolve`.

use std::path::{Path, PathBuf};

use batchfit::{BatchSize, Card, Command, Event, Given, Resolution, Resolver, RoughModel, Search, Strategy, Trainer};

use crate::context::Context;
use crate::error::{Error, Status};
use crate::flags::files::with_files;
use crate::flags::search::SearchFlags;
use crate::flags::values::{parse_bytes, parse_count, path_parser};
use crate::flags::workload::TrialFlags;
use crate::output::json::{ResolvedFile, versioned};
use crate::output::progress::Progress;
use crate::output::waiting::Waiting;
use crate::output::{Answer, Printed, resolve as summary};

const CONFIG: &str = "The config (a flag of the run overrides it)";
const ESTIMATE: &str = "An estimate";
const EXAMPLES: &str = "\
Examples:
  batchfit resolve soup.yaml                                 print it with `auto` replaced, for this machine's GPU
  batchfit resolve sft.yaml --gpu a100-80gb --write          for another machine, in place
  batchfit resolve qlora.yml --effective-batch 64 --gpus 2   set the accumulation too
  batchfit resolve my.toml --key train.batch --model gpt2    a layout of your own
  batchfit resolve my.toml --key train.batch -- python train.py --bs {batch}";

/// Replace `batch_size: auto` in a training config with a size that fits
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, args_override_self = true, mut_arg("no_confirm", |arg| arg.hide(true)))]
pub(super) struct Args {
    /// YAML, TOML or JSON for Soup, transformers, TRL, LLaMA-Factory or Axolotl; with --key, for anything
    #[arg(required_unless_present = "batch_size", value_parser = path_parser())]
    config: Option<PathBuf>,
    /// Resolve this, auto or a number, instead of a file, and print the size
    #[arg(long, value_name = "SIZE", conflicts_with_all = ["config", "write", "key"], help_heading = CONFIG)]
    batch_size: Option<BatchSize>,
    /// Replace the file, changing only these values
    #[arg(long, help_heading = CONFIG)]
    write: bool,
    /// static (estimate), probe (run trials), or auto: probe on an accelerator [default: the config's, or auto]
    #[arg(long, help_heading = CONFIG)]
    strategy: Option<Strategy>,
    /// Where the batch size is, such as trainer.batch_size
    #[arg(long, value_name = "PATH", help_heading = CONFIG)]
    key: Option<String>,
    /// Where --effective-batch puts the accumulation [default: under a usual name]
    #[arg(long, value_name = "PATH", requires = "effective_batch", help_heading = CONFIG)]
    accumulation_key: Option<String>,
    /// The trainer that will read a file of TRL: sft, dpo, kto, orpo, reward, grpo, rloo or distillation [default: as its keys tell]
    #[arg(long, value_name = "NAME", requires = "config", help_heading = CONFIG)]
    trainer: Option<Trainer>,
    /// Keys that take no memory, although batchfit does not know them or would refuse them
    #[arg(long, value_name = "A,B", value_delimiter = ',', requires = "config", help_heading = CONFIG)]
    harmless: Vec<String>,
    /// Estimate for this card, such as h100, a100-80gb or 4090; --memory stands for a device of any size
    #[arg(long, value_name = "NAME", overrides_with = "memory", conflicts_with = "command", help_heading = ESTIMATE)]
    gpu: Option<Card>,
    /// In place of a model, a Llama-like one of this many parameters, such as 7B
    #[arg(long, value_name = "COUNT", value_parser = parse_count)]
    #[arg(conflicts_with_all = ["model", "command"], help_heading = ESTIMATE)]
    params: Option<u64>,
    /// What a run takes beside its tensors [default: 512MiB, NCCL's buffers, and what the allocator wastes]
    #[arg(long, value_name = "SIZE", value_parser = parse_bytes, help_heading = ESTIMATE)]
    overhead: Option<u64>,
    /// Accept a model that is not known exactly, although its size may be too large
    #[arg(long, help_heading = ESTIMATE)]
    approximate: bool,
    #[command(flatten)]
    trial: TrialFlags,
    #[command(flatten)]
    search: SearchFlags,
}

pub(super) fn run(args: &Args, context: &Context<'_>) -> Result<Answer, Error> {
    if !args.search.confirms() {
        (context.progress)("warning: no effect from --no-confirm: a probe always confirms the size that it writes");
    }
    let resolver = resolver(args, context)?;
    match &args.config {
        Some(path) => of_file(&resolver, path, args.write, context),
        None => of_size(&resolver, args.batch_size.unwrap_or_default(), context),
    }
}

fn of_file(resolver: &Resolver, path: &Path, write: bool, context: &Context<'_>) -> Result<Answer, Error> {
    let resolved = resolver.resolve_file_with(path, observer(context))?;
    let (text, status) = (summary::of_config(&resolved), summary::unanswered(&resolved).map_or(Status::Answer, status));
    // A file that cannot be replaced does not cost the answer.
    let written = if write { resolved.write() } else { Ok(false) };
    // A config may hold keys and passwords, and with --write nobody has asked to see it.
    let config = if write && context.is_typed() { resolved.without_text() } else { resolved };
    let mut answer =
        Answer::new(context, &ResolvedFile { config: &config, written: written == Ok(true) }, text.clone());
    if !context.json {
        let file = config.to_bytes().zip(config.text());
        answer.printed = file.map_or(Printed::Nothing, |(bytes, text)| Printed::File(bytes, text.to_owned()));
    }
    let answer = answer.with_aside(text).with_warnings(&config.warnings).with_status(status);
    Ok(match written {
        Ok(true) => answer.with_aside(format!("Wrote {}.", path.display())),
        Ok(false) => answer,
        Err(error) => answer.with_error(Error::bad_input(error)),
    })
}

fn of_size(resolver: &Resolver, size: BatchSize, context: &Context<'_>) -> Result<Answer, Error> {
    let resolution = resolver.resolve_with(size, observer(context))?;
    let text = summary::of_size(&resolution);
    let mut answer = Answer::new(context, &versioned(&resolution), text.clone());
    if !context.json {
        answer.printed = resolution.batch_size.map_or(Printed::Nothing, |size| Printed::Text(size.to_string()));
    }
    Ok(answer.with_aside(text).with_warnings(&resolution.warnings).with_status(status(&resolution)))
}

/// A trace may take a while, and a probe shows its own progress.
fn observer(context: &Context<'_>) -> impl FnMut(Event<'_>) {
    let (mut waiting, mut progress) = (Some(Waiting::begin("the estimate".to_owned(), &context.progress)), None);
    move |event| {
        waiting.take();
        progress.get_or_insert_with(|| Progress::start(context)).show(&event);
    }
}

fn status(resolution: &Resolution) -> Status {
    match resolution.batch_size {
        Some(_) => Status::Answer,
        None if resolution.was_interrupted() => Status::Interrupted,
        None => Status::NoAnswer,
    }
}

fn resolver(args: &Args, context: &Context<'_>) -> Result<Resolver, Error> {
    let (SearchFlags { min, max, multiple_of, headroom, effective_batch, .. }, trial) = (args.search, &args.trial);
    // Evaluation takes the same search, with no effective batch.
    let mut steering = args.search;
    steering.effective_batch = None;
    let search = steering.apply(Search::new()).given(trial.steps, Search::with_steps);
    // A command may take the file that is being resolved as `{config}`.
    let config = args.config.as_ref().zip(args.key.as_ref()).filter(|_| trial.program.names_config());
    let with_config = |command: Command| command.given(config, |it, (file, key)| it.with_config(file).with_key(key));
    Ok(with_files!(Resolver::new(), trial.program.files)
        .with_run(trial.run.run())
        .given(trial.model.as_ref(), Resolver::with_model)
        .given(args.params.map(RoughModel::new), Resolver::with_rough_model)
        .given(context.model.clone(), Resolver::with_python_model)
        .given(args.strategy, Resolver::with_strategy)
        .given(args.key.as_ref(), Resolver::with_key)
        .given(args.accumulation_key.as_ref(), Resolver::with_accumulation_key)
        .given(args.trainer, Resolver::with_trainer)
        .with_harmless(&args.harmless)
        .given(min, Resolver::with_min)
        .given(max, Resolver::with_max)
        .given(multiple_of, Resolver::with_multiple_of)
        .given(headroom, Resolver::with_headroom)
        .given(effective_batch, Resolver::with_effective_batch)
        .given(args.gpu, Resolver::with_gpu)
        .given(args.overhead, Resolver::with_overhead)
        .with_approximate(args.approximate)
        .with_device(trial.device)
        .given(trial.memory, Resolver::with_memory)
        .given(trial.reserve, Resolver::with_reserve)
        .given(trial.host_memory, Resolver::with_host_memory)
        .given(trial.backend, Resolver::with_backend)
        .given(trial.python.as_ref(), Resolver::with_python)
        .with_trust_remote_code(trial.trust_remote_code)
        .given(trial.shapes()?, Resolver::with_shapes)
        .given(trial.program.worker()?, Resolver::with_worker)
        .given(trial.program.command()?.map(with_config), Resolver::with_command)
        .with_search(search.with_interrupt(context.interrupt.clone()))
        .with_cache(args.search.cache())
        .with_launcher(context.launcher.clone()))
}
