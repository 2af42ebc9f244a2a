//! What a config says about the run, in batchfit's words.

use batchfit_run::Run;
use serde::Serialize;

use crate::{Method, Rule, Strategy, Trainer};

/// What the caller says beside a config. What is set here is not read from the file.
#[derive(Clone, Debug, Default)]
pub struct Overrides {
    /// The model's name or path.
    pub model: Option<String>,
    /// The settings.
    pub run: Run,
    /// How `auto` is to become a number.
    pub strategy: Option<Strategy>,
    /// The trainer that reads the file.
    pub trainer: Option<Trainer>,
    /// Keys that take no memory, whatever the tool's table says.
    pub harmless: Vec<String>,
}

/// A run as a config describes it, after what was given beside the config.
#[derive(Clone, Debug, Default)]
pub struct Reading {
    /// The tool and the version whose defaults hold.
    pub defaults: Option<&'static str>,
    /// The model's name or path.
    pub model: Option<String>,
    /// The settings.
    pub run: Run,
    /// Settings that replace those of `run` for a model of some kind, the later ones first.
    pub by_model: Vec<(ModelKind, Run)>,
    /// What is held beside the step.
    pub method: Method,
    /// How evaluation differs from training.
    pub evaluation: Evaluation,
    /// Which training batches the tool accepts.
    pub rules: Vec<Rule>,
    /// How many GPUs get samples of their own, if that is known. The run's are those that share its memory.
    pub data_parallel: Option<u64>,
    /// A batch on all GPUs that the tool makes by accumulating, and that the micro-batch must so divide.
    pub total_batch: Option<u64>,
    /// How `auto` is to become a number.
    pub strategy: Option<Strategy>,
    /// Whether the tool quantises and uses autocast only on a GPU.
    pub precision_needs_gpu: bool,
    /// What trains from the file.
    pub program: Option<Program>,
    /// Whether that would run the code that the model's repository brings.
    pub trusts_remote_code: bool,
    /// Where each setting came from.
    pub settings: Vec<Setting>,
    /// Each key of the file, and of those that it names.
    pub keys: Vec<AccountedKey>,
    /// What the config asks for that is counted as more than it may take.
    pub warnings: Vec<String>,
}

/// What a tool's choice may depend on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ModelKind {
    /// Its checkpoint is in fp32.
    Fp32,
    /// Its checkpoint is in mxfp4, which no tool trains as it is.
    Mxfp4,
    /// It predicts the next token.
    Generative,
    /// Liger has kernels for its family. For any other it does nothing.
    KnownToLiger,
    /// It is of this family.
    Family(&'static str),
    /// It reads images beside text.
    VisionLanguage,
    /// It is a mixture of experts.
    Experts,
    /// It has no MLP but its experts, so a search for linear layers finds attention's alone.
    OnlyExperts,
}

/// How evaluation differs from training.
#[derive(Clone, Debug, Default)]
pub struct Evaluation {
    /// Its own length.
    pub seq_len: Option<u64>,
    /// Its own target's.
    pub target_len: Option<u64>,
    /// Whether it goes without the full logits too, where training does.
    pub fuses_loss: bool,
    /// Whether it runs, and has no size of its own.
    pub takes_training_batch: bool,
    /// Which of its own sizes the tool accepts.
    pub rules: Vec<Rule>,
}

/// What trains from a config.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Program {
    /// One of TRL's trainers.
    Trl(Trainer),
    /// `python -m MODULE ARGUMENTS`, where `{config}` stands for the file.
    Module {
        /// The module.
        name: &'static str,
        /// Its arguments.
        arguments: &'static [&'static str],
        /// The variables that it needs.
        environment: &'static [(&'static str, &'static str)],
        /// The key of the folder that it writes to, and resumes from.
        output_key: &'static str,
        /// Whether every row has the full length, so that the first steps take as much as any.
        has_full_rows: bool,
    },
}

/// A key of a config, and what it does to memory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct AccountedKey {
    /// Its path. One in a file that the config names follows the key that names that file.
    pub key: String,
    /// What it does.
    pub effect: Effect,
}

/// What a key does to memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Effect {
    /// The size allows for it.
    Counted,
    /// It takes none.
    NoMemory,
    /// It only saves memory, and is left out.
    Saves,
    /// The caller says that it takes none.
    DeclaredHarmless,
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
