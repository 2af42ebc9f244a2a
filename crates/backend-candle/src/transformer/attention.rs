//! Self-attention, with grouped keys and rotary positions where the blueprint has them.

use batchfit_model::{Blueprint, Positions};
use candle_core::{D, DType, Device, Result, Tensor};
use candle_nn::{Linear, VarBuilder, ops, rotary_emb};

use super::layers::{dropout, linear};
use crate::tokens::Tokens;

/// Added to a score that must not count. It is finite, and twice it still is in `f16`.
const HIDDEN_SCORE: f64 = -1e4;

/// What all layers share during one forward pass.
pub(super) struct Pass {
    pub(super) training: bool,
    /// Added to the scores; broadcasts to `(batch, heads, length, length)`.
    mask: Option<Tensor>,
    /// Cosines and sines, each `(length, head_dim / 2)`.
    rotation: Option<(Tensor, Tensor)>,
}

impl Pass {
    pub(super) fn new(blueprint: &Blueprint, tokens: &Tokens, dtype: DType, training: bool) -> Result<Self> {
        let (batch, length) = tokens.ids.dims2()?;
        let device = tokens.ids.device();
        let to_scores = |visible: &Tensor| visible.to_dtype(dtype)?.affine(-HIDDEN_SCORE, HIDDEN_SCORE);
        let causal = blueprint.causal.then(|| to_scores(&Tensor::tril2(length, DType::U8, device)?)).transpose()?;
        let padding = tokens.mask.as_ref().map(|mask| to_scores(&mask.reshape((batch, 1, 1, length))?)).transpose()?;
        let mask = match (causal, padding) {
            (Some(causal), Some(padding)) => Some(causal.broadcast_add(&padding)?),
            (causal, padding) => causal.or(padding),
        };
        let rotation = match blueprint.positions {
            Positions::Rotary { theta } => {
                let angles = angles(theta, length, blueprint.head_dim, device)?;
                Some((angles.cos()?.to_dtype(dtype)?, angles.sin()?.to_dtype(dtype)?))
            }
            _ => None,
        };
        Ok(Self { training, mask, rotation })
    }

    fn rotate(&self, heads: Tensor) -> Result<Tensor> {
        match &self.rotation {
            Some((cos, sin)) if self.training => rotary_emb::rope_slow(&heads, cos, sin),
            Some((cos, sin)) => rotary_emb::rope(&heads, cos, sin),
            None => Ok(heads),
        }
    }
}

fn angles(theta: f64, length: usize, head_dim: usize, device: &Device) -> Result<Tensor> {
    let frequencies = (0..head_dim / 2).map(|pair| theta.powf(-2.0 * pair as f64 / head_dim as f64) as f32);
    let positions = Tensor::from_iter((0..length).map(|position| position as f32), device)?;
    positions.unsqueeze(1)?.broadcast_mul(&Tensor::from_iter(frequencies, device)?)
}

pub(super) struct Attention {
    query: Linear,
    key: Linear,
    value: Linear,
    output: Linear,
    heads: usize,
    kv_heads: usize,
    head_dim: usize,
    dropout: f64,
}

impl Attention {
    pub(super) fn new(blueprint: &Blueprint, builder: VarBuilder) -> Result<Self> {
        let Blueprint { hidden, heads, kv_heads, head_dim, qkv_bias, .. } = *blueprint;
        Ok(Self {
            query: linear(hidden, heads * head_dim, qkv_bias, builder.pp("query"))?,
            key: linear(hidden, kv_heads * head_dim, qkv_bias, builder.pp("key"))?,
            value: linear(hidden, kv_heads * head_dim, qkv_bias, builder.pp("value"))?,
            output: linear(heads * head_dim, hidden, blueprint.attention_output_bias, builder.pp("output"))?,
            heads,
            kv_heads,
            head_dim,
            dropout: blueprint.attention_dropout,
        })
    }

    pub(super) fn forward(&self, states: &Tensor, pass: &Pass) -> Result<Tensor> {
        let (batch, length, _) = states.dims3()?;
        let project = |projection: &Linear| {
            states.apply(projection)?.reshape((batch, length, (), self.head_dim))?.transpose(1, 2)?.contiguous()
        };
        // The query heads that share a key are stacked as rows, so that keys and values need not be repeated.
        let stack = |heads: Tensor| heads.reshape((batch, self.kv_heads, self.heads / self.kv_heads * length, ()));
        let unstack = |groups: Tensor| groups.reshape((batch, self.heads, length, ()));

        // Each result replaces the last, so that inference frees it at once.
        let mut weights = {
            let queries = (pass.rotate(project(&self.query)?)? / (self.head_dim as f64).sqrt())?;
            unstack(stack(queries)?.matmul(&pass.rotate(project(&self.key)?)?.t()?)?)?
        };
        if let Some(mask) = &pass.mask {
            weights = weights.broadcast_add(mask)?;
        }
        weights = if pass.training { ops::softmax(&weights, D::Minus1)? } else { ops::softmax_last_dim(&weights)? };
        weights = dropout(weights, self.dropout, pass.training)?;
        let mixed = unstack(stack(weights)?.matmul(&project(&self.value)?)?)?;
        mixed.transpose(1, 2)?.reshape((batch, length, ()))?.apply(&self.output)
    }
}
