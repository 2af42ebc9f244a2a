//! The size of the cache: keys and values where a layer attends, and a state where it is recurrent.

use batchfit_model::architecture::{Attention, Block, Keys, Projection, Source};

use crate::graph::state_bytes;
use crate::setup::Setup;

/// What one layer caches for one token.
pub(crate) fn bytes_per_token(setup: &Setup<'_>, attention: &Attention) -> f64 {
    let values = match attention.projection {
        _ if attention.keys == Keys::Reused => 0,
        Projection::Latent { kv_rank, .. } => kv_rank + attention.rotary,
        _ => 2 * attention.kv_heads * attention.head_dim,
    };
    values as f64 * setup.kv_width().unwrap_or(setup.width() as f64)
}

/// One sequence's cache, where `kept` says how many tokens a layer's self-attention holds.
pub(crate) fn bytes_per_sequence(setup: &Setup<'_>, kept: impl Fn(&Attention) -> u64) -> f64 {
    let blocks = setup.text_stack().filter(|stack| stack.causal).into_iter().flat_map(|stack| &stack.blocks);
    blocks.map(|block| bytes_in_layer(setup, block, &kept)).sum::<f64>() + bytes_of_states(setup)
}

/// The part of that which is the same at every length.
pub(crate) fn bytes_of_states(setup: &Setup<'_>) -> f64 {
    let layers = setup.text_stack().into_iter().flat_map(|stack| &stack.blocks).filter_map(Block::recurrent);
    layers.map(|layer| state_bytes(layer, setup.width()).per_sample).sum()
}

/// The keys and values of one block.
pub(crate) fn bytes_in_layer(setup: &Setup<'_>, block: &Block, kept: impl Fn(&Attention) -> u64) -> f64 {
    let source_tokens = match setup.encoder().map(|encoder| encoder.source) {
        Some(Source::Audio { frames, .. }) => frames / 2,
        _ => setup.seq_len,
    };
    let cross = block.cross_attention.iter().map(|attention| (attention, source_tokens));
    let layers = cross.chain(block.attention().map(|attention| (attention, kept(attention))));
    layers.map(|(attention, tokens)| bytes_per_token(setup, attention) * tokens as f64).sum()
}
