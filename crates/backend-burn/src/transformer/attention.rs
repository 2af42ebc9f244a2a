//! Self-attention, with grouped keys and rotary positions where the blueprint has them.

use batchfit_model::{Blueprint, Positions};
use burn::module::Module;
use burn::nn::{Dropout, DropoutConfig, Linear};
use burn::tensor::{DType, Device, Tensor, TensorData, activation};

use super::layers::linear;
use crate::tokens::Tokens;

/// Added to a score that must not count. It is finite, and twice it still is in `f16`.
const HIDDEN_SCORE: f64 = -1e4;

/// What all layers share during one forward pass.
pub(super) struct Pass {
    /// Added to the scores; broadcasts to `(batch, heads, length, length)`.
    mask: Option<Tensor<4>>,
    /// Cosines and sines, each `(1, 1, length, head_dim)`.
    rotation: Option<(Tensor<4>, Tensor<4>)>,
}

impl Pass {
    pub(super) fn new(blueprint: &Blueprint, tokens: &Tokens, dtype: DType) -> Self {
        let ([batch, length], device) = (tokens.ids.dims(), tokens.ids.device());
        let causal = blueprint
            .causal
            .then(|| Tensor::<2>::full([length, length], HIDDEN_SCORE, (&device, dtype)).triu(1).unsqueeze::<4>());
        let padding =
            tokens.mask.clone().map(|mask| mask.reshape([batch, 1, 1, length]) * -HIDDEN_SCORE + HIDDEN_SCORE);
        let rotation = match blueprint.positions {
            Positions::Rotary { theta } => {
                let angles = Tensor::<4>::from_data(angles(theta, length, blueprint.head_dim), (&device, DType::F32));
                Some((angles.clone().cos().cast(dtype), angles.sin().cast(dtype)))
            }
            _ => None,
        };
        Self { mask: causal.into_iter().chain(padding).reduce(|causal, padding| causal + padding), rotation }
    }

    fn rotate(&self, heads: Tensor<4>) -> Tensor<4> {
        let Some((cos, sin)) = self.rotation.clone() else { return heads };
        let half = heads.dims()[3] / 2;
        let turned = Tensor::cat(vec![-heads.clone().narrow(3, half, half), heads.clone().narrow(3, 0, half)], 3);
        heads * cos + turned * sin
    }
}

fn angles(theta: f64, length: usize, head_dim: usize) -> TensorData {
    let frequency = move |column: usize| theta.powf(-2.0 * (column % (head_dim / 2)) as f64 / head_dim as f64);
    let row = |position: usize| (0..head_dim).map(move |column| (position as f64 * frequency(column)) as f32);
    TensorData::new((0..length).flat_map(row).collect(), [1, 1, length, head_dim])
}

#[derive(Debug, Module)]
pub(super) struct Attention {
    query: Linear,
    key: Linear,
    value: Linear,
    output: Linear,
    dropout: Dropout,
    heads: usize,
    kv_heads: usize,
    head_dim: usize,
}

impl Attention {
    pub(super) fn new(blueprint: &Blueprint, device: &Device) -> Self {
        let Blueprint { hidden, heads, kv_heads, head_dim, qkv_bias, .. } = *blueprint;
        Self {
            query: linear(hidden, heads * head_dim, qkv_bias, device),
            key: linear(hidden, kv_heads * head_dim, qkv_bias, device),
            value: linear(hidden, kv_heads * head_dim, qkv_bias, device),
            output: linear(heads * head_dim, hidden, blueprint.attention_output_bias, device),
            dropout: DropoutConfig::new(blueprint.attention_dropout).init(),
            heads,
            kv_heads,
            head_dim,
        }
    }

    pub(super) fn forward(&self, states: Tensor<3>, pass: &Pass) -> Tensor<3> {
        let Self { heads, kv_heads, head_dim, .. } = *self;
        let [batch, length, _] = states.dims();
        let project = |projection: &Linear, heads: usize| {
            projection.forward(states.clone()).reshape([batch, length, heads, head_dim]).swap_dims(1, 2)
        };
        // The query heads that share a key are stacked as rows, so that keys and values need not be repeated.
        let stack = |rows: Tensor<4>, width: usize| rows.reshape([batch, kv_heads, heads / kv_heads * length, width]);
        let unstack = |groups: Tensor<4>, width: usize| groups.reshape([batch, heads, length, width]);

        let queries = pass.rotate(project(&self.query, heads)) / (head_dim as f64).sqrt();
        let keys = pass.rotate(project(&self.key, kv_heads));
        let mut scores = unstack(stack(queries, head_dim).matmul(keys.transpose()), length);
        if let Some(mask) = &pass.mask {
            scores = scores + mask.clone();
        }
        let weights = self.dropout.forward(activation::softmax(scores, 3));
        let mixed = unstack(stack(weights, length).matmul(project(&self.value, kv_heads)), head_dim);
        self.output.forward(mixed.swap_dims(1, 2).reshape([batch, length, heads * head_dim]))
    }
}
