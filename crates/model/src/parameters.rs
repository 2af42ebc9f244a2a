//! Counts parameters as transformers does: tied weights once, frozen ones too, and no buffers.

use std::num::Saturating;

use crate::architecture::{
    Architecture, Attention, Block, Body, Gate, Keys, Layout, Mixer, Mlp, Norm, NormKind, Output, PerLayerInputs,
    Positions, Projection, QkNorm, Recurrent, ResNet, Source, Stack,
};

pub(crate) type Count = Saturating<u64>;

/// How many times narrower a ResNet's bottleneck is than its stage.
pub(crate) const BOTTLENECK_REDUCTION: u64 = 4;

impl Architecture {
    /// The number of parameters, idle ones included. Saturates.
    pub fn parameters(&self) -> u64 {
        let model = match &self.body {
            Body::Single(only) => stack(only) + head_over(only, self.output),
            Body::EncoderDecoder { encoder, decoder } => {
                stack(encoder) - token_table(encoder) + stack(decoder) + head_over(decoder, self.output)
            }
            Body::ResNet(net) => {
                resnet(net) + head(self.output, net.stages.last().map_or(net.stem, |(width, _)| *width), 0, None)
            }
        };
        (model + Saturating(self.idle_parameters)).0
    }
}

pub(crate) fn times(a: u64, b: u64) -> Count {
    Saturating(a) * Saturating(b)
}

fn when(present: bool, count: Count) -> Count {
    if present { count } else { Saturating(0) }
}

pub(crate) fn linear(from: u64, to: u64, bias: bool) -> Count {
    times(from, to) + times(bias.into(), to)
}

pub(crate) fn norm(norm: impl Into<Option<Norm>>, width: u64) -> Count {
    times(norm.into().map_or(0, |norm| if norm.kind == NormKind::Layer { 2 } else { 1 }), width)
}

fn token_table(stack: &Stack) -> Count {
    match stack.source {
        Source::Tokens { vocabulary, width, .. } => times(vocabulary, width),
        Source::Audio { .. } | Source::Patches { .. } => Saturating(0),
    }
}

fn stack(stack: &Stack) -> Count {
    let hidden = stack.hidden;
    let source = match stack.source {
        Source::Tokens { width, token_types, .. } => {
            let in_and_out = when(width != hidden, times(width, hidden) * Saturating(2));
            token_table(stack) + in_and_out + times(token_types, hidden)
        }
        Source::Audio { mel_bins, .. } => {
            linear(times(3, mel_bins).0, hidden, true) + linear(times(3, hidden).0, hidden, true)
        }
        Source::Patches { channels, patch, .. } => {
            let class_token = Saturating(hidden);
            linear((times(patch, patch) * Saturating(channels)).0, hidden, true) + class_token
        }
    };
    let positions = match stack.positions {
        Positions::Learned { rows } => times(rows, hidden),
        Positions::RelativeBias { buckets } => times(buckets, stack.attentions().next().map_or(0, |it| it.heads)),
        Positions::Sinusoidal | Positions::Rotary { .. } | Positions::Alibi | Positions::None => Saturating(0),
    };
    let blocks = stack.blocks.iter().fold(Saturating(0), |sum, each| sum + block(each, hidden));
    let per_layer = stack.per_layer_inputs.map(|PerLayerInputs { vocabulary, width }| {
        // Its part of the table and of the projection beside it, the two layers that gate it in, and their norm.
        let each = times(vocabulary + 3 * hidden, width) + Saturating(hidden);
        each * Saturating(stack.blocks.len() as u64) + Saturating(width)
    });
    let norms = norm(stack.embedding_norm, hidden) + norm(stack.final_norm, hidden);
    source + positions + norms + blocks + per_layer.unwrap_or_default()
}

pub(crate) fn block(block: &Block, hidden: u64) -> Count {
    let parts = u64::from(block.mixer.is_some()) + u64::from(block.mlp.is_some());
    let norms = match block.layout {
        Layout::Parallel { shared_norm: true } | Layout::PreNormOfMlp => 1,
        Layout::PreNorm | Layout::PostNorm | Layout::NormedUpdate | Layout::Parallel { shared_norm: false } => parts,
        Layout::Sandwich => 2 * parts,
    };
    let mixer = block.mixer.map(|mixer| match mixer {
        Mixer::Attention(own) => attention(&own, block.norm, hidden),
        Mixer::Recurrent(layer) => recurrent(&layer, hidden),
    });
    let cross = block.cross_attention.map(|cross| attention(&cross, block.norm, hidden) + norm(block.norm, hidden));
    let parts = [mixer, cross, block.mlp.map(|own| mlp(&own, hidden))];
    parts.into_iter().flatten().fold(norm(block.norm, hidden) * Saturating(norms), |sum, part| sum + part)
}

fn recurrent(layer: &Recurrent, hidden: u64) -> Count {
    linear(hidden, layer.projected(), layer.bias)
        + Saturating(layer.small_parameters())
        + linear(layer.inner(), hidden, layer.bias)
}

