//! The inputs of a text model.

use batchfit_run::TRIAL_SEQ_LEN;
use batchfit_spec::{DType, Signature};

use crate::ModelError;
use crate::family::inputs::{AUDIO_FIELDS, VOCABULARY_FIELDS, position_limit};
use crate::fields::{Fields, VOCABULARY};

pub(crate) fn token_ids(vocabulary: u64, limit: Option<u64>) -> Signature {
    let length = limit.map_or(TRIAL_SEQ_LEN, |limit| limit.min(TRIAL_SEQ_LEN));
    let signature = Signature::new()
        .with_input("input_ids", DType::I64, ["batch_size", "seq_len"])
        .with_vocabulary(vocabulary)
        .with_default_length("seq_len", length);
    match limit {
        Some(limit) => signature.with_limit("seq_len", limit),
        None => signature,
    }
}

pub(crate) fn from_fields(config: Fields) -> Result<Signature, ModelError> {
    let text = config.language_model();
    match (text.first_present(&VOCABULARY_FIELDS), text.first_present(&AUDIO_FIELDS)) {
        (Some(field), None) => Ok(token_ids(text.size(field, VOCABULARY)?, position_limit(text)?)),
        _ => Err(config.unsupported(format!(
            "the inputs of a `{}` model are unknown, because its config does not describe a text \
             model with a `vocab_size`",
            config.text("model_type")?
        ))),
    }
}
