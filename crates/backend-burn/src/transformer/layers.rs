//! The small layers.

use batchfit_model::{Activation, Blueprint, Norm};
use burn::module::{Initializer, Module, Param};
use burn::nn::{LayerNorm, LayerNormConfig, Linear, LinearConfig, RmsNorm, RmsNormConfig};
use burn::tensor::{Device, Tensor, activation};

/// Has the spread with which transformers starts a model, 0.02, and is quicker to draw than a normal distribution.
const WEIGHT: Initializer = Initializer::Uniform { min: -0.035, max: 0.035 };

pub(super) fn matrix(rows: usize, columns: usize, device: &Device) -> Param<Tensor<2>> {
    WEIGHT.init([rows, columns], device)
}

pub(super) fn linear(from: usize, to: usize, bias: bool, device: &Device) -> Linear {
    LinearConfig::new(from, to).with_bias(bias).with_initializer(WEIGHT).init(device)
}

pub(super) fn activate(kind: Activation, values: Tensor<3>) -> Tensor<3> {
    match kind {
        Activation::Gelu => activation::gelu(values),
        Activation::GeluTanh => activation::gelu_approximate(values),
        Activation::Relu => activation::relu(values),
        Activation::Silu => activation::silu(values),
        other => panic!("the Burn backend has no {other:?} activation"),
    }
}

#[derive(Debug, Module)]
pub(super) enum Normalisation {
    Layer(LayerNorm),
    Rms(RmsNorm),
}

impl Normalisation {
    pub(super) fn new(blueprint: &Blueprint, device: &Device) -> Self {
        let Blueprint { hidden, norm_eps, .. } = *blueprint;
        match blueprint.norm {
            Norm::Layer => Self::Layer(LayerNormConfig::new(hidden).with_epsilon(norm_eps).init(device)),
            Norm::Rms => Self::Rms(RmsNormConfig::new(hidden).with_epsilon(norm_eps).init(device)),
            other => panic!("the Burn backend has no {other:?} norm"),
        }
    }

    pub(super) fn forward(&self, states: Tensor<3>) -> Tensor<3> {
        match self {
            Self::Layer(norm) => norm.forward(states),
            Self::Rms(norm) => norm.forward(states),
        }
    }
}

#[derive(Debug, Module)]
pub(super) struct Mlp {
    gate: Option<Linear>,
    up: Linear,
    down: Linear,
    #[module(skip)]
    activation: Activation,
}

impl Mlp {
    pub(super) fn new(blueprint: &Blueprint, device: &Device) -> Self {
        let Blueprint { hidden, intermediate, mlp_bias, activation, .. } = *blueprint;
        Self {
            gate: blueprint.gated_mlp.then(|| linear(hidden, intermediate, mlp_bias, device)),
            up: linear(hidden, intermediate, mlp_bias, device),
            down: linear(intermediate, hidden, mlp_bias, device),
            activation,
        }
    }

    pub(super) fn forward(&self, states: Tensor<3>) -> Tensor<3> {
        self.down.forward(match &self.gate {
            Some(gate) => activate(self.activation, gate.forward(states.clone())) * self.up.forward(states),
            None => activate(self.activation, self.up.forward(states)),
        })
    }
}
