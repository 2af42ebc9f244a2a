//! Plain parts, which a family changes only where it differs.

use crate::architecture::{
    Activation, Architecture, Attention, Block, Body, Experts, Gate, Keys, Layout, Linear, Logits, Mixer, Mlp, Norm,
    NormKind, Output, Positions, Projection, Recurrent, RecurrentKind, Rotation, Source, Stack,
};

pub(crate) const LLAMA_NORM: Norm = Norm { kind: NormKind::Rms, eps: 1e-6 };
pub(super) const TORCH_NORM: Norm = layer_norm(1e-5);

pub(super) const fn layer_norm(eps: f64) -> Norm {
    Norm { kind: NormKind::Layer, eps }
}

pub(super) fn linear(name: &'static str, bias: bool) -> Linear {
    Linear { name, bias }
}

pub(super) fn separate(names: [&'static str; 3], bias: bool) -> Projection {
    let [query, key, value] = names.map(|name| linear(name, bias));
    Projection::Separate { query, key, value }
}

/// Full attention with a key and a value for each query head, no rotation and no dropout.
pub(super) fn attention(heads: u64, head_dim: u64, projection: Projection, output: Linear) -> Attention {
    Attention {
        heads,
        kv_heads: heads,
        head_dim,
        projection,
        output,
        qk_norm: None,
        gated: false,
        keys: Keys::Own,
        rotary: 0,
        rotary_is_joined: false,
        rotation: Rotation::InOwnType,
        queries_by_head: false,
        window: None,
        dropout: 0.0,
        output_dropout: 0.0,
        softmax_in_fp32: false,
        softcap: false,
        sinks: false,
        always_masked: false,
    }
}

pub(crate) fn llama_attention(
    heads: u64,
    kv_heads: u64,
    head_dim: u64,
    qkv_bias: bool,
    output_bias: bool,
) -> Attention {
    let projection = separate(["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"], qkv_bias);
    let plain = attention(heads, head_dim, projection, linear("self_attn.o_proj", output_bias));
    Attention { kv_heads, rotary: head_dim, softmax_in_fp32: true, ..plain }
}

/// LFM2's short convolution.
pub(crate) fn convolution(hidden: u64, kernel: u64, bias: bool) -> Recurrent {
    let kind = RecurrentKind::Convolution;
    Recurrent { kind, heads: hidden, head_dim: 1, groups: 0, state: 0, kernel, bias, convolution_bias: bias }
}

/// An MLP with no gate and no dropout.
pub(super) fn mlp(width: u64, activation: Activation, names: [&'static str; 2], bias: bool) -> Mlp {
    let [up, down] = names.map(|name| linear(name, bias));
    Mlp { width, gate: Gate::None, up, down, activation, inner_dropout: 0.0, output_dropout: 0.0, experts: None }
}

pub(crate) fn gated_mlp(width: u64, activation: Activation, bias: bool) -> Mlp {
    Mlp {
        gate: Gate::Separate(linear("mlp.gate_proj", bias)),
        ..mlp(width, activation, ["mlp.up_proj", "mlp.down_proj"], bias)
    }
}

/// Experts with no shared MLP.
pub(super) fn sparse_mlp(width: u64, activation: Activation, bias: bool, experts: Experts) -> Mlp {
    let names = ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"];
    Mlp { gate: Gate::Fused, experts: Some(experts), ..mlp(width, activation, names, bias) }
}

/// Experts beside a shared MLP, whose gate, up and down layers have these names.
pub(super) fn sparse_and_shared_mlp(
    width: u64,
    activation: Activation,
    names: [&'static str; 3],
    experts: Experts,
) -> Mlp {
    let [gate, up, down] = names;
    Mlp {
        gate: Gate::Separate(linear(gate, false)),
        experts: Some(experts),
        ..mlp(width, activation, [up, down], false)
    }
}

/// A pre-norm block.
pub(crate) fn block(norm: Norm, attention: Attention, mlp: Mlp) -> Block {
    Block {
        layout: Layout::PreNorm,
        norm,
        mixer: Some(Mixer::Attention(attention)),
        cross_attention: None,
        mlp: Some(mlp),
    }
}

pub(crate) fn tokens(vocabulary: u64, width: u64) -> Source {
    Source::Tokens { vocabulary, width, token_types: 0 }
}

/// Like blocks that see the whole sequence, with a final norm unless each ends in its own.
pub(super) fn encoder(source: Source, hidden: u64, positions: Positions, block: Block, layers: u64) -> Stack {
    Stack {
        source,
        hidden,
        positions,
        max_positions: None,
        embedding_norm: None,
        embedding_dropout: 0.0,
        blocks: vec![block; layers as usize],
        final_norm: (block.layout != Layout::PostNorm).then_some(block.norm),
        final_dropout: 0.0,
        causal: false,
        per_layer_inputs: None,
    }
}

pub(crate) fn decoder(source: Source, hidden: u64, positions: Positions, block: Block, layers: u64) -> Stack {
    Stack { causal: true, ..encoder(source, hidden, positions, block, layers) }
}

pub(crate) fn whole(body: Body, output: Output) -> Architecture {
    Architecture { body, output, idle_parameters: 0, is_only_for_inference: false, approximation: None }
}

pub(crate) fn language_model(tied: bool) -> Output {
    Output::LanguageModel { tied, logits: Logits::Plain, bias_buffer: false }
}

pub(super) fn parameters_of(stack: Stack) -> u64 {
    whole(Body::Single(stack), Output::Hidden { pooler: false }).parameters()
}

/// The parameters of a cross-attention in each block, which lies idle without an encoder's output.
pub(super) fn idle_cross_attention(stack: &Stack) -> u64 {
    let mut crossed = stack.clone();
    for block in &mut crossed.blocks {
        block.cross_attention = block.attention().copied();
    }
    parameters_of(crossed) - parameters_of(stack.clone())
}
