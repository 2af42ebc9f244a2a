//! The flags that say what a trial runs, and under which budget.

use std::path::Path;

use batchfit::{
    Backend, Budget, Command, Device, Given, Launcher, Mode, Optimizer, Precision, Search, ShapeSpec, StepSettings,
    TrialBackend, Workload,
};

use crate::distinct::Named;
use crate::error::Error;
use crate::file_flags::with_files;
use crate::program_flags::ProgramFlags;
use crate::pytorch_flags::PyTorchFlags;
use crate::units::{self, parse_assignment, parse_budget, parse_bytes, parse_whole};
use crate::{caller, output};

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

#[derive(clap::Args)]
pub(crate) struct WorkloadFlags {
    /// A preset, a config.json, a folder or a hub id, built with random weights; file.py:factory; or TorchScript
    #[arg(long, conflicts_with = "command", help_heading = TRIAL)]
    model: Option<String>,
    /// candle, tch, burn or pytorch [default: the first that is built in]
    #[arg(long, conflicts_with = "command", help_heading = TRIAL)]
    backend: Option<Backend>,
    /// auto, cpu, cuda:N, metal or wgpu
    #[arg(long, default_value_t, help_heading = TRIAL)]
    device: Device,
    /// train or infer; with pytorch also generate
    #[arg(long, default_value_t, help_heading = TRIAL)]
    mode: Mode,
    /// fp32, fp16 or bf16; with pytorch also amp-bf16, amp-fp16, int8 and int4
    #[arg(long, default_value_t, conflicts_with = "command", help_heading = TRIAL)]
    precision: Precision,
    /// adamw or sgd; with pytorch also adamw-fused, adamw-8bit and adafactor
    #[arg(long, default_value_t, conflicts_with = "command", help_heading = TRIAL)]
    optimizer: Optimizer,
    /// Steps in a search trial [default: 2]
    #[arg(long, value_name = "N", value_parser = parse_whole::<u32>, help_heading = TRIAL)]
    steps: Option<u32>,

    #[command(flatten)]
    pytorch: PyTorchFlags,

    /// The inputs, such as '(-1, 3, 224, 224)'; see `batchfit shapes`
    #[arg(long, value_name = "SPEC", conflicts_with_all = ["axis", "set", "seq_len"], help_heading = SEARCHED)]
    shapes: Option<String>,
    /// The axis of the model to search, such as seq_len [default: batch_size]
    #[arg(long, value_name = "NAME", help_heading = SEARCHED)]
    axis: Option<String>,
    /// Fix another axis, such as batch_size=8
    #[arg(long, value_name = "NAME=N", value_parser = parse_assignment, value_delimiter = ',', help_heading = SEARCHED)]
    set: Vec<(String, u64)>,
    /// Short for --set seq_len=N [default: 128]
    #[arg(long, value_name = "N", value_parser = parse_whole::<u64>, help_heading = SEARCHED)]
    seq_len: Option<u64>,
    /// Short for --set target_len=N, for an encoder-decoder [default: --seq-len]
    #[arg(long, value_name = "N", value_parser = parse_whole::<u64>, conflicts_with = "shapes", help_heading = SEARCHED)]
    target_len: Option<u64>,

    /// A budget below the device's own [default on the CPU: 80% of what is available]
    #[arg(long, value_name = "SIZE", value_parser = parse_budget, help_heading = MEMORY)]
    memory: Option<u64>,
    /// Keep this much of the budget free
    #[arg(long, value_name = "SIZE", value_parser = parse_bytes, help_heading = MEMORY)]
    reserve: Option<u64>,
    /// The host's budget when trials run on a GPU [default: 80% of what is available]
    #[arg(long, value_name = "SIZE", value_parser = parse_budget, help_heading = MEMORY)]
    host_memory: Option<u64>,

    #[command(flatten)]
    pub program: ProgramFlags,
}

