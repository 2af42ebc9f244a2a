//! One step of a causal language model, whatever loaded it.

use batchfit_backend::Mode;
use candle_core::{D, DType, Result, Tensor};

use crate::Inputs;
use crate::tokens::Tokens;

/// Runs the step that `inputs` are for, and returns its last logits.
///
/// `feed` gives the model tokens that start at a position, and returns the logits after the last of them. Its cache
/// starts empty, and stays until this returns. `softcap` bounds the logits, as in Gemma 2.
pub(super) fn step(
    inputs: &Inputs,
    softcap: Option<f64>,
    mut feed: impl FnMut(&Tensor, usize) -> Result<Tensor>,
) -> Result<Tensor> {
    let prompt = Tokens::of(inputs)?.ids;
    let (batch, length) = prompt.dims2()?;
    let mut logits = feed(&prompt, 0)?.reshape((batch, 1, ()))?;
    if inputs.mode == Mode::Infer {
        // candle-transformers' models stop at the last position's logits, and inference needs those of every position.
        let all = logits.broadcast_as((batch, length, logits.dim(D::Minus1)?))?.contiguous()?;
        return softcap.map_or(Ok(all.clone()), |cap| (all / cap)?.tanh()? * cap);
    }
    // The prompt gives the first new token, and the last is never fed back. No row ends early.
    for position in (length..).take(inputs.new_tokens.saturating_sub(1)) {
        let chosen = logits.to_dtype(DType::F32)?.argmax(D::Minus1)?;
        logits = feed(&chosen, position)?.reshape((batch, 1, ()))?;
    }
    Ok(logits)
}
