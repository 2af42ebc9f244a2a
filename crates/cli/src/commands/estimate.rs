//! `batchfit estimate`.

use std::path::Path;

use batchfit::{
    Budget, Card, CardFit, Estimate, EstimateError, Estimator, Given, HtmlReport, Mode, Model, ModelError, Report,
    RoughModel, Search, TraceError, Tracer, Workload,
};
use batchfit_calculator::CommandLine;
use batchfit_report::units;
use serde_json::json;

use crate::context::Context;
use crate::error::{Error, Status};
use crate::flags::estimator::{CardFlags, DEVICE};
use crate::flags::files::with_files;
use crate::flags::report::ReportFlag;
use crate::flags::run::RunFlags;
use crate::flags::trace::TraceFlags;
use crate::flags::values::{parse_count, parse_share, parse_whole};
use crate::output::json::{CheckedEstimate, versioned};
use crate::output::progress::Progress;
use crate::output::text::labelled;
use crate::output::waiting::Waiting;
use crate::output::{Answer, estimate as summary};

const BATCH: &str = "The batch";
const ROUGH: &str = "Without a config";
const EXAMPLES: &str = "\
Examples:
  batchfit estimate llama-3.1-8b --seq-len 2048 --precision bf16 --lora-rank 16 --gpu a100-80gb
  batchfit estimate Qwen/Qwen3-8B --mode serve --seq-len 8192 --gpu h100
  batchfit estimate net.py:build --shapes '(-1, 3, 224, 224)' --gpu 4090
  batchfit estimate --params 7B --mode generate --precision int4 --memory 12GiB";

/// Predict a model's memory and its largest batch, without running it
#[derive(clap::Parser)]
// A suggested change is a flag to add at the end, so the last of a kind wins.
#[command(after_help = EXAMPLES, args_override_self = true)]
pub(super) struct Args {
    /// A preset, a config.json, a safetensors or GGUF file, a folder or a hub id; or to trace, file.py:factory or timm:NAME
    #[arg(required_unless_present_any = ["params", "list_gpus", "trace"], conflicts_with = "rough")]
    pub model: Option<String>,
    /// The batch on each GPU [default: 1]
    #[arg(long, value_name = "N", value_parser = parse_whole::<u64>, help_heading = BATCH)]
    pub batch: Option<u64>,
    /// Check that this batch fits the device; the exit code is 1 if not
    #[arg(long, value_name = "N", value_parser = parse_whole::<u64>, conflicts_with = "effective_batch", help_heading = BATCH)]
    require: Option<u64>,
    /// Give the micro-batch and the accumulation that make this batch
    #[arg(long, value_name = "N", value_parser = parse_whole::<u64>, help_heading = BATCH)]
    pub effective_batch: Option<u64>,
    /// Scale this learning rate linearly to the effective batch
    #[arg(long, value_name = "RATE", requires = "base_batch", help_heading = BATCH)]
    base_lr: Option<f64>,
    /// The batch that --base-lr suits
    #[arg(long, value_name = "N", value_parser = parse_whole::<u64>, requires = "base_lr", help_heading = BATCH)]
    base_batch: Option<u64>,
    #[command(flatten)]
    pub run: RunFlags,
    #[command(flatten)]
    pub card: CardFlags,
    /// The share of the device that a server takes [default: 90%]
    #[arg(long, value_name = "SHARE", value_parser = parse_share, help_heading = DEVICE)]
    utilization: Option<f64>,
    /// List the cards that --gpu knows; with a model, the largest batch on each
    #[arg(long, conflicts_with = "report", help_heading = DEVICE)]
    list_gpus: bool,
    #[command(flatten)]
    pub tracing: TraceFlags,
    #[command(flatten)]
    rough: RoughFlags,
    #[command(flatten)]
    pub page: ReportFlag,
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
    pub(super) fn runs_code(&self) -> bool {
        self.tracing.check || self.needs_trace()
    }

    /// Whether a flag asks for more than the estimate of one run.
    pub(super) fn asks_for_more(&self) -> bool {
        self.require.is_some() || self.base_lr.or(self.utilization).is_some() || self.list_gpus || self.tracing.check
    }

    pub(super) fn check_page(&self) -> Result<(), Error> {
        let factory = self.model.as_deref().and_then(|model| model.rsplit_once(':')).map(|(file, _)| file);
        self.page.check(&[self.model.as_deref(), factory].map(|name| ("the model", name.map(Path::new))))
    }

    /// The flags that say what the model is, beside its name.
    pub(super) fn flags_of_the_model(&self) -> Vec<String> {
        let RoughFlags { params, hidden_size, layers, intermediate_size, vocabulary } = self.rough;
        let names = ["--params", "--hidden-size", "--layers", "--intermediate-size", "--vocabulary"];
        let given = names.into_iter().zip([params, hidden_size, layers, intermediate_size, vocabulary]);
        let rough = given.filter_map(|(name, value)| Some([name.to_owned(), value?.to_string()]));
        rough.flatten().chain(self.tracing.flags()).collect()
    }

