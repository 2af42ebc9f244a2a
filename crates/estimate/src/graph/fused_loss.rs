//! What a loss without the full logits holds for a moment. A run does not tell which kind it has, so all are counted.

use crate::cards::Kernels;
use crate::size::Size;
use crate::torch::{BOOL, FLOAT, Width};

/// TRL's chunk has so many tokens up to its release 1.9.
const CHUNK_TOKENS: u64 = 256;
/// In 1.20 it is a tile of so many tokens and words.
const TILE_TOKENS: u64 = 4096;
const TILE_WORDS: u64 = 32768;
/// Without Triton, backward works on a tile with this many tensors of its size, and a mask.
const TILE_TEMPORARIES: u64 = 7;

/// `hidden` are the values of the last hidden states, of which each sequence has `tokens`.
pub(super) fn chunk_bytes(hidden: Size, tokens: u64, vocabulary: u64, width: Width, kernels: Kernels) -> Size {
    // Liger's has up to twice as many logits as the hidden states have values.
    let ligers = hidden * 2 * (width + FLOAT);
    // The logits, their fp32 copy, the log-softmax, and its gradient.
    let chunk = CHUNK_TOKENS * vocabulary * (width + 3 * FLOAT);
    let row = tile_row_bytes(vocabulary, width, kernels);
    // Where a tile is large, a small batch must not be charged for the whole of one.
    let trls = match has_triton(kernels) || tokens >= TILE_TOKENS {
        true => Size::fixed(chunk.max(TILE_TOKENS * row)),
        false => Size::fixed(chunk.saturating_sub(tokens * row)) + Size::per_sample(tokens * row),
    };
    ligers + trls
}

/// The most that TRL's tile takes.
pub(crate) fn tile_bytes(width: Width, kernels: Kernels) -> u64 {
    TILE_TOKENS * tile_row_bytes(TILE_WORDS, width, kernels)
}

fn tile_row_bytes(vocabulary: u64, width: Width, kernels: Kernels) -> u64 {
    match has_triton(kernels) {
        true => TILE_WORDS * width,
        // The host gives no memory to the part of a tile that a small vocabulary leaves unwritten.
        false => vocabulary.min(TILE_WORDS) * (width + TILE_TEMPORARIES * FLOAT + BOOL),
    }
}

fn has_triton(kernels: Kernels) -> bool {
    !matches!(kernels, Kernels::Cpu | Kernels::Metal)
}
