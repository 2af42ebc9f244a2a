//! What a training method holds beside a supervised step of the model.

use batchfit_run::{Precision, named};

use crate::Samples;

named! {
    /// The trainer that reads a config, where the tool's command chooses it and the file does not say.
    Trainer, "trainer" {
        /// Supervised fine-tuning.
        #[default]
        Sft = "sft",
        /// Direct preference optimisation.
        Dpo = "dpo",
        /// KTO, on single replies.
        Kto = "kto",
        /// Pairs with no reference: ORPO, CPO and SimPO.
        Orpo = "orpo" | "cpo" | "simpo",
        /// A reward model.
        Reward = "reward" | "rm",
        /// GRPO.
        Grpo = "grpo",
        /// RLOO.
        Rloo = "rloo",
        /// A student that generates, and a teacher that scores it.
        Distillation = "distillation",
    }
}

/// The default holds nothing more.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Method {
    /// Whether each sample is two sequences, as in preference training.
    pub in_pairs: bool,
    /// Whether a batch becomes one row, with an attention mask over the whole of it.
    pub joins_rows: bool,
    /// The same, only for a model that has recurrent layers.
    pub joins_rows_if_recurrent: bool,
    /// How many more fp32 copies of the logits it holds than a supervised loss does.
    pub logit_copies: u64,
    /// Whether each linear layer works on rounded copies of its weight and its input, as in QAT and fp8.
    pub rounds_layers: bool,
    /// Whether the embeddings, the head and the norms are trained in fp32, beside blocks in 16 bits.
    pub has_fp32_embeddings: bool,
    /// Whether gradients stay whole while they accumulate, as under FSDP's `no_sync`.
    pub accumulates_unsharded: bool,
    /// The values in DeepSpeed's buckets, which it allocates whatever the model's size.
    pub bucket_values: u64,
    /// The most parameters that DeepSpeed keeps gathered.
    pub gathered_parameters: u64,
    /// Further models, which are not trained.
    pub frozen: Vec<Frozen>,
    /// The type that they are loaded in, unless it is the trained model's.
    pub frozen_precision: Option<Precision>,
    /// How the samples are made, if the model generates them.
    pub generation: Option<Generation>,
}

/// A model that is held beside the trained one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frozen {
    /// What it does.
    pub role: Role,
    /// Its name or path, with the key that names it. Without one it is a copy of the trained model.
    pub named: Option<(String, String)>,
}

/// What a [`Frozen`] model does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Scores each batch as the trained model does.
    Reference,
    /// The same, to be imitated.
    Teacher,
    /// Scores all that is generated at once.
    Reward,
}

/// Generation between training steps.
#[derive(Clone, Debug, PartialEq)]
pub struct Generation {
    /// How many of a sequence's tokens are generated.
    pub new_tokens: u64,
    /// How many sequences are generated at once.
    pub samples: Samples,
    /// Whether vLLM generates, and not the model itself.
    pub by_vllm: bool,
    /// The share of the card that vLLM holds, which is 0 if it runs elsewhere.
    pub vllm_share: f64,
    /// Among how many GPUs vLLM splits its weights.
    pub vllm_gpus: u64,
}
