//! What a config says about the run, in batchfit's words.

use batchfit_run::Run;
use serde::Serialize;

use crate::Strategy;

/// A run as a config describes it, after what was given beside the config.
#[derive(Clone, Debug, Default)]
pub struct Reading {
    /// The model's name or path.
    pub model: Option<String>,
    /// The settings.
    pub run: Run,
    /// Settings that replace those of `run` if the checkpoint is in fp32, which the tool then keeps.
    pub if_fp32: Run,
    /// Settings that replace those of `run` if the checkpoint is in mxfp4, which no tool trains as it is.
    pub if_mxfp4: Run,
    /// Settings that replace those of `run` if the model is a mixture of experts.
    pub if_experts: Run,
    /// Whether the embeddings, the head and the norms are trained in fp32, beside blocks in 16 bits.
    pub has_fp32_embeddings: bool,
    /// How `auto` is to become a number.
    pub strategy: Option<Strategy>,
    /// Whether each sample is two sequences, as in preference training.
    pub in_pairs: bool,
    /// Whether a frozen copy of the model is held too.
    pub has_reference_model: bool,
    /// Whether the tool quantises and uses autocast only on a GPU.
    pub precision_needs_gpu: bool,
    /// A batch that the tool makes by accumulating, and that the micro-batch must so divide.
    pub total_batch: Option<u64>,
    /// Where each setting came from.
    pub settings: Vec<Setting>,
    /// What the config asks for that is counted as more than it may take.
    pub warnings: Vec<String>,
}

/// One setting of the run, and where it came from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Setting {
    /// Its name, as in batchfit's JSON: `seq_len`.
    pub name: &'static str,
    /// Its value, as a flag would take it.
    pub value: String,
    /// Where it came from.
    pub source: Source,
    /// The config's key, if it was read.
    pub key: Option<String>,
}

/// Where a [`Setting`] came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Source {
    /// The config says so.
    Read,
    /// The config is silent, and this is the default.
    Assumed,
    /// The caller overrode the config.
    Given,
}
