//! What each of transformers' config classes means. A new family is one [`Family`] in [`FAMILIES`].

mod bert;
mod gpt2;
mod llama;
mod task;

use serde_json::{Value, json};

use crate::error::excerpt;
use crate::fields::Fields;
use crate::{Activation, Blueprint, ModelConfig, ModelError};

type Describe = fn(Fields) -> Result<Blueprint, ModelError>;

pub(crate) struct Family {
    model_type: &'static str,
    /// The class's defaults, which transformers leaves out of nested and older files.
    pub(crate) defaults: fn() -> Value,
    /// Pairs of a name that all classes accept and this class's own name for the field.
    pub(crate) aliases: &'static [(&'static str, &'static str)],
    /// Pairs of a field and the field whose value it takes when it is absent or null.
    pub(crate) fallbacks: &'static [(&'static str, &'static str)],
    /// Whether positions are numbered from `pad_token_id + 1`, as in RoBERTa.
    pub(crate) positions_follow_padding: bool,
    /// `None` when a [`Blueprint`] cannot express the family.
    describe: Option<Describe>,
}

const FAMILIES: &[Family] = &[
    gpt2::GPT2,
    bert::BERT,
    bert::ROBERTA,
    bert::XLM_ROBERTA,
    bert::CAMEMBERT,
    bert::DISTILBERT,
    llama::LLAMA,
    llama::MISTRAL,
    llama::QWEN2,
    Family::new("falcon", || json!({"vocab_size": 65024, "max_position_embeddings": 2048})),
    Family::new("gemma3_text", || json!({"vocab_size": 262_208, "max_position_embeddings": 131_072})),
    Family { positions_follow_padding: true, ..Family::new("mpnet", || json!({"pad_token_id": 1})) },
];

impl Family {
    const fn new(model_type: &'static str, defaults: fn() -> Value) -> Self {
        Self { model_type, defaults, aliases: &[], fallbacks: &[], positions_follow_padding: false, describe: None }
    }

    pub(crate) fn find(model_type: &str) -> Option<&'static Self> {
        FAMILIES.iter().find(|family| family.model_type == model_type)
    }
}

pub(crate) fn blueprint(config: &ModelConfig) -> Result<Blueprint, ModelError> {
    let fields = config.fields();
    if let Some(describe) = Family::find(config.model_type()).and_then(|family| family.describe) {
        return describe(fields);
    }
    let trainable: Vec<_> = FAMILIES.iter().filter_map(|family| family.describe.map(|_| family.model_type)).collect();
    Err(fields.unsupported(format!(
        "a `{}` model cannot be built from its config; the trainable families are {}",
        excerpt(config.model_type()),
        trainable.join(", ")
    )))
}

fn activation(config: Fields, field: &str) -> Result<Activation, ModelError> {
    match config.text(field)? {
        "gelu" | "gelu_python" => Ok(Activation::Gelu),
        "gelu_new" | "gelu_fast" | "gelu_accurate" | "gelu_pytorch_tanh" | "gelu_python_tanh" => {
            Ok(Activation::GeluTanh)
        }
        "relu" => Ok(Activation::Relu),
        "silu" | "swish" => Ok(Activation::Silu),
        other => {
            Err(config
                .unsupported(format!("`{field}` is `{}`, and only GELU, ReLU and SiLU can be built", excerpt(other))))
        }
    }
}

fn refuse_cross_attention(config: Fields) -> Result<(), ModelError> {
    if config.flag("add_cross_attention")? {
        let problem = "`add_cross_attention` is set, and cross-attention cannot be built";
        return Err(config.unsupported(problem.into()));
    }
    Ok(())
}

/// A relative's defaults: those of `base`, with `changes` on top.
fn overlay(mut base: Value, changes: Value) -> Value {
    if let (Value::Object(base), Value::Object(changes)) = (&mut base, changes) {
        base.extend(changes);
    }
    base
}
