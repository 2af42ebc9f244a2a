//! The flags that describe a run to the estimator.

use batchfit::{Attention, Card, Estimator, Given, KvDtype, Mode, Optimizer, Precision, Sharding};

use crate::gpu::estimator_for;
use crate::units::{lora_targets, parse_budget, parse_bytes, parse_share, parse_whole};

const RUN: &str = "The run";
const TRAINING: &str = "Training";
const GENERATION: &str = "Generation and serving";
pub(super) const DEVICE: &str = "The device";

#[derive(clap::Args)]
pub(super) struct RunFlags {
    /// train, infer (all logits), generate (the last position's) or serve (a paged pool, as in vLLM)
    #[arg(long, default_value_t, help_heading = RUN)]
    mode: Mode,
    /// The batch on each GPU [default: 1]
    #[arg(long, value_name = "N", value_parser = parse_whole::<u64>, help_heading = RUN)]
    batch: Option<u64>,
    /// Check that this batch fits the device; the exit code is 1 if not
    #[arg(long, value_name = "N", value_parser = parse_whole::<u64>, conflicts_with = "effective_batch", help_heading = RUN)]
    pub require: Option<u64>,
    /// The length of a sequence or a prompt [default: 2048, or the model's limit]
    #[arg(long, value_name = "N", value_parser = parse_whole::<u64>, help_heading = RUN)]
    seq_len: Option<u64>,
    /// The length of an encoder-decoder's target [default: --seq-len]
    #[arg(long, value_name = "N", value_parser = parse_whole::<u64>, help_heading = RUN)]
    target_len: Option<u64>,
    /// The side of a ResNet's images [default: 224]
    #[arg(long, value_name = "N", value_parser = parse_whole::<u64>, help_heading = RUN)]
    image_size: Option<u64>,
    /// fp32, fp16, bf16, amp-bf16, amp-fp16, int8 or int4 [default: the checkpoint's]
    #[arg(long, help_heading = RUN)]
    precision: Option<Precision>,
    /// sdpa or eager
    #[arg(long, default_value_t, help_heading = RUN)]
    attention: Attention,

    /// adamw, adamw-fused, adamw-8bit, adafactor or sgd
    #[arg(long, default_value_t, help_heading = TRAINING)]
    optimizer: Optimizer,
    /// Compute each block again in backward
    #[arg(long, help_heading = TRAINING)]
    checkpointing: bool,
    /// The loop holds the model's output, and so the logits, during backward
    #[arg(long, help_heading = TRAINING)]
    keep_outputs: bool,
    /// Train LoRA adapters of this rank; with --precision int4, QLoRA
    #[arg(long, value_name = "N", value_parser = parse_whole::<u64>, help_heading = TRAINING)]
    lora_rank: Option<u64>,
    /// The layers to adapt, as peft names them, or all-linear [default: queries and values]
    #[arg(long, value_name = "A,B", value_delimiter = ',', help_heading = TRAINING)]
    lora_targets: Vec<String>,
    /// Give the micro-batch and the accumulation that make this batch
    #[arg(long, value_name = "N", value_parser = parse_whole::<u64>, help_heading = TRAINING)]
    effective_batch: Option<u64>,
    /// Accumulate over this many micro-batches, and give the effective batch
    #[arg(long, value_name = "N", value_parser = parse_whole::<u64>, help_heading = TRAINING)]
    accumulation: Option<u64>,
    /// Scale this learning rate linearly to the effective batch
    #[arg(long, value_name = "RATE", requires = "base_batch", help_heading = TRAINING)]
    base_lr: Option<f64>,
    /// The batch that --base-lr suits
    #[arg(long, value_name = "N", value_parser = parse_whole::<u64>, requires = "base_lr", help_heading = TRAINING)]
    base_batch: Option<u64>,

    /// Tokens generated after the prompt [default: 0]
    #[arg(long, value_name = "N", value_parser = parse_whole::<u64>, help_heading = GENERATION)]
    new_tokens: Option<u64>,
    /// Read the prompt this many tokens at a time; in serving, the tokens of a step
    #[arg(long, value_name = "N", value_parser = parse_whole::<u64>, help_heading = GENERATION)]
    prefill_chunk: Option<u64>,
    /// auto, fp32, fp16, bf16, fp8, int8 or int4
    #[arg(long, value_name = "TYPE", default_value_t, help_heading = GENERATION)]
    kv_dtype: KvDtype,
    /// The share of the device that a server takes [default: 90%]
    #[arg(long, value_name = "SHARE", value_parser = parse_share, help_heading = GENERATION)]
    utilization: Option<f64>,

    /// A card, such as h100, a100-80gb or 4090 [default: the GPU that is present]
    #[arg(long, value_name = "NAME", overrides_with = "memory", help_heading = DEVICE)]
    gpu: Option<Card>,
    /// A device of this size
    #[arg(long, value_name = "SIZE", value_parser = parse_budget, help_heading = DEVICE)]
    memory: Option<u64>,
    /// How many of them: data-parallel in training, and otherwise tensor-parallel [default: 1]
    #[arg(long, value_name = "N", value_parser = parse_whole::<u64>, visible_alias = "tensor-parallel", help_heading = DEVICE)]
    gpus: Option<u64>,
    /// What training splits among them: ddp, zero1, zero2, or zero3 (fsdp)
    #[arg(long, default_value_t, help_heading = DEVICE)]
    sharding: Sharding,
    /// The share of the device to leave free [default: 10%]
    #[arg(long, value_name = "SHARE", value_parser = parse_share, help_heading = DEVICE)]
    headroom: Option<f64>,
    /// The allowance for the CUDA context and fragmentation [default: 512MiB and 5% of the peak]
    #[arg(long, value_name = "SIZE", value_parser = parse_bytes, help_heading = DEVICE)]
    overhead: Option<u64>,
}

impl RunFlags {
    pub(super) fn estimator(&self) -> Estimator {
        estimator_for(self.gpu, self.memory)
            .with_mode(self.mode)
            .given(self.require.or(self.batch), Estimator::with_batch)
            .given(self.seq_len, Estimator::with_seq_len)
            .given(self.target_len, Estimator::with_target_len)
            .given(self.image_size, Estimator::with_image_size)
            .given(self.precision, Estimator::with_precision)
            .with_attention(self.attention)
            .with_optimizer(self.optimizer)
            .with_checkpointing(self.checkpointing)
            .with_keep_outputs(self.keep_outputs)
            .given(self.lora_rank, Estimator::with_lora_rank)
            .with_lora_targets(lora_targets(&self.lora_targets))
            .given(self.effective_batch, Estimator::with_effective_batch)
            .given(self.accumulation, Estimator::with_accumulation)
            .given(self.base_lr.zip(self.base_batch), |estimator, (rate, batch)| estimator.with_base_lr(rate, batch))
            .given(self.new_tokens, Estimator::with_new_tokens)
            .given(self.prefill_chunk, Estimator::with_prefill_chunk)
            .with_kv_dtype(self.kv_dtype)
            .given(self.utilization, Estimator::with_utilization)
            .given(self.gpus, Estimator::with_gpus)
            .with_sharding(self.sharding)
            .given(self.headroom, Estimator::with_headroom)
            .given(self.overhead, Estimator::with_overhead)
    }
}
