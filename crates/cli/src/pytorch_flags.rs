//! The flags that only PyTorch's trials have.

use std::path::PathBuf;

use batchfit::{Attention, Given, PyTorchSettings, Search, Sharding, Task};

use crate::units::{lora_targets, parse_positive, parse_whole, path_parser};

#[derive(clap::Args)]
#[group(id = "pytorch", conflicts_with = "command")]
#[command(next_help_heading = "PyTorch (each of these selects it)")]
pub(crate) struct PyTorchFlags {
    /// The interpreter that has torch [default: $BATCHFIT_PYTHON, or python3]
    #[arg(long, value_name = "PATH", value_parser = path_parser())]
    python: Option<PathBuf>,
    /// causal-lm, masked-lm, classification, token-classification, question-answering, seq2seq, image-classification,
    /// audio-classification, speech-seq2seq, ctc or base [default: the class that the config names]
    #[arg(long)]
    task: Option<Task>,
    /// sdpa or eager [default: transformers' choice]
    #[arg(long)]
    attention: Option<Attention>,
    /// Compute each block again in backward
    #[arg(long)]
    checkpointing: bool,
    /// Train LoRA adapters of this rank; with --precision int4, QLoRA
    #[arg(long, value_name = "N", value_parser = parse_positive)]
    lora_rank: Option<u64>,
    /// The layers to adapt, as peft names them, or all-linear [default: peft's for the family]
    #[arg(long, value_name = "A,B", value_delimiter = ',', requires = "lora_rank")]
    lora_targets: Vec<String>,
    /// With --mode generate, the tokens generated after the prompt [default: 1]
    #[arg(long, value_name = "N", value_parser = parse_whole::<u64>)]
    new_tokens: Option<u64>,
    /// What training splits among --gpus: ddp, zero1, zero2, or zero3 (fsdp) [default: ddp]
    #[arg(long)]
    sharding: Option<Sharding>,
    /// Run the code that the model's repository brings
    #[arg(long)]
    trust_remote_code: bool,
}

impl PyTorchFlags {
    pub(crate) fn settings(&self, search: &Search) -> PyTorchSettings {
        PyTorchSettings::new()
            .given(self.python.as_ref(), PyTorchSettings::with_python)
            .given(self.task, PyTorchSettings::with_task)
            .given(self.attention, PyTorchSettings::with_attention)
            .with_checkpointing(self.checkpointing)
            .given(self.lora_rank, PyTorchSettings::with_lora_rank)
            .with_lora_targets(lora_targets(&self.lora_targets))
            .given(self.new_tokens, PyTorchSettings::with_new_tokens)
            .with_accumulates(search.effective_batch().is_some())
            .with_gpus(search.gpus())
            .given(self.sharding, PyTorchSettings::with_sharding)
            .with_trust_remote_code(self.trust_remote_code)
    }
}
