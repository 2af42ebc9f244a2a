//! A server with a paged pool of KV cache, as vLLM sizes it: what is left after the weights and one trial step.

use batchfit_backend::Mode;
use batchfit_model::architecture::{Block, Keys, Source, Stack};

use crate::footprint::{Footprint, pass};
use crate::graph::Pass;
use crate::kv_cache;
use crate::setup::Setup;
use crate::size::Size;
use crate::torch::{FLOAT, Holding, Moment};

pub(crate) const DEFAULT_UTILIZATION: f64 = 0.9;
/// What vLLM counts outside PyTorch's allocator. The context itself lies outside the share that it takes.
pub(crate) const OVERHEAD_BYTES: u64 = 256 << 20;
const PAGE_TOKENS: u64 = 16;
/// On a card of at least this size, vLLM's server takes larger steps.
const LARGE_CARD_BYTES: u64 = 70 << 30;

/// Its one moment has a sequence's pages as what each sample adds.
pub(crate) fn footprint(setup: &Setup<'_>) -> Footprint {
    let (step_tokens, sequences) = if takes_large_steps(setup) { (8192, 1024) } else { (2048, 256) };
    let step_tokens = setup.prefill_chunk.unwrap_or(step_tokens);
    let mut moment = Moment::default();
    if let Some(stack) = setup.text_stack()
        && let Source::Tokens { vocabulary, .. } = stack.source
    {
        let width = setup.width();
        let per_token = |values: u64| Size::fixed(step_tokens) * values * width;
        let widest_block = stack.blocks.iter().map(|block| fused_block_values(block, stack.hidden)).max().unwrap_or(0);
        // The sampler holds the logits, an fp32 copy, the probabilities, and the noise that picks among them.
        let sampler = Size::fixed(sequences.min(step_tokens)) * vocabulary * setup.gpus * (width + 3 * FLOAT);
        moment.add(Holding::Activations, per_token(2 * stack.hidden));
        match per_token(widest_block) {
            block if block.covers(sampler) => moment.add(Holding::Activations, block),
            _ => moment.add(Holding::Logits, sampler),
        }
    }
    let tokens = setup.total_tokens();
    let paged = |window: Option<u64>| {
        tokens.min(window.map_or(tokens, |window| window + step_tokens)).next_multiple_of(PAGE_TOKENS)
    };
    let per_sample = kv_cache::bytes_per_sequence(setup, |attention| paged(attention.window)) * padding(setup);
    moment.add(Holding::KvCache, Size { fixed: 0.0, per_sample });
    Footprint { moments: vec![moment], ..Footprint::forward(setup, Pass { tokens: 1, ..pass(setup) }) }
}

/// The only way in which the device bears on a footprint.
pub(crate) fn takes_large_steps(setup: &Setup<'_>) -> bool {
    setup.mode == Mode::Serve && setup.settings.memory.is_some_and(|bytes| bytes >= LARGE_CARD_BYTES)
}

/// How many tokens a pool of `bytes` holds in every layer.
pub(crate) fn pool_tokens(setup: &Setup<'_>, bytes: f64) -> u64 {
    let (states, sequence) = (kv_cache::bytes_of_states(setup), setup.total_tokens().next_multiple_of(PAGE_TOKENS));
    // Each sequence has its states too, and its pages share them.
    let of_states = states * PAGE_TOKENS as f64 / sequence as f64;
    let page = (kv_cache::bytes_per_sequence(setup, |_| PAGE_TOKENS) - states + of_states) * padding(setup);
    ((bytes / page.max(1.0)) as u64).saturating_mul(PAGE_TOKENS)
}

/// What a block's fused kernels hold for a token: the gate, the up projection and their product, in each active expert.
fn fused_block_values(block: &Block, hidden: u64) -> u64 {
    let in_mlp = block.mlp.map_or(0, |mlp| {
        let (active, shared) = mlp.experts.map_or((1, 0), |experts| (experts.active, experts.shared_width));
        active * (3 * mlp.width + hidden) + 3 * shared
    });
    // A recurrent layer holds its projection, the convolved channels, and its output before and after the gate.
    in_mlp.max(block.recurrent().map_or(0, |layer| layer.projected() + layer.channels() + 2 * layer.inner()))
}

/// Sliding and full layers are pooled in groups as large as the rarer kind, and a last group is filled up.
fn padding(setup: &Setup<'_>) -> f64 {
    let attentions = setup.text_stack().into_iter().flat_map(Stack::attentions);
    let cached: Vec<_> = attentions.filter(|attention| attention.keys != Keys::Reused).collect();
    let sliding = cached.iter().filter(|attention| attention.window.is_some()).count();
    let kinds = [sliding, cached.len() - sliding];
    match kinds[0].min(kinds[1]) {
        0 => 1.0,
        group => kinds.iter().map(|layers| layers.next_multiple_of(group)).sum::<usize>() as f64 / cached.len() as f64,
    }
}
