//! Counts tokens with a model's own tokenizer.

use std::sync::Arc;

use tokenizers::{PostProcessor, Tokenizer};

use crate::LengthsError;
use crate::collect::CountTokens;

pub(crate) fn load(source: &str) -> Result<CountTokens, LengthsError> {
    let text = batchfit_model::tokenizer_file(source).map_err(LengthsError::new)?;
    let unusable = |error| {
        LengthsError::new(format!(
            "{source} is not a tokenizer: {error}. Give the tokenizer.json that transformers saved"
        ))
    };
    let mut tokenizer = Tokenizer::from_bytes(text).map_err(unusable)?;
    // A saved tokenizer may pad or cut every text to one length.
    tokenizer.with_padding(None).with_truncation(None).map_err(unusable)?;
    // Such as the `[SEP]` between a question and its context.
    let between_parts = tokenizer
        .get_post_processor()
        .map_or(0, |adds| adds.added_tokens(true).saturating_sub(adds.added_tokens(false)));
    Ok(Arc::new(move |texts| {
        let encodings = tokenizer.encode_batch_fast(texts.iter().map(|parts| parts.join("\n")).collect(), true);
        let encodings = encodings.map_err(|error| LengthsError::new(format!("the tokenizer failed: {error}")))?;
        let lengths = encodings.iter().zip(&texts);
        let lengths = lengths.map(|(encoding, parts)| encoding.len() + between_parts * parts.len().saturating_sub(1));
        Ok(lengths.map(|length| u32::try_from(length).unwrap_or(u32::MAX)).collect())
    }))
}
