//! The inputs of a text model.

use batchfit_run::TRIAL_SEQ_LEN;
use batchfit_spec::{DType, Signature};

use crate::ModelError;
use crate::family::Family;
use crate::fields::{Fields, POSITIONS, VOCABULARY, or_zero};

pub(crate) const VOCABULARY_FIELDS: [&str; 2] = ["vocab_size", "padded_vocab_size"];
const POSITION_FIELDS: [&str; 4] = ["max_position_embeddings", "n_positions", "max_seq_len", "max_sequence_length"];
/// Speech models have a vocabulary too, but for their output.
pub(crate) const AUDIO_FIELDS: [&str; 2] = ["num_mel_bins", "conv_dim"];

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

/// How many of the `rows` in a position table a sequence can use.
pub(crate) fn usable_positions(config: Fields, rows: u64) -> Result<u64, ModelError> {
    let family = config.text("model_type").ok().and_then(Family::find);
    if !family.is_some_and(|family| family.positions_follow_padding) {
        return Ok(rows);
    }
    let reserved = config.size("pad_token_id", or_zero(VOCABULARY))? + 1;
    if rows > reserved {
        return Ok(rows - reserved);
    }
    let problem = format!("is {rows}, but the first {reserved} positions are reserved for padding");
    Err(config.invalid("max_position_embeddings", problem))
}

pub(crate) fn position_limit(config: Fields) -> Result<Option<u64>, ModelError> {
    match config.first_present(&POSITION_FIELDS) {
        None => Ok(None),
        // T5's positions are relative: this field only records the length it was trained at.
        Some("n_positions") if config.get("relative_attention_num_buckets").is_some() => Ok(None),
        // XLNet writes "no limit" this way.
        Some(field) if config.get(field).is_some_and(|limit| limit == -1) => Ok(None),
        Some(field) => usable_positions(config, config.size(field, POSITIONS)?).map(Some),
    }
}
