//! The flags that say what a trial runs, and under which budget.

use std::path::{Path, PathBuf};

use batchfit::{Backend, Budget, Command, Device, Given, PyTorchSettings, Search, ShapeSpec, TrialBackend, Workload};
use batchfit_report::units;

use super::distinct::Named;
use super::files::with_files;
use super::program::ProgramFlags;
use super::run::RunFlags;
use super::values::{parse_assignment, parse_budget, parse_bytes, parse_whole, path_parser};
use crate::context::Context;
use crate::error::Error;

const DEMO_MODEL: &str = "tiny-gpt2";
/// Once libtorch is linked, its libraries are resident in every worker.
const DEMO_BUDGET: u64 = if cfg!(feature = "tch") { 704 << 20 } else { 256 << 20 };
/// What a Vulkan driver and its shader compiler hold.
const DEMO_WGPU_EXTRA: u64 = 256 << 20;
/// What Python holds with torch and transformers imported.
const DEMO_PYTORCH_EXTRA: u64 = 1024 << 20;

const TRIAL: &str = "What a trial runs";
const SEARCHED: &str = "What is searched";
const MEMORY: &str = "Memory";

/// What `find`, `profile` and `resolve` share.
#[derive(clap::Args)]
pub(crate) struct TrialFlags {
    /// A preset, a config.json, a folder or a hub id, built with random weights; file.py:factory; TorchScript; or GGUF
    #[arg(long, conflicts_with = "command", help_heading = TRIAL)]
    pub model: Option<String>,
    /// candle, tch, burn or pytorch [default: the one that the run needs, or else the first that is built in]
    #[arg(long, conflicts_with = "command", help_heading = TRIAL)]
    pub backend: Option<Backend>,
    /// auto, cpu, cuda:N, metal or wgpu
    #[arg(long, default_value_t, help_heading = TRIAL)]
    pub device: Device,
    /// Steps in a search trial [default: 2]
    #[arg(long, value_name = "N", value_parser = parse_whole::<u32>, help_heading = TRIAL)]
    pub steps: Option<u32>,
    /// The interpreter that has torch [default: $BATCHFIT_PYTHON, or python3]
    #[arg(long, value_name = "PATH", value_parser = path_parser(), conflicts_with = "command", help_heading = TRIAL)]
    pub python: Option<PathBuf>,
    /// Run the code that the model's repository brings
    #[arg(long, conflicts_with = "command", help_heading = TRIAL)]
    pub trust_remote_code: bool,
    /// The inputs, such as '(-1, 3, 224, 224)'; see `batchfit shapes`
    #[arg(long, value_name = "SPEC", conflicts_with_all = ["seq_len", "target_len"], help_heading = TRIAL)]
    shapes: Option<String>,

    /// A budget below the device's own [default on the CPU: 80% of what is available]
    #[arg(long, value_name = "SIZE", value_parser = parse_budget, help_heading = MEMORY)]
    pub memory: Option<u64>,
    /// Keep this much of the budget free
    #[arg(long, value_name = "SIZE", value_parser = parse_bytes, help_heading = MEMORY)]
    pub reserve: Option<u64>,
    /// The host's budget when trials run on a GPU [default: 80% of what is available]
    #[arg(long, value_name = "SIZE", value_parser = parse_budget, help_heading = MEMORY)]
    pub host_memory: Option<u64>,

    #[command(flatten)]
    pub program: ProgramFlags,
    #[command(flatten)]
    pub run: RunFlags,
}

#[derive(clap::Args)]
pub(crate) struct WorkloadFlags {
    #[command(flatten)]
    pub trial: TrialFlags,
    /// The axis of the model to search, such as seq_len [default: batch_size]
    #[arg(long, value_name = "NAME", conflicts_with = "shapes", help_heading = SEARCHED)]
    axis: Option<String>,
    /// Fix another axis, such as batch_size=8
    #[arg(long, value_name = "NAME=N", value_parser = parse_assignment, value_delimiter = ',')]
    #[arg(conflicts_with = "shapes", help_heading = SEARCHED)]
    set: Vec<(String, u64)>,
    /// Size for this many batches in flight on one model, as in a server [default: 1]
    #[arg(long, value_name = "N", value_parser = parse_whole::<u64>, help_heading = SEARCHED)]
    concurrency: Option<u64>,
    /// Show the time of each phase: start, import, build and each step
    #[arg(long)]
    verbose: bool,
}

/// A backend, and the search to run on it.
type Prepared = (Box<dyn TrialBackend>, Search);

impl TrialFlags {
    pub(crate) fn shapes(&self) -> Result<Option<ShapeSpec>, Error> {
        Ok(self.shapes.as_deref().map(ShapeSpec::parse).transpose()?)
    }

