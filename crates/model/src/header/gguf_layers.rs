//! Gives each block of a GGUF model what the file says of that layer alone.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use super::{Checkpoint, Problem};
use crate::architecture::{Architecture, Block, Body, Mixer, Recurrent, RecurrentKind};
use crate::family::parts;
use crate::fields::{HEAD_DIM, HEADS, KERNEL, WIDTH};

/// llama.cpp does not record it. This is transformers' default.
const STATE_SPACE_CHUNK: u64 = 256;

pub(super) fn apply(checkpoint: &Checkpoint, architecture: &mut Architecture) -> Result<(), Problem> {
    let Body::Single(stack) = &mut architecture.body else { return Ok(()) };
    let file = File { checkpoint, name: checkpoint.metadata.text("general.architecture").unwrap_or_default() };
    let with_state = file.layers_with(&["ssm_", "shortconv."]);
    let with_keys = file.layers_with(&["attn_k."]);
    for (layer, block) in stack.blocks.iter_mut().enumerate() {
        let has_no_keys = file.of_layer("attention.head_count_kv", layer) == Some(0);
        if with_state.contains(&layer) && (has_no_keys || !with_keys.contains(&layer)) {
            block.mixer = Some(Mixer::Recurrent(file.recurrent(stack.hidden)?));
        } else if has_no_keys {
            block.mixer = None;
        }
        file.resize(block, layer);
    }
    Ok(())
}

struct File<'a> {
    checkpoint: &'a Checkpoint,
    /// Of its architecture, with which its keys begin.
    name: &'a str,
}

impl File<'_> {
    /// The layers that have a tensor whose name starts in one of these ways.
    fn layers_with(&self, starts: &[&str]) -> HashSet<usize> {
        let layer_of = |name: &str| {
            let (layer, rest) = name.strip_prefix("blk.")?.split_once('.')?;
            layer.parse().ok().filter(|_| starts.iter().any(|start| rest.starts_with(start)))
        };
        self.checkpoint.tensors.iter().filter_map(|tensor| layer_of(&tensor.name)).collect()
    }

    fn whole(&self, key: &str) -> Option<u64> {
        self.checkpoint.metadata.whole(&format!("{}.{key}", self.name))
    }

    fn of_layer(&self, key: &str, layer: usize) -> Option<u64> {
        self.checkpoint.metadata.of_layer(&format!("{}.{key}", self.name), layer)
    }

    fn size(&self, key: &str, range: RangeInclusive<u64>) -> Result<u64, Problem> {
        let problem = format!("has recurrent layers, and no `{key}` from {} to {}", range.start(), range.end());
        self.whole(key).filter(|size| range.contains(size)).ok_or(problem)
    }

    fn recurrent(&self, hidden: u64) -> Result<Recurrent, Problem> {
        if self.whole("shortconv.l_cache").is_some() {
            return Ok(parts::convolution(hidden, self.size("shortconv.l_cache", KERNEL)?, false));
        }
        let (inner, heads) = (self.size("ssm.inner_size", WIDTH)?, self.size("ssm.time_step_rank", HEADS)?);
        let is_delta_rule = self.name.starts_with("qwen");
        Ok(Recurrent {
            kind: if is_delta_rule {
                RecurrentKind::DeltaRule { is_fused: self.name == "qwen3next" }
            } else {
                RecurrentKind::StateSpace { chunk: STATE_SPACE_CHUNK }
            },
            heads,
            head_dim: inner.div_ceil(heads),
            groups: self.size("ssm.group_count", HEADS).unwrap_or(0),
            state: self.size("ssm.state_size", HEAD_DIM)?,
            kernel: self.size("ssm.conv_kernel", KERNEL)?,
            bias: false,
            convolution_bias: !is_delta_rule,
        })
    }

    /// The config was made from each list's largest entry, and so has checked their ranges.
    fn resize(&self, block: &mut Block, layer: usize) {
        let listed = |key, largest: u64| self.of_layer(key, layer).map_or(largest, |own| own.min(largest));
        if let Some(attention) = block.attention_mut() {
            attention.heads = listed("attention.head_count", attention.heads).max(1);
            attention.kv_heads = listed("attention.head_count_kv", attention.kv_heads).min(attention.heads);
            if self.of_layer("attention.sliding_window_pattern", layer) == Some(0) {
                attention.window = None;
            }
        }
        if self.of_layer("feed_forward_length", layer) == Some(0) {
            block.mlp = None;
        }
        if let Some(mlp) = block.mlp.as_mut().filter(|mlp| mlp.experts.is_none()) {
            mlp.width = listed("feed_forward_length", mlp.width);
        }
    }
}
