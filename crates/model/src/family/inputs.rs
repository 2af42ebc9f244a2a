//! The fields that say what a model reads, and how long that may be.

use super::Family;
use crate::ModelError;
use crate::fields::{Fields, POSITIONS, VOCABULARY, or_zero};

pub(crate) const VOCABULARY_FIELDS: [&str; 2] = ["vocab_size", "padded_vocab_size"];
const POSITION_FIELDS: [&str; 4] = ["max_position_embeddings", "n_positions", "max_seq_len", "max_sequence_length"];
/// Speech models have a vocabulary too, but for their output.
pub(crate) const AUDIO_FIELDS: [&str; 2] = ["num_mel_bins", "conv_dim"];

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
