//! Self-attention, with grouped keys and rotary positions where the blueprint has them.

use batchfit_model::{Blueprint, Positions};
use tch::nn::Path;
use tch::{Device, Kind, Result, Tensor};

use super::layers::Linear;

/// What all layers share during one forward pass.
pub(super) struct Pass {
    pub(super) training: bool,
    /// What each token may attend to. Without one, attention can use its fused kernels' own causal mode.
    mask: Option<Tensor>,
    causal: bool,
    /// Cosines and sines, each `(length, head_dim)`.
    rotation: Option<(Tensor, Tensor)>,
}

impl Pass {
    pub(super) fn new(
        blueprint: &Blueprint,
        states: &Tensor,
        padding: Option<&Tensor>,
        training: bool,
    ) -> Result<Self> {
        let ((batch, length, _), kind, device) = (states.size3()?, states.f_kind()?, states.device());
        let mut mask = padding.map(|mask| mask.f_reshape([batch, 1, 1, length])?.f_ne(0)).transpose()?;
        if let Some(visible) = mask.as_mut().filter(|_| blueprint.causal) {
            *visible = visible.f_logical_and(&Tensor::f_ones([length, length], (Kind::Bool, device))?.f_tril(0)?)?;
        }
        let rotation = match blueprint.positions {
            Positions::Rotary { theta } => {
                let angles = angles(theta, length, blueprint.head_dim, device)?;
                Some((angles.f_cos()?.f_to_kind(kind)?, angles.f_sin()?.f_to_kind(kind)?))
            }
            _ => None,
        };
        Ok(Self { training, causal: blueprint.causal && mask.is_none(), mask, rotation })
    }

    fn rotate(&self, heads: Tensor) -> Result<Tensor> {
        let Some((cos, sin)) = &self.rotation else { return Ok(heads) };
        let halves = heads.f_chunk(2, -1)?;
        let turned = Tensor::f_cat(&[&halves[1].f_neg()?, &halves[0]], -1)?;
        heads.f_mul(cos)?.f_add(&turned.f_mul(sin)?)
    }
}

fn angles(theta: f64, length: i64, head_dim: usize, device: Device) -> Result<Tensor> {
    let frequency = |index: usize| theta.powf(-2.0 * (index % (head_dim / 2)) as f64 / head_dim as f64) as f32;
    let frequencies = Tensor::f_from_slice(&(0..head_dim).map(frequency).collect::<Vec<_>>())?.f_to_device(device)?;
    Tensor::f_arange(length, (Kind::Float, device))?.f_outer(&frequencies)
}

pub(super) struct Attention {
    query: Linear,
    key: Linear,
    value: Linear,
    output: Linear,
    /// How many query heads share one key.
    group: i64,
    head_dim: i64,
    dropout: f64,
}

impl Attention {
    pub(super) fn new(blueprint: &Blueprint, path: &Path<'_>) -> Result<Self> {
        let Blueprint { hidden, heads, kv_heads, head_dim, qkv_bias, .. } = *blueprint;
        Ok(Self {
            query: Linear::new(hidden, heads * head_dim, qkv_bias, &path.sub("query"))?,
            key: Linear::new(hidden, kv_heads * head_dim, qkv_bias, &path.sub("key"))?,
            value: Linear::new(hidden, kv_heads * head_dim, qkv_bias, &path.sub("value"))?,
            output: Linear::new(heads * head_dim, hidden, blueprint.attention_output_bias, &path.sub("output"))?,
            group: (heads / kv_heads) as i64,
            head_dim: head_dim as i64,
            dropout: blueprint.attention_dropout,
        })
    }

    pub(super) fn forward(&self, states: &Tensor, pass: &Pass) -> Result<Tensor> {
        let (batch, length, _) = states.size3()?;
        let project = |projection: &Linear| {
            projection.forward(states)?.f_view([batch, length, -1, self.head_dim])?.f_transpose(1, 2)
        };
        // The fused kernels that take a mask do not group keys.
        let repeats = self.group > 1 && pass.mask.is_some();
        let share =
            |heads: Tensor| if repeats { heads.f_repeat_interleave_self_int(self.group, 1, None) } else { Ok(heads) };
        let mixed = Tensor::f_scaled_dot_product_attention(
            &pass.rotate(project(&self.query)?)?,
            &share(pass.rotate(project(&self.key)?)?)?,
            &share(project(&self.value)?)?,
            pass.mask.as_ref(),
            if pass.training { self.dropout } else { 0.0 },
            pass.causal,
            None,
            self.group > 1 && !repeats,
        )?;
        self.output.forward(&mixed.f_transpose(1, 2)?.f_reshape([batch, length, -1])?)
    }
}
