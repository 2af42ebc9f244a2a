//! The flags that override what a config says of its run. None has a default here, so that the config's value shows.

use std::path::{Path, PathBuf};

use batchfit::{
    Attention, Backend, Card, Command, Device, Given, Mode, Optimizer, Precision, Resolver, RoughModel, ShapeSpec,
    Sharding, Task,
};

use crate::error::Error;
use crate::file_flags::with_files;
use crate::program_flags::ProgramFlags;
use crate::units::{lora_targets, parse_budget, parse_bytes, parse_count, parse_whole, path_parser};

const RUN: &str = "The run (each overrides the config)";
const DEVICE: &str = "The device";
const PROBE: &str = "A probe";

#[derive(clap::Args)]
pub(super) struct RunFlags {
    /// A preset, a config.json, a folder or a hub id; for a probe also file.py:factory
    #[arg(long, conflicts_with = "command", help_heading = RUN)]
    model: Option<String>,
    /// Instead, a Llama-like model of this many parameters, such as 7B
    #[arg(long, value_name = "COUNT", value_parser = parse_count)]
    #[arg(conflicts_with_all = ["model", "command"], help_heading = RUN)]
    params: Option<u64>,
    /// train, infer or generate [default: train]
    #[arg(long, help_heading = RUN)]
    mode: Option<Mode>,
    /// The length of a sequence
    #[arg(long, value_name = "N", value_parser = parse_whole::<u64>, help_heading = RUN)]
    seq_len: Option<u64>,
    /// The length of an encoder-decoder's target
    #[arg(long, value_name = "N", value_parser = parse_whole::<u64>, help_heading = RUN)]
    target_len: Option<u64>,
    /// The side of a ResNet's images
    #[arg(long, value_name = "N", value_parser = parse_whole::<u64>, help_heading = RUN)]
    image_size: Option<u64>,
    /// With --mode generate, the tokens generated after the prompt
    #[arg(long, value_name = "N", value_parser = parse_whole::<u64>, help_heading = RUN)]
    new_tokens: Option<u64>,
    /// fp32, fp16, bf16, amp-bf16, amp-fp16, int8 or int4
    #[arg(long, help_heading = RUN)]
    precision: Option<Precision>,
    /// adamw, adamw-fused, adamw-8bit, adafactor or sgd
    #[arg(long, help_heading = RUN)]
    optimizer: Option<Optimizer>,
    /// sdpa or eager
    #[arg(long, help_heading = RUN)]
    attention: Option<Attention>,
    /// Compute each block again in backward; --checkpointing=false does not
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(hide_possible_values = true, help_heading = RUN)]
    checkpointing: Option<bool>,
    /// Train LoRA adapters of this rank; at 0, all the weights
    #[arg(long, value_name = "N", value_parser = parse_whole::<u64>, help_heading = RUN)]
    lora_rank: Option<u64>,
    /// The layers to adapt, as peft names them, or all-linear
    #[arg(long, value_name = "A,B", value_delimiter = ',', help_heading = RUN)]
    lora_targets: Option<Vec<String>>,
    /// Count gradients as accumulated over this many micro-batches
    #[arg(long, value_name = "N", value_parser = parse_whole::<u64>, help_heading = RUN)]
    accumulation: Option<u64>,

    /// Estimate for this card, such as h100, a100-80gb or 4090
    #[arg(long, value_name = "NAME", overrides_with = "memory", conflicts_with = "command", help_heading = DEVICE)]
    gpu: Option<Card>,
    /// A device of this size, and a probe's budget [default: what is free; on the CPU, 80% of it]
    #[arg(long, value_name = "SIZE", value_parser = parse_budget, help_heading = DEVICE)]
    memory: Option<u64>,
    /// auto, cpu, cuda:N, metal or wgpu
    #[arg(long, default_value_t, help_heading = DEVICE)]
    device: Device,
    /// Keep this much of the device free
    #[arg(long, value_name = "SIZE", value_parser = parse_bytes, help_heading = DEVICE)]
    reserve: Option<u64>,
    /// The host's budget when trials run on a GPU [default: 80% of what is available]
    #[arg(long, value_name = "SIZE", value_parser = parse_budget, help_heading = DEVICE)]
    host_memory: Option<u64>,
    /// What training splits among --gpus: ddp, zero1, zero2, or zero3 (fsdp)
    #[arg(long, default_value_t, help_heading = DEVICE)]
    sharding: Sharding,
    /// An estimate's allowance for the CUDA context and fragmentation [default: 512MiB and 5% of the peak]
    #[arg(long, value_name = "SIZE", value_parser = parse_bytes, help_heading = DEVICE)]
    overhead: Option<u64>,

    /// candle, tch, burn or pytorch [default: the tool's, or with --key the first that is built in]
    #[arg(long, conflicts_with = "command", help_heading = PROBE)]
    backend: Option<Backend>,
    /// The interpreter that has torch [default: $BATCHFIT_PYTHON, or python3]
    #[arg(long, value_name = "PATH", value_parser = path_parser(), help_heading = PROBE)]
    python: Option<PathBuf>,
    /// The model's head, as for `find` [default: the class that its config names]
    #[arg(long, help_heading = PROBE)]
    task: Option<Task>,
    /// Run the code that the model's repository brings
    #[arg(long, help_heading = PROBE)]
    trust_remote_code: bool,
    /// The inputs, where the model does not tell them; see `batchfit shapes`
    #[arg(long, value_name = "SPEC", conflicts_with = "seq_len", help_heading = PROBE)]
    shapes: Option<String>,
    /// Steps in a search trial [default: 2]
    #[arg(long, value_name = "N", value_parser = parse_whole::<u32>, help_heading = PROBE)]
    pub steps: Option<u32>,

    #[command(flatten)]
    program: ProgramFlags,
}

