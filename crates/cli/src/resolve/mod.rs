//! `batchfit resolve`.

mod flags;
mod summary;

use std::path::{Path, PathBuf};

use batchfit::{BatchSize, Event, Given, Launcher, Resolution, ResolveError, Resolver, Search, Strategy};

use crate::answers::{ResolvedFile, versioned};
use crate::cache::CacheFlag;
use crate::error::{Error, Status};
use crate::progress::Progress;
use crate::search_flags::SearchFlags;
use crate::units::path_parser;
use crate::{caller, output, signals};

const CONFIG: &str = "The config";
const EXAMPLES: &str = "\
Examples:
  batchfit resolve soup.yaml                                 print it with `auto` replaced
  batchfit resolve sft.yaml --gpu a100-80gb --write          for another machine, in place
  batchfit resolve qlora.yml --effective-batch 64 --gpus 2   set the accumulation too
  batchfit resolve my.toml --key train.batch --model gpt2    a layout of your own
  batchfit resolve my.toml --key train.batch -- python train.py --bs {batch}";

/// Replace `batch_size: auto` in a training config with a size that fits
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, args_override_self = true, mut_arg("no_confirm", |arg| arg.hide(true)))]
pub(crate) struct Args {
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
    #[command(flatten)]
    run: flags::RunFlags,
    #[command(flatten)]
    search: SearchFlags,
    #[command(flatten)]
    cache: CacheFlag,
}

pub(crate) fn run(args: &Args, launcher: &Launcher, json: bool) -> Result<Status, Error> {
    if !args.search.confirms() {
        output::warnings(&["no effect from --no-confirm: a probe always confirms the size that it writes".into()]);
    }
    let resolver = resolver(args, launcher)?;
    match &args.config {
        Some(path) => of_file(&resolver, path, args.write, json),
        None => of_size(&resolver, args.batch_size.unwrap_or_default(), json),
    }
}

fn of_file(resolver: &Resolver, path: &Path, write: bool, json: bool) -> Result<Status, Error> {
    let resolved = resolver.resolve_file_with(path, observer())?;
    let summary = summary::of_config(&resolved);
    output::progress(&summary);
    output::warnings(&resolved.warnings);
    // A file that cannot be replaced does not cost the answer.
    let written = if write { resolved.write() } else { Ok(false) };
    // A config may hold keys and passwords, and with --write nobody has asked to see it.
    let shown = if write { resolved.clone().without_text() } else { resolved.clone() };
    if json {
        output::answer(json, &ResolvedFile { config: &shown, written: written == Ok(true) }, &summary)?;
    } else if let Some((bytes, text)) = shown.to_bytes().zip(shown.text()) {
        output::verbatim(&bytes, text)?;
    }
    if written.map_err(Error::bad_input)? {
        output::progress(format_args!("Wrote {}.", path.display()));
    }
    Ok(summary::unanswered(&resolved).map_or(Status::Answer, status))
}

fn of_size(resolver: &Resolver, size: BatchSize, json: bool) -> Result<Status, Error> {
    let resolution = resolver.resolve_with(size, observer())?;
    let summary = summary::of_size(&resolution);
    output::progress(&summary);
    output::warnings(&resolution.warnings);
    if json {
        output::answer(json, &versioned(&resolution), &summary)?;
    } else {
        resolution.batch_size.into_iter().try_for_each(output::result)?;
    }
    Ok(status(&resolution))
}

/// Shows nothing unless there is a probe.
fn observer() -> impl FnMut(Event<'_>) {
    let mut progress = None;
    move |event| progress.get_or_insert_with(Progress::start).show(&event)
}

fn status(resolution: &Resolution) -> Status {
    match resolution.batch_size {
        Some(_) => Status::Answer,
        None if resolution.was_interrupted() => Status::Interrupted,
        None => Status::NoAnswer,
    }
}

fn resolver(args: &Args, launcher: &Launcher) -> Result<Resolver, Error> {
    let SearchFlags { min, max, multiple_of, headroom, effective_batch, gpus, .. } = args.search;
    // Evaluation takes the same search, with no effective batch.
    let mut steering = args.search;
    steering.effective_batch = None;
    let search =
        steering.apply(Search::new()).given(args.run.steps, Search::with_steps).with_interrupt(signals::interrupt()?);
    let resolver = Resolver::new()
        .given(args.strategy, Resolver::with_strategy)
        .given(args.key.as_ref(), Resolver::with_key)
        .given(args.accumulation_key.as_ref(), Resolver::with_accumulation_key)
        .given(min, Resolver::with_min)
        .given(max, Resolver::with_max)
        .given(multiple_of, Resolver::with_multiple_of)
        .given(headroom, Resolver::with_headroom)
        .given(effective_batch, Resolver::with_effective_batch)
        .given(gpus, Resolver::with_gpus)
        .given(caller::current().and_then(|caller| caller.parts()), Resolver::with_python_model)
        .with_search(search)
        .with_cache(args.cache.cache())
        .with_launcher(launcher.clone());
    args.run.apply(resolver, args.config.as_deref().zip(args.key.as_deref()))
}

impl From<ResolveError> for Error {
    fn from(error: ResolveError) -> Self {
        match error {
            ResolveError::Search(error) => error.into(),
            ResolveError::Model(error) => Self::bad_input(format!("{error}\n--model overrides the config's model.")),
            other => Self::bad_input(other),
        }
    }
}
