//! The small layers. Candle's fused kernels have no backward, so they serve inference only.

use batchfit_model::{Activation, Blueprint, Norm};
use candle_core::{Result, Tensor};
use candle_nn::{Init, Linear, VarBuilder, ops};

/// The spread with which transformers starts a model.
const WEIGHT: Init = Init::Randn { mean: 0.0, stdev: 0.02 };

/// An embedding table, or the weight of a projection from `columns` to `rows`.
pub(super) fn matrix(rows: usize, columns: usize, builder: &VarBuilder) -> Result<Tensor> {
    builder.get_with_hints((rows, columns), "weight", WEIGHT)
}

pub(super) fn linear(from: usize, to: usize, bias: bool, builder: VarBuilder) -> Result<Linear> {
    let bias = bias.then(|| builder.get(to, "bias")).transpose()?;
    Ok(Linear::new(matrix(to, from, &builder)?, bias))
}

pub(super) fn dropout(values: Tensor, rate: f64, training: bool) -> Result<Tensor> {
    if training && rate > 0.0 { ops::dropout(&values, rate as f32) } else { Ok(values) }
}

pub(super) fn activation(kind: Activation) -> Result<candle_nn::Activation> {
    Ok(match kind {
        Activation::Gelu => candle_nn::Activation::Gelu,
        Activation::GeluTanh => candle_nn::Activation::GeluPytorchTanh,
        Activation::Relu => candle_nn::Activation::Relu,
        Activation::Silu => candle_nn::Activation::Silu,
        other => candle_core::bail!("the Candle backend has no {other:?} activation"),
    })
}

/// Layer norm if it has a bias, and root-mean-square norm if not.
pub(super) struct Normalisation {
    weight: Tensor,
    bias: Option<Tensor>,
    epsilon: f32,
}

impl Normalisation {
    pub(super) fn new(blueprint: &Blueprint, builder: VarBuilder) -> Result<Self> {
        let bias = match blueprint.norm {
            Norm::Layer => Some(builder.get(blueprint.hidden, "bias")?),
            Norm::Rms => None,
            other => candle_core::bail!("the Candle backend has no {other:?} norm"),
        };
        let weight = builder.get_with_hints(blueprint.hidden, "weight", Init::Const(1.0))?;
        Ok(Self { weight, bias, epsilon: blueprint.norm_eps as f32 })
    }

    pub(super) fn forward(&self, states: &Tensor, training: bool) -> Result<Tensor> {
        match (&self.bias, training) {
            (Some(bias), true) => ops::layer_norm_slow(states, &self.weight, bias, self.epsilon),
            (Some(bias), false) => ops::layer_norm(states, &self.weight, bias, self.epsilon),
            (None, true) => ops::rms_norm_slow(states, &self.weight, self.epsilon),
            (None, false) => ops::rms_norm(states, &self.weight, self.epsilon),
        }
    }
}

pub(super) struct Mlp {
    gate: Option<Linear>,
    up: Linear,
    down: Linear,
    activation: candle_nn::Activation,
}

impl Mlp {
    pub(super) fn new(blueprint: &Blueprint, builder: VarBuilder) -> Result<Self> {
        let Blueprint { hidden, intermediate, mlp_bias, .. } = *blueprint;
        Ok(Self {
            gate: blueprint
                .gated_mlp
                .then(|| linear(hidden, intermediate, mlp_bias, builder.pp("gate")))
                .transpose()?,
            up: linear(hidden, intermediate, mlp_bias, builder.pp("up"))?,
            down: linear(intermediate, hidden, mlp_bias, builder.pp("down"))?,
            activation: activation(blueprint.activation)?,
        })
    }

    pub(super) fn forward(&self, states: &Tensor) -> Result<Tensor> {
        let inner = match &self.gate {
            Some(gate) => {
                let gate = states.apply(gate)?.apply(&self.activation)?;
                (gate * states.apply(&self.up)?)?
            }
            None => states.apply(&self.up)?.apply(&self.activation)?,
        };
        inner.apply(&self.down)
    }
}
