//! What a training method holds beside a supervised step.

use super::keys::{Keys, Stated};
use super::uncounted;
use crate::ConfigError;
use crate::document::excerpt;

const SUPERVISED: [&str; 7] = ["sft", "pt", "pretrain", "classifier", "reranker", "cross_encoder", "prm"];
const WITH_REFERENCE: [&str; 5] = ["dpo", "ipo", "preference", "kto", "bco"];
const WITHOUT_REFERENCE: [&str; 5] = ["orpo", "simpo", "cpo", "rm", "reward_model"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Method {
    Supervised,
    /// A sample is two sequences.
    Pairs,
    /// A sample is two sequences, which the model as it was at the start scores too.
    PairsWithReference,
}

/// Any other task generates, or holds further models or sequences, and is refused.
pub(super) fn method(keys: &Keys<'_>, task: Option<&Stated<String>>) -> Result<Method, ConfigError> {
    let Some(task) = task else { return Ok(Method::Supervised) };
    match task.value.as_str() {
        word if SUPERVISED.contains(&word) => Ok(Method::Supervised),
        word if WITHOUT_REFERENCE.contains(&word) => Ok(Method::Pairs),
        word if WITH_REFERENCE.contains(&word) => Ok(Method::PairsWithReference),
        word => {
            let what = format!("training by `{}`", excerpt(word));
            Err(uncounted::refusal(keys, &task.key.clone().unwrap_or_default(), &what))
        }
    }
}
