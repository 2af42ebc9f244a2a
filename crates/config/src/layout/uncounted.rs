//! Refuses the settings that take memory and are not counted. Each tool has a table of them.

use super::keys::{Keys, WRITTEN_OUT, is_in_use, is_unexpanded};
use crate::node::Node;
use crate::{ConfigError, Key};

/// What is asked for, when that takes memory, and the keys that ask for it.
pub(super) struct Uncounted(pub &'static str, pub When, pub &'static [&'static str]);

pub(super) enum When {
    /// With any value, because only one trainer has the key.
    Present,
    /// Unless it is off, zero or empty.
    InUse,
    /// In use, beside adapters.
    WithAdapters,
    /// In use, where the size that is being worked out is also evaluation's.
    Evaluating,
    /// If the value, an item of the list or a name in the table is none of these. Of a dotted path, the end counts.
    Unless(&'static [&'static str]),
    /// If any of these is a word of the value.
    Mentions(&'static [&'static str]),
}

pub(super) fn check(
    table: &[Uncounted],
    keys: &Keys<'_>,
    has_adapters: bool,
    sizes_evaluation: bool,
) -> Result<(), ConfigError> {
    for Uncounted(what, when, names) in table {
        let takes_memory = |node: &Node| match when {
            When::Present => true,
            When::InUse => is_in_use(node),
            When::WithAdapters => has_adapters && is_in_use(node),
            When::Evaluating => sizes_evaluation && is_in_use(node),
            When::Unless(harmless) => is_in_use(node) && !parts(node).iter().all(|part| is_among(part, harmless)),
            When::Mentions(words) => parts(node).iter().any(|part| mentions(part, words)),
        };
        let Some((key, node)) =
            keys.all(names).find(|(key, node)| takes_memory(node) && !keys.is_declared_harmless(key))
        else {
            continue;
        };
        if node.scalar().is_some_and(is_unexpanded) {
            return Err(keys.error(&key, format!("may ask for {what}; it must be {WRITTEN_OUT}")));
        }
        return Err(refusal(keys, &key, what));
    }
    Ok(())
}

pub(super) fn refusal(keys: &Keys<'_>, key: &Key, what: &str) -> ConfigError {
    keys.error(key, format!("asks for {what}, whose memory is not counted; {}", keys.how_to_probe()))
}

pub(super) fn mentions(text: &str, words: &[&str]) -> bool {
    text.split(|next: char| !next.is_alphanumeric()).any(|word| is_among(word, words))
}

fn parts(node: &Node) -> Vec<&str> {
    node.items().iter().flat_map(|item| item.scalar().map_or_else(|| item.names(), |text| vec![text])).collect()
}

fn is_among(path: &str, words: &[&str]) -> bool {
    let end = path.rsplit_once('.').map_or(path, |(_, end)| end);
    words.iter().any(|word| word.eq_ignore_ascii_case(end))
}

/// Ways to run experts that send the tokens to the weights. `batched_mm` copies the weights for each token.
pub(super) const GROUPED_EXPERTS: When = When::Unless(&["eager", "grouped_mm", "scattermoe", "sonicmoe"]);

/// Entries of a model's config, and arguments for loading it, that leave its size alone or are read elsewhere.
pub(super) const SAME_MODEL: When = When::Unless(&[
    "attn_implementation",
    "cache_dir",
    "device_map",
    "dtype",
    "load_in_4bit",
    "load_in_8bit",
    "low_cpu_mem_usage",
    "max_position_embeddings",
    "output_router_logits",
    "quantization_config",
    "revision",
    "rope_parameters",
    "rope_scaling",
    "rope_theta",
    "router_aux_loss_coef",
    "token",
    "torch_dtype",
    "trust_remote_code",
    "use_cache",
    "use_kernels",
]);

/// Modes of `torch.compile` without CUDA graphs, whose pools keep what a step has freed.
pub(super) const NO_CUDA_GRAPHS: When = When::Unless(&["default", "max-autotune-no-cudagraphs"]);
