//! Every setting of a run, with the defaults of trials and of estimates side by side.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Attention, KvDtype, Mode, Optimizer, Precision, Sharding, Task};

// These defaults hold only for a model that has such an input, and as far as its own limit allows.
/// The length of a trial's sequences: short, because a trial has to run.
pub const TRIAL_SEQ_LEN: u64 = 128;
/// The length of an estimate's sequences: the usual one in fine-tuning.
pub const ESTIMATE_SEQ_LEN: u64 = 2048;
/// The side of an image, in both.
pub const IMAGE_SIZE: u64 = 224;

const ALWAYS: &[Mode] = &[Mode::Train, Mode::Infer, Mode::Generate, Mode::Serve];
const TRAINING: &[Mode] = &[Mode::Train];
const GENERATING: &[Mode] = &[Mode::Generate, Mode::Serve];

/// Declares [`Run`] from rows of: the name and type, the setter, the modes in which it matters, and its default in a
/// trial and in an estimate.
macro_rules! settings {
    ($($(#[$doc:meta])* $name:ident: $type:ty, $setter:ident, $modes:expr, $trial:expr, $estimate:expr;)+) => {
        /// What a step does, and with which settings. `None` leaves a setting to the default of whatever takes the run.
        ///
        /// Settings will be added, so make one with [`new`](Self::new), and end a pattern with `..`.
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
        #[serde(default)]
        #[must_use]
        pub struct Run {
            $($(#[$doc])* pub $name: Option<$type>,)+
        }

        impl Run {
            /// The settings' names, as JSON and Python have them. A flag has `-` for `_`.
            pub const SETTINGS: &[&str] = &[$(stringify!($name)),+];

            $($(#[$doc])* pub fn $setter(self, $name: $type) -> Self {
                Self { $name: Some($name), ..self }
            })+

            /// What a trial runs where nothing is said.
            pub fn trial_defaults() -> Self {
                Self { $($name: $trial,)+ }
            }

            /// What an estimate counts where nothing is said.
            pub fn estimate_defaults() -> Self {
                Self { $($name: $estimate,)+ }
            }

            /// This run, with whatever it leaves open taken from `other`.
            pub fn or(self, other: Self) -> Self {
                Self { $($name: self.$name.or(other.$name),)+ }
            }

            /// This run without the settings that its mode has no use for.
            pub fn as_used(self) -> Self {
                let mode = self.mode();
                Self { $($name: self.$name.filter(|_| $modes.contains(&mode)),)+ }
            }
        }
    };
}

settings! {
    /// Whether a step trains, infers or generates.
    mode: Mode, with_mode, ALWAYS, Some(Mode::Train), Some(Mode::Train);
    /// The length of a sequence or a prompt; for speech, of the transcript.
    seq_len: u64, with_seq_len, ALWAYS, None, None;
    /// The length of an encoder-decoder's target: the source's by default.
    target_len: u64, with_target_len, ALWAYS, None, None;
    /// The side of an image, for a model that takes several sizes.
    image_size: u64, with_image_size, ALWAYS, None, None;
    /// The images in each sample of a vision-language model, whose tokens come on top of `seq_len`. A trial gives it one.
    images: u64, with_images, ALWAYS, None, None;
    /// The type of the weights and activations. An estimate takes the checkpoint's by default.
    precision: Precision, with_precision, ALWAYS, Some(Precision::Fp32), None;
    /// Whether 16-bit or quantised weights run under autocast too, as they do with a Trainer's `bf16` or `fp16`.
    mixed_precision: bool, with_mixed_precision, TRAINING, Some(false), Some(false);
    /// Whether `int4` and `int8` apply to experts too, as in transformers 4. By default they stay in 16 bits.
    quantize_experts: bool, with_quantize_experts, ALWAYS, Some(false), Some(false);
    /// Whether QLoRA goes without peft's `prepare_model_for_kbit_training`, which raises all that is not quantised to fp32.
    no_upcast: bool, with_no_upcast, TRAINING, Some(false), Some(false);
    /// Whether rows are packed or full, so that attention gets no padding mask. By default it gets one.
    unpadded: bool, with_unpadded, ALWAYS, Some(false), Some(false);
    /// How attention is computed. A trial leaves it to the framework by default.
    attention: Attention, with_attention, ALWAYS, None, Some(Attention::Sdpa);
    /// The head of a model that is built from its config.
    task: Task, with_task, ALWAYS, Some(Task::Auto), Some(Task::Auto);
    /// What updates the weights.
    optimizer: Optimizer, with_optimizer, TRAINING, Some(Optimizer::AdamW), Some(Optimizer::AdamW);
    /// Whether each block is computed again in backward.
    checkpointing: bool, with_checkpointing, TRAINING, Some(false), Some(false);
    /// Checkpoints only every so many blocks, from the first. Giving it turns checkpointing on.
    checkpoint_every: u64, with_checkpoint_every, TRAINING, None, None;
    /// Whether the loss is made without the full logits, as by TRL's chunked loss, Liger or Cut Cross Entropy.
    fused_loss: bool, with_fused_loss, TRAINING, Some(false), Some(false);
    /// Whether the optimizer keeps fp32 copies of 16-bit weights, and its moments in fp32, as DeepSpeed does.
    master_weights: bool, with_master_weights, TRAINING, Some(false), Some(false);
    /// Whether the optimizer's state and step are on the host, as with ZeRO-Offload or FSDP's offloading.
    offload_optimizer: bool, with_offload_optimizer, TRAINING, Some(false), Some(false);
    /// Whether CUDA's allocator grows its segments in place, as with `expandable_segments:True`.
    expandable_segments: bool, with_expandable_segments, ALWAYS, Some(false), Some(false);
    /// Whether the loop still holds the model's output, and so the logits, during backward.
    keep_outputs: bool, with_keep_outputs, TRAINING, Some(true), Some(false);
    /// Freezes the model and trains LoRA adapters of this rank. At 0, all the weights are trained.
    lora_rank: u64, with_lora_rank, ALWAYS, None, None;
    /// The layers that LoRA adapts, as peft names them: names, a regex, or `all-linear`. By default peft's for the family.
    lora_targets: Vec<String>, with_lora_targets, ALWAYS, None, None;
    /// The dropout before each adapter, from 0 to 1.
    lora_dropout: f64, with_lora_dropout, TRAINING, Some(0.0), Some(0.0);
    /// Whether the adapters are DoRA's, which also train each row's magnitude.
    dora: bool, with_dora, TRAINING, Some(false), Some(false);
    /// The layers of which a whole copy is trained beside the adapters, as peft names them.
    modules_to_save: Vec<String>, with_modules_to_save, TRAINING, None, None;
    /// Gradients are accumulated over so many micro-batches, and so are held during the next forward pass.
    accumulation: u64, with_accumulation, TRAINING, Some(1), Some(1);
    /// Training is data-parallel over so many GPUs; an estimate of the other modes is tensor-parallel. Sizes are for one.
    gpus: u64, with_gpus, ALWAYS, Some(1), Some(1);
    /// What training splits among the GPUs.
    sharding: Sharding, with_sharding, TRAINING, Some(Sharding::Ddp), Some(Sharding::Ddp);
    /// How many tokens are generated after the prompt.
    new_tokens: u64, with_new_tokens, GENERATING, Some(1), Some(0);
    /// Reads a prompt so many tokens at a time. In serving, it is the number of tokens in a step over all requests.
    prefill_chunk: u64, with_prefill_chunk, GENERATING, None, None;
    /// The type of the KV cache.
    kv_dtype: KvDtype, with_kv_dtype, GENERATING, Some(KvDtype::Auto), Some(KvDtype::Auto);
}

impl Run {
    /// A run that leaves everything open.
    pub fn new() -> Self {
        Self::default()
    }

    /// The mode: training, unless another is set.
    pub fn mode(&self) -> Mode {
        self.mode.unwrap_or_default()
    }

    /// The number of GPUs: 1, unless another is set.
    pub fn gpus(&self) -> u64 {
        self.gpus.unwrap_or(1)
    }

    /// A value of [`given`](Self::given), as a flag takes it.
    #[doc(hidden)]
    pub fn as_flag(value: &Value) -> String {
        match value {
            Value::Array(items) => items.iter().map(Self::as_flag).collect::<Vec<_>>().join(","),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        }
    }

    /// The settings that are set, each with its value as JSON has it.
    pub fn given(&self) -> Vec<(&'static str, Value)> {
        let fields = serde_json::to_value(self).unwrap_or_default();
        Self::SETTINGS.iter().map(|&name| (name, fields[name].clone())).filter(|(_, value)| !value.is_null()).collect()
    }
}

/// One line, without the settings that have the value which every run has by default.
impl fmt::Display for Run {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (in_trials, in_estimates) = (Self::trial_defaults().given(), Self::estimate_defaults().given());
        let is_usual = |setting: &(&str, Value)| in_trials.contains(setting) && in_estimates.contains(setting);
        let is_telling = |setting: &(&str, Value)| ["mode", "optimizer"].contains(&setting.0) || !is_usual(setting);
        let describe = |(name, value): (&str, Value)| format!("{name}={}", Self::as_flag(&value));
        formatter.pad(&self.given().into_iter().filter(is_telling).map(describe).collect::<Vec<_>>().join(" "))
    }
}

/// Gives a type whose field `run` is a [`Run`] the method `with_run`, and a shorthand for each setter that is listed.
#[macro_export]
macro_rules! run_setters {
    ($($setter:ident($type:ty)),* $(,)?) => {
        /// Takes every setting that `run` has, and keeps the others.
        pub fn with_run(self, run: $crate::Run) -> Self {
            Self { run: run.or(self.run), ..self }
        }
        $(
            #[doc = concat!("Short for [`with_run`](Self::with_run) and `Run::", stringify!($setter), "`.")]
            pub fn $setter(self, value: $type) -> Self {
                Self { run: self.run.$setter(value), ..self }
            }
        )*

        /// Short for [`with_run`](Self::with_run) and `Run::with_lora_targets`.
        pub fn with_lora_targets(self, targets: impl IntoIterator<Item: Into<String>>) -> Self {
            Self { run: self.run.with_lora_targets(targets.into_iter().map(Into::into).collect()), ..self }
        }
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_line_shows_where_a_trial_and_an_estimate_differ() {
        let given = Run::new().with_seq_len(32).with_lora_targets(vec!["q".into(), "v".into()]).with_new_tokens(5);
        let line = |defaults| given.clone().or(defaults).as_used().to_string();
        let trial = "mode=train seq_len=32 precision=fp32 optimizer=adamw keep_outputs=true lora_targets=q,v";
        let estimate = "mode=train seq_len=32 attention=sdpa optimizer=adamw keep_outputs=false lora_targets=q,v";
        assert_eq!([line(Run::trial_defaults()), line(Run::estimate_defaults())], [trial, estimate]);
    }
}
