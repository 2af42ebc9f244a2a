//! The small layers. They call only tch's `f_` functions, so that running out of memory is no panic.

use std::fmt::Debug;

use batchfit_model::{Activation, Blueprint, Norm};
use tch::nn::Path;
use tch::{Result, TchError, Tensor};

/// The spread with which transformers starts a model.
const DEVIATION: f64 = 0.02;

pub(super) fn unsupported<T>(part: impl Debug) -> Result<T> {
    Err(TchError::Torch(format!("the tch backend cannot build {part:?}; use another backend")))
}

/// An embedding table, or the weight of a projection from `columns` to `rows`.
///
/// libtorch draws random numbers on one thread, which takes seconds for a model, so one block is drawn and copied.
pub(super) fn matrix(rows: usize, columns: usize, path: &Path<'_>) -> Result<Tensor> {
    /// A prime, so that the rows do not line up with the copies.
    const BLOCK: i64 = 16_381;

    let weight = path.f_zeros("weight", &[rows as i64, columns as i64])?;
    let _no_graph = tch::no_grad_guard();
    let (flat, elements) = (weight.f_view([-1])?, weight.numel() as i64);
    let length = BLOCK.min(elements).max(1);
    let block = Tensor::f_randn([length], (weight.f_kind()?, weight.device()))?.f_mul_scalar(DEVIATION)?;
    let (copies, rest) = (elements / length, elements % length);
    flat.f_narrow(0, 0, copies * length)?.f_view([copies, length])?.f_copy_(&block)?;
    flat.f_narrow(0, copies * length, rest)?.f_copy_(&block.f_narrow(0, 0, rest)?)?;
    Ok(weight)
}

pub(super) fn bias(width: usize, path: &Path<'_>) -> Result<Tensor> {
    path.f_zeros("bias", &[width as i64])
}

pub(super) struct Linear {
    pub(super) weight: Tensor,
    pub(super) bias: Option<Tensor>,
}

impl Linear {
    pub(super) fn new(from: usize, to: usize, has_bias: bool, path: &Path<'_>) -> Result<Self> {
        Ok(Self { weight: matrix(to, from, path)?, bias: has_bias.then(|| bias(to, path)).transpose()? })
    }

    pub(super) fn forward(&self, states: &Tensor) -> Result<Tensor> {
        states.f_linear(&self.weight, self.bias.as_ref())
    }
}

/// Takes the states by value, so that inference frees them at once.
pub(super) fn activate(states: Tensor, activation: Activation) -> Result<Tensor> {
    match activation {
        Activation::Gelu => states.f_gelu("none"),
        Activation::GeluTanh => states.f_gelu("tanh"),
        Activation::Relu => states.f_relu(),
        Activation::Silu => states.f_silu(),
        other => unsupported(other),
    }
}

/// Layer norm if it has a bias, and root-mean-square norm if not.
pub(super) struct Normalisation {
    weight: Tensor,
    bias: Option<Tensor>,
    epsilon: f64,
}

impl Normalisation {
    pub(super) fn new(blueprint: &Blueprint, path: &Path<'_>) -> Result<Self> {
        let bias = match blueprint.norm {
            Norm::Layer => Some(bias(blueprint.hidden, path)?),
            Norm::Rms => None,
            other => return unsupported(other),
        };
        Ok(Self { weight: path.f_ones("weight", &[blueprint.hidden as i64])?, bias, epsilon: blueprint.norm_eps })
    }

    pub(super) fn forward(&self, states: &Tensor) -> Result<Tensor> {
        let width = [self.weight.size1()?];
        match &self.bias {
            Some(bias) => states.f_layer_norm(width, Some(&self.weight), Some(bias), self.epsilon, true),
            None => states.f_rms_norm(width, Some(&self.weight), self.epsilon),
        }
    }
}

pub(super) struct Mlp {
    gate: Option<Linear>,
    up: Linear,
    down: Linear,
    activation: Activation,
}

impl Mlp {
    pub(super) fn new(blueprint: &Blueprint, path: &Path<'_>) -> Result<Self> {
        let Blueprint { hidden, intermediate, mlp_bias, gated_mlp, activation, .. } = *blueprint;
        let widening = |name: &str| Linear::new(hidden, intermediate, mlp_bias, &path.sub(name));
        Ok(Self {
            gate: gated_mlp.then(|| widening("gate")).transpose()?,
            up: widening("up")?,
            down: Linear::new(intermediate, hidden, mlp_bias, &path.sub("down"))?,
            activation,
        })
    }

    pub(super) fn forward(&self, states: &Tensor) -> Result<Tensor> {
        let inner = match &self.gate {
            Some(gate) => activate(gate.forward(states)?, self.activation)?.f_mul(&self.up.forward(states)?)?,
            None => activate(self.up.forward(states)?, self.activation)?,
        };
        self.down.forward(&inner)
    }
}
