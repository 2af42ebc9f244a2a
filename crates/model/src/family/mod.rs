//! What each of transformers' config classes means. A new family is one [`Family`] in [`FAMILIES`].

mod bart;
mod bert;
mod deepseek;
mod falcon;
mod gemma;
mod gemma4;
mod gpt2;
mod gpt_neox;
mod hybrid;
pub(crate) mod inputs;
mod llama;
mod llama4;
mod llama_like;
mod mixtral;
mod modernbert;
mod multimodal;
mod opt;
pub(crate) mod parts;
mod qwen;
mod reader;
mod resnet;
mod t5;
mod task;
mod towers;
mod unknown;
mod vit;

use std::cell::RefCell;

use serde_json::{Value, json};

use self::reader::Reader;
pub(crate) use self::reader::activation_named;
pub(crate) use self::task::class;
use crate::ModelError;
use crate::architecture::Architecture;
use crate::fields::Fields;
use crate::json::Object;

type Described = Result<Architecture, ModelError>;
type Pairs = &'static [(&'static str, &'static str)];

pub(crate) struct Family {
    model_type: &'static str,
    /// The class's defaults, which transformers leaves out of nested and older files.
    pub(crate) defaults: fn() -> Value,
    /// Pairs of a name that all classes accept and this class's own name for the field.
    pub(crate) aliases: Pairs,
    /// Pairs of a field and the field whose value it takes when it is absent or null.
    pub(crate) fallbacks: Pairs,
    /// Pairs of a nested config and the `model_type` that it need not state.
    pub(crate) parts: Pairs,
    /// Brings an older or shorter config to the form that the rest expects.
    pub(crate) prepare: fn(&mut Object),
    /// Whether positions are numbered from `pad_token_id + 1`, as in RoBERTa.
    positions_follow_padding: bool,
    describe: fn(Reader) -> Described,
}

const FAMILIES: &[Family] = &[
    gpt2::GPT2,
    gpt_neox::GPT_NEOX,
    opt::OPT,
    falcon::FALCON,
    llama::LLAMA,
    llama::MISTRAL,
    llama::PHI3,
    llama_like::GRANITE,
    llama_like::MINISTRAL3,
    llama_like::SMOLLM3,
    llama_like::OLMO2,
    llama_like::OLMO3,
    llama_like::GLM4_MOE,
    llama4::LLAMA4_TEXT,
    mixtral::MIXTRAL,
    mixtral::GPT_OSS,
    qwen::QWEN2,
    qwen::QWEN2_MOE,
    qwen::QWEN3,
    qwen::QWEN3_MOE,
    gemma::GEMMA,
    gemma::GEMMA2,
    gemma::GEMMA3_TEXT,
    gemma::GEMMA3,
    gemma4::GEMMA4_TEXT,
    hybrid::QWEN3_NEXT,
    hybrid::QWEN3_5_TEXT,
    hybrid::QWEN3_5_MOE_TEXT,
    hybrid::LFM2,
    hybrid::NEMOTRON_H,
    multimodal::QWEN3_5,
    multimodal::QWEN3_5_MOE,
    multimodal::QWEN3_VL,
    multimodal::QWEN3_VL_TEXT,
    multimodal::QWEN2_5_VL,
    multimodal::QWEN2_5_VL_TEXT,
    multimodal::MISTRAL3,
    multimodal::GEMMA4,
    multimodal::LLAMA4,
    deepseek::DEEPSEEK_V2,
    deepseek::DEEPSEEK_V3,
    bert::BERT,
    bert::ROBERTA,
    bert::XLM_ROBERTA,
    bert::CAMEMBERT,
    bert::DISTILBERT,
    modernbert::MODERNBERT,
    t5::T5,
    t5::MT5,
    bart::BART,
    bart::MBART,
    bart::MARIAN,
    bart::M2M_100,
    bart::WHISPER,
    vit::VIT,
    vit::SIGLIP,
    resnet::RESNET,
    Family { positions_follow_padding: true, ..Family::new("mpnet", || json!({"pad_token_id": 1}), unknown::describe) },
];

impl Family {
    const fn new(model_type: &'static str, defaults: fn() -> Value, describe: fn(Reader) -> Described) -> Self {
        Self {
            model_type,
            defaults,
            aliases: &[],
            fallbacks: &[],
            parts: &[],
            prepare: |_| {},
            positions_follow_padding: false,
            describe,
        }
    }

    pub(crate) fn find(model_type: &str) -> Option<&'static Self> {
        FAMILIES.iter().chain(towers::TOWERS).find(|family| family.model_type == model_type)
    }
}

pub(crate) fn describe(config: Fields) -> Described {
    let assumptions = RefCell::default();
    let family = Family::find(config.text("model_type")?);
    let describe = family.map_or(unknown::describe as fn(Reader) -> Described, |family| family.describe);
    let architecture = describe(Reader::new(config, &assumptions)).map_err(|error| match error {
        // Its own class may well accept the field.
        ModelError::Field { field, problem, .. } if family.is_none() => {
            config.unsupported(format!("it is of an unknown family, and for a guess at it, `{field}` {problem}"))
        }
        error => error,
    })?;
    let approximation = Some(assumptions.take().join("; ")).filter(|text| !text.is_empty());
    Ok(Architecture { approximation, ..architecture })
}

/// A relative's defaults: those of `base`, with `changes` on top.
fn overlay(mut base: Value, changes: Value) -> Value {
    if let (Value::Object(base), Value::Object(changes)) = (&mut base, changes) {
        base.extend(changes);
    }
    base
}
