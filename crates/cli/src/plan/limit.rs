//! The flags that say what bounds a batch.

use std::path::PathBuf;

use batchfit::{Attention, Card, Estimator, Given, Lengths, Limit, Mode, Model, Optimizer, Precision, Profile};

use crate::error::Error;
use crate::gpu::estimator_for;
use crate::profile_file;
use crate::units::{lora_targets, parse_budget, parse_share, parse_whole, path_parser};

pub(super) const LIMIT: &str = "The limit (one of the first four)";
const ESTIMATE: &str = "With --model, as for `batchfit estimate`";

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("limit").required(true))]
pub(super) struct LimitFlags {
    /// A file that `batchfit profile` wrote
    #[arg(long, value_name = "FILE", value_parser = path_parser(), group = "limit", help_heading = LIMIT)]
    pub profile: Option<PathBuf>,
    /// So many of the longest examples fit
    #[arg(long, value_name = "N", value_parser = parse_whole::<u64>, group = "limit", help_heading = LIMIT)]
    base_batch: Option<u64>,
    /// The most tokens in a batch: with padding, and sources and targets together
    #[arg(long, value_name = "N", value_parser = parse_whole::<u64>, group = "limit", help_heading = LIMIT)]
    max_tokens: Option<u64>,
    /// Estimate the limit for this preset, config.json, folder or hub id
    #[arg(long, group = "limit", help_heading = LIMIT)]
    model: Option<String>,
    #[command(flatten)]
    estimate: EstimateFlags,
}

#[derive(clap::Args)]
#[group(conflicts_with_all = ["profile", "base_batch", "max_tokens"])]
struct EstimateFlags {
    /// A card, such as h100, a100-80gb or 4090 [default: the GPU that is present]
    #[arg(long, value_name = "NAME", conflicts_with = "memory", help_heading = ESTIMATE)]
    gpu: Option<Card>,
    /// A device of this size
    #[arg(long, value_name = "SIZE", value_parser = parse_budget, help_heading = ESTIMATE)]
    memory: Option<u64>,
    /// train, infer or generate [default: train]
    #[arg(long, help_heading = ESTIMATE)]
    mode: Option<Mode>,
    /// fp32, fp16, bf16, amp-bf16, amp-fp16, int8 or int4 [default: the checkpoint's]
    #[arg(long, help_heading = ESTIMATE)]
    precision: Option<Precision>,
    /// sdpa or eager [default: sdpa]
    #[arg(long, help_heading = ESTIMATE)]
    attention: Option<Attention>,
    /// adamw, adamw-fused, adamw-8bit, adafactor or sgd [default: adamw]
    #[arg(long, help_heading = ESTIMATE)]
    optimizer: Option<Optimizer>,
    /// Compute each block again in backward
    #[arg(long, help_heading = ESTIMATE)]
    checkpointing: bool,
    /// Train LoRA adapters of this rank
    #[arg(long, value_name = "N", value_parser = parse_whole::<u64>, help_heading = ESTIMATE)]
    lora_rank: Option<u64>,
    /// The layers to adapt, as peft names them, or all-linear [default: queries and values]
    #[arg(long, value_name = "A,B", value_delimiter = ',', help_heading = ESTIMATE)]
    lora_targets: Vec<String>,
    /// Tokens generated after the prompt [default: 0]
    #[arg(long, value_name = "N", value_parser = parse_whole::<u64>, help_heading = ESTIMATE)]
    new_tokens: Option<u64>,
    /// The share of the device to leave free [default: 10%]
    #[arg(long, value_name = "SHARE", value_parser = parse_share, help_heading = ESTIMATE)]
    headroom: Option<f64>,
}

/// A limit that is checked as far as it can be before the lengths are read, which may take long.
pub(super) enum Choice {
    Ready(Limit),
    Estimated(Box<(Estimator, Model)>),
}

impl LimitFlags {
    pub(super) fn choose(&self, profile: Option<Profile>, warnings: &mut Vec<String>) -> Result<Choice, Error> {
        Ok(match (&self.profile, &self.model, self.base_batch) {
            (Some(path), ..) => Choice::Ready(Limit::profile(&profile.map_or_else(|| profile_file::read(path), Ok)?)),
            (_, Some(model), _) => {
                let model = Model::load(model)?;
                warnings.extend_from_slice(model.warnings());
                Choice::Estimated(Box::new((self.estimate.estimator(), model)))
            }
            (.., Some(count)) => Choice::Ready(Limit::base_batch(count)),
            _ => Choice::Ready(Limit::max_tokens(self.max_tokens.unwrap_or_default())),
        })
    }
}

impl Choice {
    pub(super) fn for_lengths(self, lengths: &Lengths) -> Result<Limit, Error> {
        match self {
            Self::Ready(limit) => Ok(limit),
            Self::Estimated(estimated) => {
                let (estimator, model) = *estimated;
                Ok(batchfit::estimated_limit(&estimator, &model, lengths)?)
            }
        }
    }
}

impl EstimateFlags {
    fn estimator(&self) -> Estimator {
        estimator_for(self.gpu, self.memory)
            .given(self.mode, Estimator::with_mode)
            .given(self.precision, Estimator::with_precision)
            .given(self.attention, Estimator::with_attention)
            .given(self.optimizer, Estimator::with_optimizer)
            .with_checkpointing(self.checkpointing)
            .given(self.lora_rank, Estimator::with_lora_rank)
            .with_lora_targets(lora_targets(&self.lora_targets))
            .given(self.new_tokens, Estimator::with_new_tokens)
            .given(self.headroom, Estimator::with_headroom)
    }
}