    /// The graph answers what it can, and a trace the rest.
    pub(super) fn by_graph_or_trace<T>(
        &self,
        context: &Context<'_>,
        by_graph: impl FnOnce(&Model) -> Result<T, EstimateError>,
        by_trace: impl FnOnce(&Tracer) -> Result<T, TraceError>,
    ) -> Result<T, Error> {
        let source = self.model.as_deref();
        let trace = |workload| Ok(by_trace(&self.tracing.tracer(workload, context)?)?);
        if self.needs_trace() {
            return trace(self.tracing.workload(source, context)?);
        }
        let refusal = match self.model(Model::load).map(|model| by_graph(&model)) {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(error)) if error.suits_a_trace() => Error::from(error),
            Ok(Err(error)) => return Err(error.into()),
            Err(error @ ModelError::Unsupported { .. }) => Error::from(error),
            Err(error) => return Err(error.into()),
        };
        let Ok(workload) = self.tracing.workload(source, context) else { return Err(refusal) };
        trace(workload).map_err(|error: Error| match error.status {
            Status::Interrupted => error,
            _ => Error::bad_input(format!("{}.\nA trace was tried: {}", refusal.message, error.message)),
        })
    }

    fn needs_trace(&self) -> bool {
        self.tracing.is_asked_for() || self.model.as_deref().and_then(Workload::unconfigured).is_some()
    }
}

impl CommandLine for Args {
    fn model(&self, load: impl FnOnce(&str) -> Result<Model, ModelError>) -> Result<Model, ModelError> {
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

    fn estimator(&self) -> Estimator {
        self.card
            .estimator(self.run.run())
            .given(self.require.or(self.batch), Estimator::with_batch)
            .given(self.effective_batch, Estimator::with_effective_batch)
            .given(self.base_lr.zip(self.base_batch), |estimator, (rate, batch)| estimator.with_base_lr(rate, batch))
            .given(self.utilization, Estimator::with_utilization)
    }
}

pub(super) fn run(args: &Args, context: &Context<'_>) -> Result<Answer, Error> {
    if args.model.is_none() && args.rough.params.is_none() && !args.tracing.is_asked_for() {
        let cards = Card::all().iter().map(|card| (card.name, units::bytes(card.usable_bytes)));
        return Ok(Answer::new(context, &versioned(json!({ "cards": Card::all() })), labelled(cards.collect())));
    }
    args.check_page()?;
    let (estimate, cards) = estimated(args, context)?;
    if args.list_gpus {
        return Ok(Answer::new(context, &versioned(json!({ "cards": cards })), summary::of_cards(&cards)));
    }
    if args.require.is_some() && estimate.fits.is_none() {
        return Err(Error::bad_input("--require needs a device to check against; give --gpu NAME or --memory SIZE"));
    }
    let measured = args.tracing.check.then(|| measure(args, &estimate, context)).transpose();
    let check = measured.as_ref().ok().and_then(Option::as_ref);
    let text =
        summary::of(&estimate) + &check.map(|it| format!("\n\n{}", summary::beside(&estimate, it))).unwrap_or_default();
    let status = match check {
        _ if context.interrupt.is_raised() => Status::Interrupted,
        Some(report) if report.largest.is_none() => Status::NoAnswer,
        _ if estimate.fits == Some(false) => Status::NoAnswer,
        _ => Status::Answer,
    };
    let answer = Answer::new(context, &CheckedEstimate { estimate: &estimate, check }, text).with_status(status);
    let answer = answer.with_warnings(&estimate.warnings).given(check, |answer, it| answer.with_warnings(&it.warnings));
    let answer = answer.given(measured.err(), Answer::with_error);
    Ok(args.page.write(answer, context, || Ok(HtmlReport::estimate(&estimate, &cards))))
}

/// The estimate, and the cards if they are to be shown.
fn estimated(args: &Args, context: &Context<'_>) -> Result<(Estimate, Vec<CardFit>), Error> {
    let (estimator, wants_cards) = (args.estimator(), args.list_gpus || args.page.is_given());
    let by_graph = |model: &Model| {
        Ok((estimator.run(model)?, if wants_cards { estimator.compare_cards(model)? } else { Vec::new() }))
    };
    args.by_graph_or_trace(context, by_graph, |tracer| {
        let _waiting = Waiting::begin("the trace".to_owned(), &context.progress);
        if wants_cards { tracer.compare_cards(&estimator) } else { Ok((tracer.run(&estimator)?, Vec::new())) }
    })
}

/// Searches the run that `estimate` is for, with the defaults that it has filled in.
fn measure(args: &Args, estimate: &Estimate, context: &Context<'_>) -> Result<Report, Error> {
    if estimate.mode != Mode::Train && estimate.gpus > 1 {
        return Err(Error::bad_input("no trial splits a model's tensors among GPUs; check it without --gpus"));
    }
    let Some(capacity) = estimate.capacity_bytes else {
        return Err(Error::bad_input("--check needs a device to compare on; give --gpu NAME or --memory SIZE"));
    };
    let workload = args.tracing.workload(args.model.as_deref(), context)?;
    let workload = workload.with_run(estimate.run.clone()).given(args.card.device, Workload::with_device);
    let search = Search::new()
        .with_interrupt(context.interrupt.clone())
        .given(args.card.headroom, Search::with_headroom)
        .given(args.tracing.shapes()?, Search::with_shapes);
    let worker = context.launcher.worker(&workload, Budget::new().with_memory(capacity))?;
    let mut worker = with_files!(worker, args.tracing.files);
    let mut progress = Progress::start(context);
    Ok(args.tracing.cache().run_with(&workload.guide(search), &mut worker, |event| progress.show(&event))?)
}
