//! Attention: its projections, its cache, and its eager and fused forms.

use batchfit_model::architecture::{Attention, Keys, Linear, Norm, Projection, QkNorm, Rotation};

use super::Net;
use super::block::{Context, Encoded};
use super::layers::Place;
use crate::cards::Kernels;
use crate::size::Size;
use crate::torch::{FLOAT, HALF, Holding, Keeps, Kernel, Math, Tensor};

/// PyTorch's fused kernels take grouped queries only up to this head width; beyond it the keys are repeated.
const WIDEST_GROUPED_HEAD: u64 = 256;

struct Heads {
    query: Tensor,
    key: Tensor,
    value: Tensor,
    /// Of the output.
    gate: Option<Tensor>,
    /// What the layer still has a name for, although attention no longer reads it.
    _bound: Vec<Tensor>,
}

/// What one attention layer looks at.
struct View<'a> {
    attention: &'a Attention,
    queries: u64,
    keys: u64,
    /// Whether it needs a mask even in the fused form.
    masked: bool,
    padded: bool,
    causal: bool,
    bias: Option<Tensor>,
}

impl Net {
    /// Returns the output, and in the eager form the probabilities, which the block goes on holding.
    pub(super) fn attention(
        &self,
        x: &Tensor,
        attention: &Attention,
        norm: Norm,
        context: &Context,
        encoded: Option<&Encoded>,
    ) -> (Tensor, Option<Tensor>) {
        let queries = context.tokens;
        let causal = context.causal && encoded.is_none();
        let past = if causal { cached_tokens(attention, self.pass.past) } else { 0 };
        let keys = encoded.map_or(past + queries, |_| context.source_tokens);
        let padded = encoded.map_or(context.padded, |encoded| encoded.padded);
        let is_irregular = attention.always_masked || (past > 0 && queries > 1);
        let masked = padded || (causal && is_irregular) || attention.window.is_some_and(|window| keys >= window);
        let bias = if encoded.is_some() { &context.cross_bias } else { &context.bias };
        let view = View { attention, queries, keys, masked, padded, causal, bias: bias.clone() };

        let heads = self.project(x, encoded.map_or(x, |encoded| &encoded.states), &view, norm, context);
        let (mixed, probabilities) = match self.pass.eager || attention.sinks {
            true => self.eager(&heads, &view),
            false if self.has_fused_kernel(&heads, &view) => (self.fused(&heads, &view), None),
            false => (self.math(&heads, &view), None),
        };
        let mixed = heads.gate.iter().fold(mixed, |mixed, gate| mixed.times(gate.clone().map(Keeps::Output)));
        let from = attention.heads * value_dim(attention);
        (self.linear(&mixed, attention.output, from, context.hidden, Place::Block), probabilities)
    }

    fn project(&self, x: &Tensor, source: &Tensor, view: &View<'_>, norm: Norm, context: &Context) -> Heads {
        let (attention, hidden) = (view.attention, context.hidden);
        let (query_width, key_width) = (attention.heads * attention.head_dim, attention.kv_heads * attention.head_dim);
        let (mut bound, mut gate, tokens) = (Vec::new(), None, Size::per_sample(view.queries));
        let [mut query, mut key, mut value] = match attention.projection {
            Projection::Separate { query, key, value } => {
                let both = self.linear(x, query, hidden, query_width << u8::from(attention.gated), Place::QueryOrValue);
                let query = if attention.gated { both.slice(tokens * query_width) } else { both };
                gate = attention.gated.then(|| query.clone().copy());
                let earlier = || self.tape.parameter(Size::per_sample(view.keys) * key_width, query.width, false);
                let key = match attention.keys {
                    Keys::Reused => earlier(),
                    _ => self.linear(source, key, hidden, key_width, Place::Block),
                };
                let value = match attention.keys {
                    Keys::Own => self.linear(source, value, hidden, key_width, Place::QueryOrValue),
                    Keys::AlsoValues => key.clone().copy(),
                    Keys::Reused => earlier(),
                };
                [query, key, value]
            }
            Projection::Fused(layer) => {
                let all = self.linear(x, layer, hidden, query_width + 2 * key_width, Place::QueryOrValue);
                bound.push(all.clone());
                all.split([query_width, key_width, key_width].map(|width| tokens * width))
            }
            Projection::Latent { .. } => return self.project_latent(x, view, norm, context),
        };
        let has_keys = attention.keys != Keys::Reused;
        if let Some(kind) = attention.qk_norm {
            let length = |all: u64| if kind == QkNorm::AllHeads { all } else { attention.head_dim };
            query = self.norm(&query, norm, length(query_width));
            key = if has_keys { self.norm(&key, norm, length(key_width)) } else { key };
        }
        if let Some(angles) = context.angles.as_ref().filter(|_| attention.rotary > 0) {
            let rotated = rotate_head(&query, attention, angles);
            let rotated_key = if has_keys { rotate_head(&key, attention, angles) } else { key.clone() };
            (query, key) = match attention.rotation {
                Rotation::InOwnType => (rotated, rotated_key),
                _ => (rotated.cast(query.width), rotated_key.cast(key.width)),
            };
        }
        if context.causal && has_keys {
            (key, value) = (self.cached(key, view.keys, key_width), self.cached(value, view.keys, key_width));
        }
        Heads { query, key, value, gate, _bound: bound }
    }