impl RunFlags {
    /// `config` is the file and the key that are being resolved, which a command may take as `{config}`.
    pub(super) fn apply(&self, resolver: Resolver, config: Option<(&Path, &str)>) -> Result<Resolver, Error> {
        let config = config.filter(|_| self.program.names_config());
        let with_config =
            |command: Command| command.given(config, |it, (file, key)| it.with_config(file).with_key(key));
        Ok(with_files!(resolver, self.program.files)
            .given(self.model.as_ref(), Resolver::with_model)
            .given(self.params.map(RoughModel::new), Resolver::with_rough_model)
            .given(self.mode, Resolver::with_mode)
            .given(self.seq_len, Resolver::with_seq_len)
            .given(self.target_len, Resolver::with_target_len)
            .given(self.image_size, Resolver::with_image_size)
            .given(self.new_tokens, Resolver::with_new_tokens)
            .given(self.precision, Resolver::with_precision)
            .given(self.optimizer, Resolver::with_optimizer)
            .given(self.attention, Resolver::with_attention)
            .given(self.checkpointing, Resolver::with_checkpointing)
            .given(self.lora_rank, Resolver::with_lora_rank)
            .given(self.lora_targets.as_deref().map(lora_targets), Resolver::with_lora_targets)
            .given(self.accumulation, Resolver::with_accumulation)
            .given(self.gpu, Resolver::with_gpu)
            .given(self.memory, Resolver::with_memory)
            .with_device(self.device)
            .given(self.reserve, Resolver::with_reserve)
            .given(self.host_memory, Resolver::with_host_memory)
            .with_sharding(self.sharding)
            .given(self.overhead, Resolver::with_overhead)
            .given(self.backend, Resolver::with_backend)
            .given(self.python.as_ref(), Resolver::with_python)
            .given(self.task, Resolver::with_task)
            .with_trust_remote_code(self.trust_remote_code)
            .given(self.shapes.as_deref().map(ShapeSpec::parse).transpose()?, Resolver::with_shapes)
            .given(self.program.worker()?, Resolver::with_worker)
            .given(self.program.command()?.map(with_config), Resolver::with_command))
    }
}
