//! A model's variables: made quickly, and lent to it with or without gradient tracking.

use std::collections::HashMap;
use std::sync::{MutexGuard, PoisonError};

use candle_core::{DType, Device, Result, Shape, Tensor, Var, WithDType};
use candle_nn::var_builder::SimpleBackend;
use candle_nn::{Init, VarBuilder, VarMap};
use half::{bf16, f16};

use crate::buffer;

/// The variables of one model, and which of them are frozen.
#[derive(Clone)]
pub(crate) struct Weights {
    pub(crate) map: VarMap,
    pub(crate) dtype: DType,
    pub(crate) device: Device,
    pub(crate) frozen: Vec<String>,
}

impl Weights {
    /// A builder that makes each variable once, and shares its storage with every model built afterwards.
    ///
    /// Candle records a graph whenever an operand is a `Var`, so only what is to be trained is lent as one.
    pub(crate) fn builder(&self, training: bool) -> VarBuilder<'static> {
        VarBuilder::from_backend(Box::new(Lender { weights: self.clone(), training }), self.dtype, self.device.clone())
    }

    /// The variables that must get a gradient, in order of name.
    pub(crate) fn trainable(&self) -> Vec<(String, Var)> {
        let variables = self.lock();
        let mut trainable: Vec<_> = variables
            .iter()
            .filter(|(name, variable)| variable.dtype().is_float() && !is_statistic(name) && !self.is_frozen(name))
            .map(|(name, variable)| (name.clone(), variable.clone()))
            .collect();
        trainable.sort_by(|(left, _), (right, _)| left.cmp(right));
        trainable
    }

    /// The number of parameters, frozen ones included.
    pub(crate) fn parameters(&self) -> u64 {
        self.lock().iter().filter(|(name, _)| !is_statistic(name)).map(|(_, values)| values.elem_count() as u64).sum()
    }

    /// A frozen prefix that no variable has: most likely a typing mistake.
    pub(crate) fn unmatched_prefix(&self) -> Option<&str> {
        let variables = self.lock();
        self.frozen.iter().map(String::as_str).find(|prefix| !variables.keys().any(|name| is_under(name, prefix)))
    }

    fn is_frozen(&self, name: &str) -> bool {
        self.frozen.iter().any(|prefix| is_under(name, prefix))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, HashMap<String, Var>> {
        self.map.data().lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Whole parts only, so that `layer.1` does not take in `layer.10`.
fn is_under(name: &str, prefix: &str) -> bool {
    name.strip_prefix(prefix.trim_end_matches('.')).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// Batch norm keeps its running statistics in variables, and updates them itself.
fn is_statistic(name: &str) -> bool {
    matches!(name.rsplit('.').next(), Some("running_mean" | "running_var"))
}

struct Lender {
    weights: Weights,
    training: bool,
}

impl Lender {
    fn lend(&self, name: &str, variable: &Var) -> Tensor {
        let tracked = self.training && !self.weights.is_frozen(name);
        if tracked { variable.as_tensor().clone() } else { variable.as_detached_tensor() }
    }
}

impl SimpleBackend for Lender {
    fn get(&self, shape: Shape, name: &str, init: Init, dtype: DType, device: &Device) -> Result<Tensor> {
        let mut variables = self.weights.lock();
        if !variables.contains_key(name) {
            let seed = variables.len() as u64;
            variables.insert(name.to_owned(), initialised(&shape, init, dtype, device, seed)?);
        }
        let variable = &variables[name];
        if variable.shape() != &shape {
            candle_core::bail!("the variable `{name}` has the shape {:?}, not {shape:?}", variable.shape());
        }
        Ok(self.lend(name, variable))
    }

    fn get_unchecked(&self, name: &str, _: DType, _: &Device) -> Result<Tensor> {
        match self.weights.lock().get(name) {
            Some(variable) => Ok(self.lend(name, variable)),
            None => candle_core::bail!("the variable `{name}` cannot be made without a shape; ask for it with `get`"),
        }
    }

    fn contains_tensor(&self, name: &str) -> bool {
        self.weights.lock().contains_key(name)
    }
}

fn initialised(shape: &Shape, init: Init, dtype: DType, device: &Device, seed: u64) -> Result<Var> {
    match dtype {
        DType::F32 => random::<f32>(shape, init, device, seed),
        DType::F16 => random::<f16>(shape, init, device, seed),
        DType::BF16 => random::<bf16>(shape, init, device, seed),
        _ => init.var(shape, dtype, device),
    }
}

/// Uniform values with the mean and deviation that `init` asks for.
///
/// A worker loads its model again after every abort, and Candle's own generator takes seconds, so one block is drawn
/// and then copied. Zeros are written too: memory that was never written is not resident.
fn random<T: WithDType>(shape: &Shape, init: Init, device: &Device, seed: u64) -> Result<Var> {
    /// A prime, so that the rows of a matrix do not line up with the copies.
    const BLOCK: usize = 16_381;

    let mut values = buffer::for_shape(shape.dims())?;
    let elements = shape.elem_count();
    let reach_of = |deviation: f64| deviation * 3_f64.sqrt();
    let (mean, reach) = match init {
        Init::Const(value) => (value, 0.0),
        Init::Uniform { lo, up } => ((lo + up) / 2.0, (up - lo) / 2.0),
        Init::Randn { mean, stdev } => (mean, reach_of(stdev)),
        Init::Kaiming { fan, non_linearity, .. } => {
            (0.0, reach_of(non_linearity.gain() / (fan.for_shape(shape) as f64).sqrt()))
        }
    };
    let mut generator = fastrand::Rng::with_seed(seed);
    values.extend((0..elements.min(BLOCK)).map(|_| T::from_f64(mean + reach * (2.0 * generator.f64() - 1.0))));
    while values.len() < elements {
        values.extend_from_within(..BLOCK.min(elements - values.len()));
    }
    Var::from_vec(values, shape, device)
}
