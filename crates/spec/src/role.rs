//! What an input's name says about its dtype and contents.

use serde::{Deserialize, Serialize};

use crate::DType;

/// Index 0 is the only one that every embedding table and every classifier has.
const SAFE_BOUND: u64 = 1;

/// A name made only of these words holds ids from the model's vocabulary; `speaker_ids` does not.
const TOKEN_WORDS: &[&str] = &[
    "id", "ids", "idx", "token", "tokens", "input", "inputs", "text", "prompt", "encoder", "decoder", "src", "source",
    "tgt", "chosen", "rejected", "x",
];

/// How a backend writes a valid input.
///
/// In JSON it is `"random"`, `{"ids":{"below":50257}}`, `"ones"`, `"zeros"` or `"positions"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Fill {
    /// Floats spread evenly from 0 up to 1; for other dtypes, zeros and ones.
    Random,
    /// Whole numbers from 0 up to a bound.
    Ids {
        /// The size of the vocabulary, or the number of classes.
        below: u64,
    },
    /// All ones, as in an attention mask.
    Ones,
    /// All zeros, as in token types.
    Zeros,
    /// 0, 1, 2… along the last dimension.
    Positions,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Indices,
    Mask,
    /// PyTorch's `key_padding_mask`, in which a one hides the position.
    PaddingMask,
    TokenTypes,
    Positions,
    Lengths,
    Data,
}

pub(crate) fn dtype_for(name: &str) -> DType {
    if role(&words(name)) == Role::Data { DType::F32 } else { DType::I64 }
}

pub(crate) fn fill_for(name: &str, dtype: DType, vocabulary: Option<u64>) -> Fill {
    let words = words(name);
    match role(&words) {
        Role::Mask | Role::Lengths => Fill::Ones,
        Role::PaddingMask | Role::TokenTypes => Fill::Zeros,
        Role::Positions => Fill::Positions,
        Role::Indices | Role::Data if dtype.is_float() => Fill::Random,
        Role::Indices | Role::Data => {
            let holds_tokens = words.iter().all(|word| TOKEN_WORDS.contains(&word.as_str()));
            Fill::Ids { below: vocabulary.filter(|_| holds_tokens).unwrap_or(SAFE_BOUND).max(SAFE_BOUND) }
        }
    }
}

/// The last telling word decides, as in English: `label_mask` is a mask and `mask_logits` are logits.
fn role(words: &[String]) -> Role {
    let has = |wanted: &[&str]| words.iter().any(|word| wanted.contains(&word.as_str()));
    let token_types = has(&["token"]) && has(&["type", "types"]);
    let telling = |word: &String| match word.as_str() {
        "embeds" | "embedding" | "embeddings" | "features" | "logits" | "probs" | "scores" | "weights" | "bias" => {
            Some(Role::Data)
        }
        "mask" | "masks" if has(&["key"]) && has(&["padding"]) => Some(Role::PaddingMask),
        "mask" | "masks" => Some(Role::Mask),
        "type" | "types" | "id" | "ids" if token_types => Some(Role::TokenTypes),
        "id" | "ids" if has(&["segment", "type"]) => Some(Role::TokenTypes),
        "id" | "ids" if has(&["position", "pos"]) => Some(Role::Positions),
        "positions" if has(&["start", "end"]) => Some(Role::Indices),
        "position" if has(&["cache"]) => Some(Role::Positions),
        "lengths" => Some(Role::Lengths),
        "id" | "ids" | "idx" | "index" | "indices" | "indexes" | "label" | "labels" | "tokens" => Some(Role::Indices),
        _ => None,
    };
    words.iter().rev().find_map(telling).unwrap_or(Role::Data)
}

/// Splits at anything but a letter, and where `camelCase` turns to a capital.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut after_lowercase = false;
    for c in name.chars() {
        if after_lowercase && c.is_uppercase() {
            spaced.push(' ');
        }
        spaced.push(if c.is_alphabetic() { c } else { ' ' });
        after_lowercase = c.is_lowercase();
    }
    spaced.split_whitespace().map(str::to_lowercase).collect()
}