    fn budget(&self) -> Budget {
        Budget::new()
            .with_device(self.device)
            .given(self.memory, Budget::with_memory)
            .given(self.reserve, Budget::with_reserve)
            .given(self.host_memory, Budget::with_host_memory)
    }

    fn built_in(&self, search: Search, context: &Context<'_>) -> Result<Prepared, Error> {
        let named = self.model.as_deref().map(Workload::load).transpose()?;
        let is_demo = named.is_none() && context.model.is_none();
        let workload = match context.model.clone() {
            Some(parts) => Workload::from_python(named, parts),
            None => named.map_or_else(|| Workload::load(DEMO_MODEL), Ok)?,
        };
        let pytorch = PyTorchSettings::new().given(self.python.as_ref(), PyTorchSettings::with_python);
        let workload = workload
            .with_pytorch(pytorch.with_trust_remote_code(self.trust_remote_code))
            .with_run(self.run.run())
            .with_device(self.device)
            .given(self.backend, Workload::with_backend);
        if !workload.tells_inputs_once_loaded() {
            search.check(workload.signature().as_ref())?;
        }
        if !is_demo {
            workload.require_meant_device()?;
        }
        let mut budget = self.budget();
        if is_demo && self.memory.is_none() {
            let bytes = match (workload.backend(), self.device) {
                (Backend::PyTorch, _) => DEMO_BUDGET + DEMO_PYTORCH_EXTRA,
                (_, Device::Wgpu) => DEMO_BUDGET + DEMO_WGPU_EXTRA,
                _ => DEMO_BUDGET,
            };
            let size = units::bytes(bytes);
            (context.progress)(&format!("No --model given, so this searches {DEMO_MODEL} under a budget of {size}."));
            budget = budget.with_memory(bytes);
        }
        let backend = match context.in_process {
            Some(in_process) => in_process(&workload),
            None => Box::new(with_files!(context.launcher.worker(&workload, budget)?, self.program.files)),
        };
        Ok((backend, workload.guide(search)))
    }
}

impl WorkloadFlags {
    /// What can be refused without a trial is refused here.
    pub(crate) fn prepare(
        &self,
        search: Search,
        context: &Context<'_>,
        finish_command: impl FnOnce(Command) -> Command,
    ) -> Result<Prepared, Error> {
        let trial = &self.trial;
        let search = self.set.iter().fold(search, |search, (axis, length)| search.with_fixed(axis, *length));
        let search = search
            .with_run(trial.run.run())
            .with_interrupt(context.interrupt.clone())
            .with_verbose(self.verbose)
            .given(trial.steps, Search::with_steps)
            .given(self.concurrency, Search::with_concurrency)
            .given(trial.shapes()?, Search::with_shapes)
            .given(self.axis.as_deref(), Search::with_axis);
        // The hook of --ok-steps holds a script's gradients.
        let told: &[&str] =
            if trial.program.hides_steps() { &["mode", "gpus"] } else { &["mode", "gpus", "accumulation"] };
        let has_axes = self.axis.is_some() || !self.set.is_empty() || trial.run.first_besides(told).is_some();
        let unreachable = trial.run.first_besides(&[told, &["seq_len", "target_len", "image_size"]].concat());
        let unreachable = unreachable.or((self.concurrency > Some(1)).then(|| "--concurrency".to_owned()));
        let backend: Box<dyn TrialBackend> = match (trial.program.worker()?, trial.program.command()?, unreachable) {
            (None, None, _) => return trial.built_in(search, context),
            (Some(worker), ..) => Box::new(worker.with_budget(trial.budget())),
            (.., Some(flag)) => {
                return Err(Error::bad_input(format!(
                    "{flag} does not reach your own program; set that in the program"
                )));
            }
            _ if has_axes || trial.shapes.is_some() => {
                return Err(Error::bad_input(
                    "a command makes its own inputs, so shapes and axes do not reach it; put {batch} where the \
                     searched size belongs, or add --worker if it speaks the worker protocol",
                ));
            }
            (_, Some(command), _) => Box::new(finish_command(command).with_budget(trial.budget())),
        };
        Ok((backend, search))
    }

    /// The files that the flags name, which no output may replace.
    pub(crate) fn inputs(&self) -> Vec<Named<'_>> {
        let factory = self.trial.model.as_deref().and_then(|model| model.rsplit_once(':')).map(|(file, _)| file);
        let models = [self.trial.model.as_deref(), factory].map(|name| ("--model", name.map(Path::new)));
        self.trial.program.files_named().chain(models).collect()
    }
}