impl WorkloadFlags {
    /// The backend to search, and `search` with the inputs set. What can be refused without a trial is refused here.
    pub(crate) fn prepare(
        &self,
        launcher: &Launcher,
        search: Search,
        finish_command: impl FnOnce(Command) -> Command,
    ) -> Result<(Box<dyn TrialBackend>, Search), Error> {
        let search = self.set.iter().fold(search, |search, (axis, length)| search.with_fixed(axis, *length));
        let search = search
            .with_mode(self.mode)
            .given(self.steps, Search::with_steps)
            .given(self.shapes.as_deref().map(ShapeSpec::parse).transpose()?, Search::with_shapes)
            .given(self.axis.as_deref(), Search::with_axis)
            .given(self.seq_len, Search::with_seq_len)
            .given(self.target_len, Search::with_target_len);
        let has_inputs = self.shapes.is_some()
            || self.axis.is_some()
            || self.seq_len.or(self.target_len).is_some()
            || !self.set.is_empty();
        let backend: Box<dyn TrialBackend> = match (self.program.worker()?, self.program.command()?) {
            (Some(worker), _) => Box::new(worker.with_budget(self.budget())),
            (_, Some(_)) if has_inputs => {
                return Err(Error::bad_input(
                    "a command makes its own inputs, so shapes and axes do not reach it; put {batch} where the \
                     searched size belongs, or add --worker if it speaks the worker protocol",
                ));
            }
            (_, Some(command)) => Box::new(finish_command(command).with_budget(self.budget())),
            (None, None) => return self.built_in(launcher, search),
        };
        Ok((backend, search))
    }

    /// The files that the flags name, which no output may replace.
    pub(crate) fn inputs(&self) -> Vec<Named<'_>> {
        let model = self
            .model
            .as_deref()
            .map(|model| Path::new(model.rsplit_once(".py:").map_or(model, |(stem, _)| &model[..stem.len() + 3])));
        self.program.files_named().chain([("--model", model)]).collect()
    }

    fn budget(&self) -> Budget {
        Budget::new()
            .with_device(self.device)
            .given(self.memory, Budget::with_memory)
            .given(self.reserve, Budget::with_reserve)
            .given(self.host_memory, Budget::with_host_memory)
    }

    fn built_in(&self, launcher: &Launcher, search: Search) -> Result<(Box<dyn TrialBackend>, Search), Error> {
        let settings =
            StepSettings::new().with_device(self.device).with_precision(self.precision).with_optimizer(self.optimizer);
        let (named, caller) = (self.model.as_deref().map(Workload::load).transpose()?, caller::current());
        let parts = caller.as_ref().and_then(|caller| caller.parts());
        let is_demo = named.is_none() && parts.is_none();
        let workload = match parts {
            Some(parts) => Workload::from_python(named, parts),
            None => named.map_or_else(|| Workload::load(DEMO_MODEL), Ok)?,
        };
        let workload = workload
            .with_settings(settings)
            .with_mode(self.mode)
            .with_pytorch(self.pytorch.settings(&search))
            .given(self.backend, Workload::with_backend);
        if workload.backend() != Backend::PyTorch {
            search.check(workload.signature().as_ref())?;
            if search.gpus() > 1 {
                let backend = workload.backend();
                output::warnings(&[format!("{backend} trials hold no buffers for --gpus; only pytorch's count them")]);
            }
        }
        let mut budget = self.budget();
        if is_demo && self.memory.is_none() {
            let bytes = match (workload.backend(), self.device) {
                (Backend::PyTorch, _) => DEMO_BUDGET + DEMO_PYTORCH_EXTRA,
                (_, Device::Wgpu) => DEMO_BUDGET + DEMO_WGPU_EXTRA,
                _ => DEMO_BUDGET,
            };
            let size = units::bytes(bytes);
            output::progress(format_args!("No --model given, so this searches {DEMO_MODEL} under a budget of {size}."));
            budget = budget.with_memory(bytes);
        }
        let backend = match caller.and_then(|caller| caller.backend(&workload)) {
            Some(in_process) => in_process,
            None => Box::new(with_files!(launcher.worker(&workload, budget)?, self.program.files)),
        };
        Ok((backend, workload.guide(search)))
    }
}
