//! Counts tokens with a model's own tokenizer.

use std::sync::Arc;

use tokenizers::Tokenizer;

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
    Ok(Arc::new(move |texts| {
        let encodings = tokenizer.encode_batch_fast(texts, true);
        let encodings = encodings.map_err(|error| LengthsError::new(format!("the tokenizer failed: {error}")))?;
        Ok(encodings.iter().map(|encoding| u32::try_from(encoding.len()).unwrap_or(u32::MAX)).collect())
    }))
}