    fn project_latent(&self, x: &Tensor, view: &View<'_>, norm: Norm, context: &Context) -> Heads {
        let Attention { heads, head_dim, rotary, projection, .. } = *view.attention;
        let Projection::Latent { query_rank, kv_rank, value_dim, bias } = projection else {
            unreachable!("only latent attention is sent here")
        };
        let linear =
            |x: &Tensor, name, bias, from, to| self.linear(x, Linear { name, bias }, from, to, Place::QueryOrValue);
        let (hidden, tokens, plain) = (context.hidden, Size::per_sample(view.queries), head_dim - rotary);
        let query = match query_rank {
            None => linear(x, "self_attn.q_proj", false, hidden, heads * head_dim),
            Some(rank) => {
                let narrow = self.norm(&linear(x, "self_attn.q_a_proj", bias, hidden, rank), norm, rank);
                linear(&narrow, "self_attn.q_b_proj", false, rank, heads * head_dim)
            }
        };
        let [query_plain, mut query_rotary] = query.split([tokens * heads * plain, tokens * heads * rotary]);
        let compressed = linear(x, "self_attn.kv_a_proj_with_mqa", bias, hidden, kv_rank + rotary);
        let [latent, mut key_rotary] = compressed.split([tokens * kv_rank, tokens * rotary]);
        if let Some(angles) = &context.angles {
            (query_rotary, key_rotary) = (rotate(&query_rotary, angles), rotate(&key_rotary, angles));
        }
        let latent = self.cached(self.norm(&latent, norm, kv_rank), view.keys, kv_rank);
        let key_rotary = self.cached(key_rotary, view.keys, rotary);

        let query = query_plain.clone().cat(query_rotary.clone());
        let keys = Size::per_sample(view.keys) * heads;
        let expanded = linear(&latent, "self_attn.kv_b_proj", false, kv_rank, heads * (plain + value_dim));
        let [key_plain, value] = expanded.split([keys * plain, keys * value_dim]);
        let key = key_plain.resize(keys * head_dim, Keeps::Nothing).also_training(&key_rotary);
        Heads { query, key, value, gate: None, _bound: vec![query_plain, query_rotary] }
    }

    /// Appends to the cache, which copies it whole, and returns all `tokens` that attention reads.
    fn cached(&self, new: Tensor, tokens: u64, width: u64) -> Tensor {
        let Some(cache) = self.pass.cache else { return new };
        let elements = Size::per_sample(tokens) * width;
        let stored = elements.scaled(cache.width.unwrap_or(new.width as f64));
        let entry = self.tape.held_as(Holding::KvCache, stored, 1);
        self.tape.run(Kernel::moving(stored * 2));
        // After an earlier pass the whole cache is counted throughout, and the copy only for this moment.
        if self.pass.past == 0 {
            self.hand_to_caller(entry);
        }
        match cache.width {
            Some(_) => self.tape.tensor(elements, new.width),
            None => self.tape.parameter(elements, new.width, false),
        }
    }

