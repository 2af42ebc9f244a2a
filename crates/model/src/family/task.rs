//! Chooses the head from the class that `architectures` names.

use super::{Described, Reader, parts};
use crate::ModelError;
use crate::architecture::{Architecture, Body, Logits, Output, Stack};
use crate::error::excerpt;
use crate::fields::{Fields, VOCABULARY, or_zero};

pub(crate) fn class(config: Fields<'_>) -> Result<Option<&str>, ModelError> {
    if config.get("architectures").is_none() {
        return Ok(None);
    }
    config.read("architectures", "a list of class names", |value| match value.as_array()?.first() {
        Some(class) => class.as_str().map(Some),
        None => Some(None),
    })
}

/// The part of the class's name that follows the family's.
pub(super) fn task(config: Reader<'_>) -> Result<Option<&str>, ModelError> {
    const ENDINGS: [&str; 5] = ["LMHeadModel", "DoubleHeadsModel", "EncoderModel", "MTModel", "Model"];
    Ok(class(*config)?.map(|class| match class.rsplit_once("For") {
        Some((_, task)) => task,
        None => ENDINGS.into_iter().find(|ending| class.ends_with(ending)).unwrap_or(class),
    }))
}

/// A decoder with its head; a causal LM when no class is named.
pub(super) fn decoder(config: Reader, stack: Stack) -> Described {
    let language_model = parts::language_model(config.flag("tie_word_embeddings")?);
    let mut model = parts::whole(Body::Single(stack), language_model);
    replace_head(config, &mut model)?;
    Ok(model)
}

/// Gives a language model the head of the class that `config` names, if that is another.
pub(super) fn replace_head(config: Reader, model: &mut Architecture) -> Result<(), ModelError> {
    let per_token = |labels, bias| Output::TokenClassifier { labels, bias };
    model.output = match task(config)? {
        None | Some("CausalLM" | "LMHeadModel" | "ConditionalGeneration") => model.output,
        // A decoder scores every position and then picks the last.
        Some("SequenceClassification") => per_token(labels(config)?, false),
        Some("TokenClassification") => per_token(labels(config)?, true),
        Some("QuestionAnswering") => per_token(2, true),
        Some("Model" | "EncoderModel") => Output::Hidden { pooler: false },
        Some(_) => stand_in(config, "a language model's", model.output)?,
    };
    Ok(())
}

/// A decoder whose logits are treated as `logits` says.
pub(super) fn decoder_with(config: Reader, stack: Stack, logits: Logits) -> Described {
    let mut model = decoder(config, stack)?;
    if let Output::LanguageModel { logits: own, .. } = &mut model.output {
        *own = logits;
    }
    Ok(model)
}

/// A text encoder with its head; a masked LM when no class is named. `pooler` is the bare model's.
pub(super) fn encoder(config: Reader, stack: Stack, pooler: bool) -> Described {
    let masked = Output::MaskedLm { tied: config.flag("tie_word_embeddings")?, dense_bias: true, bias: true };
    let output = match task(config)? {
        None | Some("MaskedLM") => masked,
        Some("SequenceClassification") => Output::Classifier { labels: labels(config)?, pooler: true, bias: true },
        Some("NextSentencePrediction") => Output::Classifier { labels: 2, pooler: true, bias: true },
        Some("TokenClassification" | "QuestionAnswering") => {
            Output::TokenClassifier { labels: labels(config)?, bias: true }
        }
        Some("Model" | "EncoderModel") => Output::Hidden { pooler },
        Some(_) => stand_in(config, "a masked language model's", masked)?,
    };
    Ok(parts::whole(Body::Single(stack), output))
}

/// An encoder and a decoder with their head; `generator` when no class is named.
pub(super) fn encoder_decoder(config: Reader, encoder: Stack, mut decoder: Stack, generator: Output) -> Described {
    let bare = Output::Hidden { pooler: false };
    let output = match task(config)? {
        None | Some("ConditionalGeneration" | "MTModel" | "LMHeadModel") => generator,
        Some("SequenceClassification") => Output::Classifier { labels: labels(config)?, pooler: true, bias: true },
        Some("QuestionAnswering") => Output::TokenClassifier { labels: 2, bias: true },
        Some("Model") => bare,
        Some("EncoderModel") => return Ok(parts::whole(Body::Single(encoder), bare)),
        Some("TokenClassification") => {
            let output = Output::TokenClassifier { labels: labels(config)?, bias: true };
            return Ok(parts::whole(Body::Single(encoder), output));
        }
        Some("CausalLM") => {
            decoder.blocks.iter_mut().for_each(|block| block.cross_attention = None);
            let idle_parameters = parts::idle_cross_attention(&decoder);
            return self::decoder(config, decoder).map(|model| Architecture { idle_parameters, ..model });
        }
        Some(_) => stand_in(config, "a text generator's", generator)?,
    };
    Ok(parts::whole(Body::EncoderDecoder { encoder, decoder }, output))
}

/// A model of images with its head; a classifier when no class is named. `pooler` is the bare model's.
pub(super) fn vision(config: Reader, body: Body, pooler: bool) -> Described {
    let classifier = match config.optional_size("num_labels", or_zero(VOCABULARY))?.unwrap_or(2) {
        0 => Output::Hidden { pooler: false },
        labels => Output::Classifier { labels, pooler: false, bias: true },
    };
    let output = match task(config)? {
        None | Some("ImageClassification") => classifier,
        Some("Model") => Output::Hidden { pooler },
        Some(_) => stand_in(config, "a classifier's", classifier)?,
    };
    Ok(parts::whole(body, output))
}

/// Says whether the head of a language model is its embedding.
pub(super) fn set_tied(model: &mut Architecture, is_tied: bool) {
    if let Output::LanguageModel { tied, .. } | Output::MaskedLm { tied, .. } = &mut model.output {
        *tied = is_tied;
    }
}

pub(super) fn labels(config: Reader) -> Result<u64, ModelError> {
    Ok(config.optional_size("num_labels", VOCABULARY)?.unwrap_or(2))
}

pub(super) fn stand_in(config: Reader, whose: &str, output: Output) -> Result<Output, ModelError> {
    let class = excerpt(class(*config)?.unwrap_or_default());
    config.assume(format!("the head of `{class}` is unknown, so {whose} was assumed"));
    Ok(output)
}
