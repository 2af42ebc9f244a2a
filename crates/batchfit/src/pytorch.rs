//! The settings that only PyTorch's trials have, and the job that is sent to its worker.

use std::ffi::OsString;

use batchfit_backend::named;
use batchfit_estimate::{Attention, Estimator, Sharding};
use batchfit_runner::Worker;
use serde::Serialize;
use serde_json::{Value, json};

use crate::Workload;
use crate::given::Given;
use crate::workload::{Job, Model};

named! {
    /// Which head a transformers model gets, and so which inputs and labels.
    Task, "task" {
        /// The class that the config's `architectures` names.
        #[default]
        Auto = "auto",
        /// Predicting the next token.
        CausalLm = "causal-lm" | "text-generation",
        /// Predicting masked tokens.
        MaskedLm = "masked-lm" | "fill-mask" | "mlm",
        /// One label for a text.
        Classification = "classification" | "sequence-classification" | "text-classification",
        /// One label for each token.
        TokenClassification = "token-classification",
        /// Finding a span of the text.
        QuestionAnswering = "question-answering",
        /// Text to text, with an encoder and a decoder.
        Seq2Seq = "seq2seq" | "translation" | "summarization",
        /// One label for an image.
        ImageClassification = "image-classification",
        /// One label for a recording.
        AudioClassification = "audio-classification",
        /// Speech to text with a decoder, as in Whisper.
        SpeechSeq2Seq = "speech-seq2seq",
        /// Speech to text with CTC, as in wav2vec 2.0.
        Ctc = "ctc",
        /// No head. The loss is the sum of the outputs.
        Base = "base" | "feature-extraction",
    }
}

/// How PyTorch's trials set a model up, beyond [`StepSettings`](crate::StepSettings).
#[derive(Clone, Debug, Default, Serialize)]
#[must_use]
pub struct PyTorchSettings {
    #[serde(skip)]
    python: Option<OsString>,
    task: Task,
    attention: Option<Attention>,
    checkpointing: bool,
    lora_rank: Option<u64>,
    lora_targets: Vec<String>,
    new_tokens: Option<u64>,
    accumulates: bool,
    gpus: Option<u64>,
    sharding: Sharding,
    trust_remote_code: bool,
}

impl PyTorchSettings {
    /// The whole model trains on one device, with the head that its config names.
    pub fn new() -> Self {
        Self::default()
    }

    /// The interpreter that has torch: by default `$BATCHFIT_PYTHON`, or else `python3` on the path.
    pub fn with_python(self, python: impl Into<OsString>) -> Self {
        Self { python: Some(python.into()), ..self }
    }

    /// Sets the head of a model that is built from its config.
    pub fn with_task(self, task: Task) -> Self {
        Self { task, ..self }
    }

    /// Sets how attention is computed: by default as transformers chooses.
    pub fn with_attention(self, attention: Attention) -> Self {
        Self { attention: Some(attention), ..self }
    }

    /// Whether each block is computed again in backward.
    pub fn with_checkpointing(self, checkpointing: bool) -> Self {
        Self { checkpointing, ..self }
    }

    /// Freezes the model and trains LoRA adapters of this rank, through peft.
    pub fn with_lora_rank(self, rank: u64) -> Self {
        Self { lora_rank: Some(rank), ..self }
    }

    /// The layers that LoRA adapts, as peft names them, or `all-linear`. By default peft's for the family.
    pub fn with_lora_targets(self, targets: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { lora_targets: targets.into_iter().map(Into::into).collect(), ..self }
    }

    /// How many tokens a step generates after the prompt: 1 by default.
    pub fn with_new_tokens(self, new_tokens: u64) -> Self {
        Self { new_tokens: Some(new_tokens), ..self }
    }

    /// Whether gradients are accumulated, and so are held during the next forward pass.
    pub fn with_accumulates(self, accumulates: bool) -> Self {
        Self { accumulates, ..self }
    }

    /// Runs as one rank of so many, with that rank's buffers and shards, on one device.
    pub fn with_gpus(self, gpus: u64) -> Self {
        Self { gpus: Some(gpus), ..self }
    }

    /// Sets what training splits among the GPUs.
    pub fn with_sharding(self, sharding: Sharding) -> Self {
        Self { sharding, ..self }
    }

    /// Whether to run the code that a model's repository brings. Never by default.
    pub fn with_trust_remote_code(self, trust_remote_code: bool) -> Self {
        Self { trust_remote_code, ..self }
    }

    /// The first setting that no other backend could honour.
    pub(crate) fn what_needs_pytorch(&self) -> Option<&'static str> {
        let settings = [
            (self.lora_rank.is_some() || !self.lora_targets.is_empty(), "LoRA"),
            (self.checkpointing, "checkpointing"),
            (self.task != Task::Auto, "choice of task"),
            (self.attention.is_some(), "choice of attention"),
            (self.new_tokens.is_some(), "generation"),
            (self.sharding != Sharding::Ddp, "sharding"),
            (self.trust_remote_code || self.python.is_some(), "Python"),
        ];
        settings.into_iter().find_map(|(is_set, name)| is_set.then_some(name))
    }

    /// Tells the estimator of the same step.
    pub(crate) fn apply_to(&self, estimator: Estimator) -> Estimator {
        let estimator = estimator.with_checkpointing(self.checkpointing).with_keep_outputs(true);
        let estimator = estimator.with_gpus(self.gpus.unwrap_or(1)).with_sharding(self.sharding);
        let estimator = estimator.with_lora_targets(&self.lora_targets).with_new_tokens(self.new_tokens.unwrap_or(0));
        estimator.given(self.lora_rank, Estimator::with_lora_rank).given(self.attention, Estimator::with_attention)
    }
}

impl Workload {
    /// For the Python package's trials in its own process: the line that starts a worker, and the program that reads it.
    #[doc(hidden)]
    pub fn pytorch_greeting(&self) -> (&'static str, String) {
        (batchfit_backend_pytorch::BOOTSTRAP, batchfit_backend_pytorch::greeting(&describe(&self.0)))
    }
}

pub(crate) fn worker(job: &Job) -> Worker {
    // A model that is built from its config alone runs none of the user's code, and so needs no guard.
    let is_plain = matches!(job.model, Model::Config(_)) && !job.pytorch.trust_remote_code && job.from_python.is_none();
    batchfit_backend_pytorch::worker(job.pytorch.python.clone(), &describe(job)).with_unguarded(is_plain)
}

/// The fields of `Job` in the worker's job.py.
fn describe(job: &Job) -> Value {
    let mut fields = match &job.model {
        Model::Config(config) => json!({ "source": config.name(), "config": config.to_json() }),
        Model::TorchScript(path) => json!({ "source": path.to_string_lossy(), "is_script": true }),
        Model::Factory(source) => json!({ "source": source }),
        Model::Pickled => json!({}),
    };
    let parts = [json!({ "mode": job.mode }), json!(job.settings), json!(job.pytorch), json!(job.from_python)];
    for (name, value) in parts.iter().filter_map(Value::as_object).flatten() {
        fields[name] = value.clone();
    }
    fields
}