    /// Flash attention takes 16 bits and no mask. The memory-efficient kernel takes heads that are a multiple of 16 bytes
    /// wide, and grouped queries only on NVIDIA's cards, and bf16 only from Ampere on.
    fn has_fused_kernel(&self, heads: &Heads, view: &View<'_>) -> bool {
        let (attention, width) = (view.attention, if self.pass.autocast { HALF } else { heads.query.width });
        let is_plain = !view.masked && view.bias.is_none() && attention.head_dim <= WIDEST_GROUPED_HEAD;
        let suits_flash = is_plain && width == HALF && attention.head_dim == value_dim(attention);
        let is_aligned =
            [attention.head_dim, value_dim(attention)].iter().all(|length| (length * width).is_multiple_of(16));
        match self.pass.kernels {
            Kernels::Cpu => true,
            Kernels::Nvidia => suits_flash || is_aligned,
            Kernels::BeforeAmpere => is_aligned && !self.pass.in_bf16,
            Kernels::Rocm => suits_flash || (is_aligned && !(is_plain && attention.heads != attention.kv_heads)),
            Kernels::Metal => false,
        }
    }

    /// What SDPA falls back to: eager attention, with every operand raised to fp32.
    fn math(&self, heads: &Heads, view: &View<'_>) -> Tensor {
        let attention = view.attention;
        let [key, value] = [&heads.key, &heads.value].map(|x| repeat_heads(&x.clone().cast(FLOAT), attention));
        let rows = Size::per_sample(view.queries) * attention.heads;
        let mut scores =
            heads.query.clone().cast(FLOAT).scale().matmul(key.scale(), rows * view.keys, attention.head_dim);
        if let Some(bias) = &view.bias {
            scores = scores.plus(bias.clone());
        }
        let probabilities = self.dropout(scores.softmax(FLOAT), attention.dropout);
        probabilities.matmul(value, rows * value_dim(attention), view.keys).cast(heads.query.width).copy()
    }

    fn fused(&self, heads: &Heads, view: &View<'_>) -> Tensor {
        let attention = view.attention;
        let grouped = !view.masked && attention.head_dim <= WIDEST_GROUPED_HEAD;
        let repeat = |x: &Tensor| {
            if grouped || (view.queries == 1 && !view.padded) { x.clone() } else { repeat_heads(x, attention) }
        };
        let (key, value) = (repeat(&heads.key), repeat(&heads.value));
        let [query, key_operand, value_operand] = [&heads.query, &key, &value].map(|x| self.operand(x.clone()));
        // A mask of truth values becomes one of numbers, for each sample and in each layer.
        let mask = || self.tape.tensor(Size::per_sample(view.queries) * view.keys, query.width);
        let bias = match &view.bias {
            // The padding differs by sample, and the bias by head, so their sum is as large as the scores.
            Some(bias) if view.padded => {
                let scores = Size::per_sample(view.queries) * view.keys * attention.heads;
                Some(self.tape.tensor(scores, query.width).plus(bias.clone()))
            }
            Some(bias) if view.causal => Some(bias.clone().copy()),
            Some(bias) => {
                Some(if bias.needs_gradient() || !self.pass.training { bias.clone().copy() } else { bias.clone() })
            }
            None => view.masked.then(mask),
        };
        // Flash attention answers in the queries' layout, which when it is head by head is not the one that the next layer needs.
        let flash = bias.is_none() && query.width < FLOAT && attention.head_dim == value_dim(attention);
        let rows = Size::per_sample(view.queries) * attention.heads;
        let math = if flash && self.pass.kernels != Kernels::BeforeAmpere {
            Math::FlashAttention
        } else {
            Math::EfficientAttention
        };
        // Told that attention is causal, and given no mask, the kernels pass over the scores above the diagonal.
        let scored = if view.causal && bias.is_none() && view.queries > 1 { 0.5 } else { 1.0 };
        let flops = (rows * view.keys * (attention.head_dim + value_dim(attention)) * 2).scaled(scored);
        let output = query.fused_attention(
            [key_operand, value_operand],
            bias,
            (rows * value_dim(attention), rows),
            (math, flops),
        );
        if flash && (attention.rotary_is_joined || attention.queries_by_head) { output.copy() } else { output }
    }

