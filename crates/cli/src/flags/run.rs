//! The flags that describe a run, for every command that takes one.

use batchfit::{Attention, KvDtype, Mode, Optimizer, Precision, Run, Sharding, Task};

use super::values::{lora_targets, parse_share, parse_whole};

/// None has a default here, so that the library's stands in one place, and a config's value shows through.
#[derive(clap::Args)]
#[command(next_help_heading = "The run")]
pub(crate) struct RunFlags {
    /// train, infer (all logits), generate (the last position's), or for an estimate serve (as vLLM does) [default: train]
    #[arg(long)]
    mode: Option<Mode>,
    /// The length of a sequence or a prompt [default: 128 in trials and 2048 in estimates, within the model's limit]
    #[arg(long, value_name = "N", value_parser = parse_whole::<u64>)]
    seq_len: Option<u64>,
    /// The length of an encoder-decoder's target [default: --seq-len]
    #[arg(long, value_name = "N", value_parser = parse_whole::<u64>)]
    target_len: Option<u64>,
    /// The side of an image [default: the model's own, or else 224, or 768 for a vision-language model]
    #[arg(long, value_name = "N", value_parser = parse_whole::<u64>)]
    image_size: Option<u64>,
    /// In trials, the images in each sample of a vision-language model, on top of --seq-len [default: 1]
    #[arg(long, value_name = "N", value_parser = parse_whole::<u64>)]
    images: Option<u64>,
    /// fp32, fp16, bf16, amp-bf16, amp-fp16, int8 or int4 [default: fp32 in trials, and the checkpoint's in estimates]
    #[arg(long)]
    precision: Option<Precision>,
    /// 16-bit or quantised weights run under autocast too, as with a Trainer's bf16 or fp16
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(hide_possible_values = true)]
    mixed_precision: Option<bool>,
    /// int4 and int8 apply to experts too, as in transformers 4 [default: they stay in 16 bits]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(hide_possible_values = true)]
    quantize_experts: Option<bool>,
    /// QLoRA without peft's prepare_model_for_kbit_training, which raises all that is not quantised to fp32
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(hide_possible_values = true)]
    no_upcast: Option<bool>,
    /// Rows are packed or full, so attention gets no padding mask [default: it gets one]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(hide_possible_values = true)]
    unpadded: Option<bool>,
    /// sdpa or eager [default: the framework's choice in trials, and sdpa in estimates]
    #[arg(long)]
    attention: Option<Attention>,
    /// The head in trials: causal-lm, masked-lm, classification, token-classification, question-answering, seq2seq,
    /// image-classification, audio-classification, speech-seq2seq, ctc, image-text-to-text or base [default: the one that
    /// the config names]
    #[arg(long)]
    task: Option<Task>,
    /// adamw, adamw-fused, adamw-8bit, adamw-32bit, ademamix, adafactor, sgd, sgd-momentum, or a name that transformers
    /// gives one [default: adamw]
    #[arg(long)]
    optimizer: Option<Optimizer>,
    /// Compute each block again in backward
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(hide_possible_values = true)]
    checkpointing: Option<bool>,
    /// Compute only every Nth block again
    #[arg(long, value_name = "N", value_parser = parse_whole::<u64>)]
    checkpoint_every: Option<u64>,
    /// The full logits never exist: TRL's chunked loss, Liger, Cut Cross Entropy
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(hide_possible_values = true)]
    fused_loss: Option<bool>,
    /// In an estimate, fp32 copies of 16-bit weights and fp32 moments, as in DeepSpeed
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(hide_possible_values = true)]
    master_weights: Option<bool>,
    /// In an estimate, the optimizer's state and step are on the host
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(hide_possible_values = true)]
    offload_optimizer: Option<bool>,
    /// The run has PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(hide_possible_values = true)]
    expandable_segments: Option<bool>,
    /// The loop holds the model's output, and so the logits, during backward [default: in trials, and not in estimates]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(hide_possible_values = true)]
    keep_outputs: Option<bool>,
    /// Train LoRA adapters of this rank, or at 0 all the weights; with --precision int4, QLoRA
    #[arg(long, value_name = "N", value_parser = parse_whole::<u64>)]
    lora_rank: Option<u64>,
    /// The layers to adapt, as peft names them: names, a regex, or all-linear [default: peft's for the family]
    #[arg(long, value_name = "A,B")]
    lora_targets: Option<Vec<String>>,
    /// The dropout before each adapter [default: 0]
    #[arg(long, value_name = "SHARE", value_parser = parse_share)]
    lora_dropout: Option<f64>,
    /// The adapters are DoRA's
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(hide_possible_values = true)]
    dora: Option<bool>,
    /// Also train whole copies of these layers, such as embed_tokens,lm_head
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    modules_to_save: Option<Vec<String>>,
    /// Accumulate gradients over this many micro-batches [default: 1]
    #[arg(long, value_name = "N", value_parser = parse_whole::<u64>)]
    accumulation: Option<u64>,
    /// How many GPUs share the work: data-parallel in training, and otherwise tensor-parallel in estimates [default: 1]
    #[arg(long, value_name = "N", value_parser = parse_whole::<u64>, visible_alias = "tensor-parallel")]
    gpus: Option<u64>,
    /// What training splits among them: ddp, zero1, zero2, or zero3 (fsdp) [default: ddp]
    #[arg(long)]
    sharding: Option<Sharding>,
    /// Tokens generated after the prompt [default: 1 in trials, and 0 in estimates]
    #[arg(long, value_name = "N", value_parser = parse_whole::<u64>)]
    new_tokens: Option<u64>,
    /// In an estimate, read the prompt this many tokens at a time; in serving, the tokens of a step
    #[arg(long, value_name = "N", value_parser = parse_whole::<u64>)]
    prefill_chunk: Option<u64>,
    /// The cache's type in an estimate: auto, fp32, fp16, bf16, fp8, int8 or int4 [default: auto]
    #[arg(long, value_name = "TYPE")]
    kv_dtype: Option<KvDtype>,
}

impl RunFlags {
    pub(crate) fn run(&self) -> Run {
        #[rustfmt::skip]
        let Self {
            mode, seq_len, target_len, image_size, precision, quantize_experts, no_upcast, unpadded, attention, task,
            optimizer, checkpointing, keep_outputs, lora_rank, lora_targets: _, lora_dropout, accumulation, gpus, sharding,
            new_tokens, prefill_chunk, kv_dtype, checkpoint_every, fused_loss, master_weights, expandable_segments, dora,
            modules_to_save: _, images, offload_optimizer, mixed_precision,
        } = *self;
        let (lora_targets, modules_to_save) =
            (self.lora_targets.as_deref().map(lora_targets), self.modules_to_save.clone());
        #[rustfmt::skip]
        let run = Run {
            mode, seq_len, target_len, image_size, precision, quantize_experts, no_upcast, unpadded, attention, task,
            optimizer, checkpointing, keep_outputs, lora_rank, lora_targets, lora_dropout, accumulation, gpus, sharding,
            new_tokens, prefill_chunk, kv_dtype, checkpoint_every, fused_loss, master_weights, expandable_segments, dora,
            modules_to_save, images, offload_optimizer, mixed_precision,
        };
        run
    }

    /// The first flag that is given and is not for one of the settings `allowed`.
    pub(crate) fn first_besides(&self, allowed: &[&str]) -> Option<String> {
        let (name, _) = self.run().given().into_iter().find(|(name, _)| !allowed.contains(name))?;
        Some(format!("--{}", name.replace('_', "-")))
    }
}