fn attention(attention: &Attention, kind: Norm, hidden: u64) -> Count {
    let Attention { heads, kv_heads, head_dim, rotary, .. } = *attention;
    let (queries, keys) = (times(heads, head_dim).0, times(kv_heads, head_dim).0);
    let has_keys = attention.keys != Keys::Reused;
    let separate = |query, key, value| {
        linear(hidden, queries << u8::from(attention.gated), query)
            + when(has_keys, linear(hidden, keys, key))
            + when(attention.keys == Keys::Own, linear(hidden, keys, value))
    };
    let (query_norm, key_norm) = match attention.qk_norm {
        None => (0, 0),
        Some(QkNorm::EachHead) => (head_dim, head_dim),
        Some(QkNorm::AllHeads) => (queries, keys),
    };
    let (projections, value_dim) = match attention.projection {
        Projection::Separate { query, key, value } => (separate(query.bias, key.bias, value.bias), head_dim),
        Projection::Fused(all) => (separate(all.bias, all.bias, all.bias), head_dim),
        Projection::Latent { query_rank, kv_rank, value_dim, bias } => {
            let through = |rank, to| linear(hidden, rank, bias) + norm(kind, rank) + times(rank, to);
            let query = query_rank.map_or(times(hidden, queries), |rank| through(rank, queries));
            let expanded = times(heads, head_dim.saturating_sub(rotary).saturating_add(value_dim)).0;
            (query + through(kv_rank, expanded) + linear(hidden, rotary, bias), value_dim)
        }
    };
    projections
        + linear(times(heads, value_dim).0, hidden, attention.output.bias)
        + norm(kind, query_norm)
        + when(has_keys, norm(kind, key_norm))
        + when(attention.sinks, Saturating(heads))
}

fn mlp(mlp: &Mlp, hidden: u64) -> Count {
    let dense = |hidden, width, gate| {
        let gate = match gate {
            Gate::None => Saturating(0),
            Gate::Separate(gate) => linear(hidden, width, gate.bias),
            Gate::Fused => linear(hidden, width, mlp.up.bias),
        };
        gate + linear(hidden, width, mlp.up.bias) + linear(width, hidden, mlp.down.bias)
    };
    let Some(experts) = mlp.experts else {
        return dense(hidden, mlp.width, mlp.gate);
    };
    let gate = if mlp.gate == Gate::None { Gate::None } else { Gate::Fused };
    linear(hidden, experts.count, experts.router_bias)
        + dense(experts.latent_width.unwrap_or(hidden), mlp.width, gate) * Saturating(experts.count)
        + experts.latent_width.map(|width| times(2 * hidden, width)).unwrap_or_default()
        + when(experts.has_own_norms, Saturating(4 * hidden + experts.count))
        + when(experts.shared_width > 0, dense(hidden, experts.shared_width, mlp.gate))
        + when(experts.shared_gate, Saturating(hidden))
}

fn head_over(stack: &Stack, output: Output) -> Count {
    let (vocabulary, width) = match stack.source {
        Source::Tokens { vocabulary, width, .. } => (vocabulary, width),
        Source::Audio { .. } | Source::Patches { .. } => (0, stack.hidden),
    };
    head(output, width, vocabulary, stack.blocks.first().map(|block| block.norm))
}

fn head(output: Output, width: u64, vocabulary: u64, kind: Option<Norm>) -> Count {
    let dense = linear(width, width, true);
    match output {
        Output::LanguageModel { tied, .. } => when(!tied, times(width, vocabulary)),
        Output::MaskedLm { tied, dense_bias, bias } => {
            linear(width, width, dense_bias)
                + norm(kind, width)
                + linear(if tied { 0 } else { width }, vocabulary, bias)
        }
        Output::DeepClassifier { labels, dense_bias, .. } => {
            linear(width, width, dense_bias) + norm(kind, width) + linear(width, labels, true)
        }
        Output::Classifier { labels, pooler, bias } => when(pooler, dense) + linear(width, labels, bias),
        Output::TokenClassifier { labels, bias } => linear(width, labels, bias),
        Output::Hidden { pooler } => when(pooler, dense),
    }
}

fn resnet(net: &ResNet) -> Count {
    let with_batch_norm = |from, to, kernel| times(from, to) * times(kernel, kernel) + times(2, to);
    let layer = |from, to| {
        if !net.bottleneck {
            return with_batch_norm(from, to, 3) + with_batch_norm(to, to, 3);
        }
        let inner = to / BOTTLENECK_REDUCTION;
        with_batch_norm(from, inner, 1) + with_batch_norm(inner, inner, 3) + with_batch_norm(inner, to, 1)
    };
    let (mut total, mut from) = (with_batch_norm(net.channels, net.stem, 7), net.stem);
    for (stage, &(to, depth)) in net.stages.iter().enumerate() {
        let shortcut = from != to || stage > 0 || net.downsample_in_first_stage;
        total += layer(from, to) + when(shortcut, with_batch_norm(from, to, 1));
        total += layer(to, to) * Saturating(depth.saturating_sub(1));
        from = to;
    }
    total
}