    fn eager(&self, heads: &Heads, view: &View<'_>) -> (Tensor, Option<Tensor>) {
        let attention = view.attention;
        let (key, value) = (repeat_heads(&heads.key, attention), repeat_heads(&heads.value, attention));
        // A product needs its operands head by head, and copies those that are not.
        let in_order = attention.heads != attention.kv_heads || (self.pass.cache.is_some() && view.causal);
        let operand = |x: &Tensor, in_order: bool| {
            if in_order { self.operand(x.clone()) } else { self.operand(x.clone()).copy() }
        };
        let rows = Size::per_sample(view.queries) * attention.heads;
        let mut scores =
            operand(&heads.query, false).matmul(operand(&key, in_order), rows * view.keys, attention.head_dim).scale();
        if attention.softcap {
            scores = scores.scale().map(Keeps::Output).scale();
        }
        if let Some(bias) = &view.bias {
            scores = scores.plus(bias.clone());
        }
        if view.causal || view.padded {
            // The mask itself is the stack's.
            scores = scores.plus(self.tape.tensor(Size::fixed(1), self.pass.width));
        }
        let mut bound = Vec::new();
        if attention.sinks {
            bound.push(scores.clone());
            let joined = scores.cat(self.weight(1, attention.heads).embed(rows));
            scores = joined.clone().plus(joined.largest(rows));
        }
        let softmax_width = if attention.softmax_in_fp32 || self.pass.autocast { FLOAT } else { scores.width };
        // CUDA's kernel reads fp16 and writes fp32 by itself, while bf16 is first copied.
        let input_width = if self.pass.in_fp16 { scores.width } else { softmax_width };
        let mut probabilities = scores.clone().cast(input_width).softmax(softmax_width).cast(heads.query.width);
        if attention.sinks {
            bound.push(scores.clone());
            probabilities = probabilities.slice(rows * view.keys);
        }
        drop(scores);
        probabilities = self.dropout(probabilities, attention.dropout);
        let mixed = self.operand(probabilities.clone()).matmul(
            operand(&value, in_order),
            rows * value_dim(attention),
            view.keys,
        );
        (mixed.copy(), Some(probabilities))
    }
}

fn value_dim(attention: &Attention) -> u64 {
    match attention.projection {
        Projection::Latent { value_dim, .. } => value_dim,
        _ => attention.head_dim,
    }
}

/// How many of `past` tokens a layer's cache still has.
pub(crate) fn cached_tokens(attention: &Attention, past: u64) -> u64 {
    attention.window.map_or(past, |window| past.min(window.saturating_sub(1)))
}

fn repeat_heads(x: &Tensor, attention: &Attention) -> Tensor {
    match attention.heads / attention.kv_heads {
        1 => x.clone(),
        // One head is repeated by a view.
        groups if attention.kv_heads == 1 => x.slice(x.elements * groups),
        groups => x.clone().resize(x.elements * groups, Keeps::Nothing),
    }
}

fn rotate_head(x: &Tensor, attention: &Attention, angles: &Tensor) -> Tensor {
    if attention.rotation == Rotation::OnFp32Copies {
        let straight = x.clone().cast(FLOAT).times(angles.clone());
        let turned = turned(&x.clone().cast(FLOAT));
        return straight.plus(turned.times(angles.clone()));
    }
    if !attention.rotary_is_joined {
        return rotate(x, angles);
    }
    let rotary = x.elements / attention.head_dim * attention.rotary;
    rotate(&x.slice(rotary), angles).cat(x.slice(x.elements - rotary))
}

/// `x cos + cat(-x₂, x₁) sin`
fn rotate(x: &Tensor, angles: &Tensor) -> Tensor {
    let straight = x.clone().times(angles.clone());
    straight.plus(turned(x).times(angles.clone()))
}

fn turned(x: &Tensor) -> Tensor {
    let half = || x.slice(x.elements / 2);
    half().scale().cat(half())
}
