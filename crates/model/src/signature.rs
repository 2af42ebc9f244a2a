//! The inputs of a text model.

use batchfit_spec::{DType, Signature};

use crate::ModelError;
use crate::family::Family;
use crate::fields::{Fields, POSITIONS, VOCABULARY};

const DEFAULT_LENGTH: usize = 128;
const VOCABULARY_FIELDS: [&str; 2] = ["vocab_size", "padded_vocab_size"];
const POSITION_FIELDS: [&str; 4] = ["max_position_embeddings", "n_positions", "max_seq_len", "max_sequence_length"];
/// Speech models have a vocabulary too, but for their output.
const AUDIO_FIELDS: [&str; 2] = ["num_mel_bins", "conv_dim"];

pub(crate) fn token_ids(vocabulary: usize, limit: Option<usize>) -> Signature {
    let length = limit.map_or(DEFAULT_LENGTH, |limit| limit.min(DEFAULT_LENGTH));
    let signature = Signature::new()
        .input("input_ids", DType::I64, ["batch_size", "seq_len"])
        .vocabulary(vocabulary as u64)
        .default_length("seq_len", length as u64);
    match limit {
        Some(limit) => signature.limit("seq_len", limit as u64),
        None => signature,
    }
}

pub(crate) fn from_fields(config: Fields) -> Result<Signature, ModelError> {
    let text = config.language_model();
    match (first_present(text, &VOCABULARY_FIELDS), first_present(text, &AUDIO_FIELDS)) {
        (Some(field), None) => Ok(token_ids(text.size(field, VOCABULARY)?, position_limit(text)?)),
        _ => Err(config.unsupported(format!(
            "the inputs of a `{}` model are unknown, because its config does not describe a text \
             model with a `vocab_size`",
            config.text("model_type")?
        ))),
    }
}

/// How many of the `rows` in a position table a sequence can use.
pub(crate) fn usable_positions(config: Fields, rows: usize) -> Result<usize, ModelError> {
    let family = config.text("model_type").ok().and_then(Family::find);
    if !family.is_some_and(|family| family.positions_follow_padding) {
        return Ok(rows);
    }
    let reserved = config.size("pad_token_id", 0..=*VOCABULARY.end())? + 1;
    if rows > reserved {
        return Ok(rows - reserved);
    }
    let problem = format!("is {rows}, but the first {reserved} positions are reserved for padding");
    Err(config.invalid("max_position_embeddings", problem))
}

fn position_limit(config: Fields) -> Result<Option<usize>, ModelError> {
    match first_present(config, &POSITION_FIELDS) {
        None => Ok(None),
        // T5's positions are relative: this field only records the length it was trained at.
        Some("n_positions") if config.get("relative_attention_num_buckets").is_some() => Ok(None),
        // XLNet writes "no limit" this way.
        Some(field) if config.get(field).is_some_and(|limit| limit == -1) => Ok(None),
        Some(field) => usable_positions(config, config.size(field, POSITIONS)?).map(Some),
    }
}

fn first_present(config: Fields, fields: &[&'static str]) -> Option<&'static str> {
    fields.iter().copied().find(|field| config.get(field).is_some())
}
