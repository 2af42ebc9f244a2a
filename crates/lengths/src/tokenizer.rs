//! Counts tokens with a model's own tokenizer.

use std::sync::OnceLock;

use tokenizers::PostProcessor;

use crate::LengthsError;
use crate::chat::Chat;
use crate::collect::Tokenizer;
use crate::template::Template;

pub(crate) struct ModelTokenizer {
    source: String,
    tokenizer: tokenizers::Tokenizer,
    /// Such as the `[SEP]` between a question and its context.
    between_parts: usize,
    /// Read when the first conversation needs it.
    template: OnceLock<Result<Template, String>>,
}

impl ModelTokenizer {
    pub(crate) fn load(source: &str) -> Result<Self, LengthsError> {
        let text = batchfit_model::tokenizer_file(source).map_err(LengthsError::new)?;
        let unusable = |error| {
            LengthsError::new(format!(
                "{source} is not a tokenizer: {error}. Give the tokenizer.json that transformers saved"
            ))
        };
        let mut tokenizer = tokenizers::Tokenizer::from_bytes(text).map_err(unusable)?;
        // A saved tokenizer may pad or cut every text to one length.
        tokenizer.with_padding(None).with_truncation(None).map_err(unusable)?;
        let between_parts = tokenizer
            .get_post_processor()
            .map_or(0, |adds| adds.added_tokens(true).saturating_sub(adds.added_tokens(false)));
        Ok(Self { source: source.to_owned(), tokenizer, between_parts, template: OnceLock::new() })
    }
}

impl Tokenizer for ModelTokenizer {
    fn count(&self, texts: Vec<Vec<String>>, adds_special_tokens: bool) -> Result<Vec<u32>, LengthsError> {
        let joined = texts.iter().map(|parts| parts.join("\n")).collect();
        let encodings = self.tokenizer.encode_batch_fast(joined, adds_special_tokens);
        let encodings = encodings.map_err(|error| LengthsError::new(format!("the tokenizer failed: {error}")))?;
        let lengths = encodings.iter().zip(&texts);
        let lengths =
            lengths.map(|(encoding, parts)| encoding.len() + self.between_parts * parts.len().saturating_sub(1));
        Ok(lengths.map(|length| u32::try_from(length).unwrap_or(u32::MAX)).collect())
    }

    fn render(&self, chat: &Chat) -> Result<String, String> {
        self.template.get_or_init(|| Template::load(&self.source)).as_ref()?.render(chat)
    }
}
