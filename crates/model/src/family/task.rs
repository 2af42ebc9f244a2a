//! Chooses the head from the class that `architectures` names.

use crate::error::excerpt;
use crate::fields::{Fields, VOCABULARY};
use crate::{Head, ModelError};

/// The head of a GPT-2 or Llama family model; a causal LM when no class is named.
pub(super) fn decoder_head(config: Fields) -> Result<Head, ModelError> {
    let tied = config.flag("tie_word_embeddings")?;
    let Some(class) = class(config)? else {
        return Ok(Head::CausalLm { tied });
    };
    let per_token = |labels, bias| Ok(Head::TokenClassifier { labels, bias });
    match task(class) {
        "CausalLM" | "LMHeadModel" => Ok(Head::CausalLm { tied }),
        // A decoder scores every position and then picks the last.
        "SequenceClassification" => per_token(labels(config)?, false),
        "TokenClassification" => per_token(labels(config)?, true),
        "QuestionAnswering" => per_token(2, true),
        "Model" => Ok(Head::Bare),
        _ => Err(unknown_head(config, class, "ForCausalLM")),
    }
}

/// The head of a BERT family model; a masked LM when no class is named.
pub(super) fn encoder_head(config: Fields, bare: Head) -> Result<Head, ModelError> {
    let tied = config.flag("tie_word_embeddings")?;
    let Some(class) = class(config)? else {
        return Ok(Head::MaskedLm { tied });
    };
    match task(class) {
        "MaskedLM" => Ok(Head::MaskedLm { tied }),
        "SequenceClassification" => Ok(Head::Classifier { labels: labels(config)? }),
        "NextSentencePrediction" => Ok(Head::Classifier { labels: 2 }),
        "TokenClassification" | "QuestionAnswering" => {
            Ok(Head::TokenClassifier { labels: labels(config)?, bias: true })
        }
        "Model" => Ok(bare),
        _ => Err(unknown_head(config, class, "ForMaskedLM")),
    }
}

fn class(config: Fields<'_>) -> Result<Option<&str>, ModelError> {
    if config.get("architectures").is_none() {
        return Ok(None);
    }
    config.read("architectures", "a list of class names", |value| match value.as_array()?.first() {
        Some(class) => class.as_str().map(Some),
        None => Some(None),
    })
}

/// The part of a class name that follows the family's.
fn task(class: &str) -> &str {
    if let Some((_, task)) = class.rsplit_once("For") {
        return task;
    }
    ["LMHeadModel", "DoubleHeadsModel", "Model"].into_iter().find(|ending| class.ends_with(ending)).unwrap_or(class)
}

fn labels(config: Fields) -> Result<usize, ModelError> {
    Ok(config.optional_size("num_labels", VOCABULARY)?.unwrap_or(2))
}

fn unknown_head(config: Fields, class: &str, example: &str) -> ModelError {
    config.unsupported(format!(
        "the head of `{}` cannot be built, though the same config can with a class that ends in \
         `{example}` or `ForSequenceClassification` under `architectures`",
        excerpt(class)
    ))
}
