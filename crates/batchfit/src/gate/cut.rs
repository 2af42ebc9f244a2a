//! Cuts one request into batches that each fit.

use std::cmp::Reverse;

use batchfit_plan::Profile;

/// Examples of one request that run together.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct GateBatch {
    /// The examples' places in the request, from 0, in rising order.
    pub rows: Vec<usize>,
    /// The length to pad the sources to. Any more padding is not counted.
    pub seq_len: u32,
    /// The same for the targets, or 0 without targets.
    pub target_len: u32,
    /// The share of the profile's limit that it takes.
    pub(super) load: f64,
}

/// Why a request cannot be served.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum GateError {
    /// An example does not fit in memory even alone, or is longer than the model takes.
    #[error("example {row} has {seq_len} tokens, and does not fit even alone; cut it to {longest} tokens")]
    #[non_exhaustive]
    TooLong {
        /// Its place in the request, from 0.
        row: usize,
        /// The length of its source, or of its target if that is longer.
        seq_len: u32,
        /// The length at which it fits, once no side is longer.
        longest: u32,
    },
}

/// Each of `shapes` is the length of a source and of its target. The longest go first, so each batch is padded little.
pub(super) fn into_batches(
    profile: &Profile,
    threshold: f64,
    shapes: &[(u32, u32)],
) -> Result<Vec<GateBatch>, GateError> {
    let most = |(source, target): (u32, u32)| profile.batch_size(source, target, threshold);
    if let Some(row) = shapes.iter().position(|&shape| most(shape) == 0) {
        let (source, target) = shapes[row];
        let fits_at = |length: u32| most((source.min(length), target.min(length))) > 0;
        let seq_len = source.max(target);
        return Err(GateError::TooLong { row, seq_len, longest: longest_below(seq_len, fits_at) });
    }
    let mut rows: Vec<usize> = (0..shapes.len()).collect();
    rows.sort_by_key(|&row| Reverse(shapes[row]));
    let mut batches: Vec<GateBatch> = Vec::new();
    for row in rows {
        let (source, target) = shapes[row];
        match batches.last_mut() {
            Some(open) if (open.rows.len() as u64) < most((open.seq_len, open.target_len.max(target))) => {
                open.rows.push(row);
                open.target_len = open.target_len.max(target);
            }
            _ => batches.push(GateBatch { rows: vec![row], seq_len: source, target_len: target, load: 0.0 }),
        }
    }
    for batch in &mut batches {
        batch.rows.sort_unstable();
        batch.load = batch.rows.len() as f64 / profile.examples(batch.seq_len, batch.target_len, threshold);
    }
    Ok(batches)
}

/// The longest length below `too_long` that fits, or 0.
fn longest_below(too_long: u32, fits_at: impl Fn(u32) -> bool) -> u32 {
    batchfit_run::last_that(0, too_long.into(), |length| fits_at(length as u32)) as u32
}
