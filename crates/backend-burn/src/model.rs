//! A module with its loss, and one step of it.

use batchfit_backend::{BackendError, Mode, Optimizer};
use burn::module::Module;
use burn::optim::{AdamWConfig, GradientsParams, ModuleOptimizer, SgdConfig};
use burn::tensor::{DType, Device, Tensor};

use crate::{Inputs, failure, parameters};

/// Small, so that random weights stay finite through a whole search.
const LEARNING_RATE: f64 = 1e-4;
/// AdamW's usual epsilon is below the normal numbers of `f16`.
const F16_EPSILON: f32 = 1e-4;
const NOT_LOADED: &str = "the model is not loaded";

/// Hides the types of a module and its closures.
pub(crate) trait Model {
    /// Makes the weights unless they are there, readies them for the autodiff setting of `device`, and counts them.
    fn load(&mut self, device: &Device, dtype: DType) -> Result<u64, String>;

    /// Forgets the weights, so that the next `load` makes new ones.
    fn unload(&mut self);

    /// Runs one step, which trains if it has an optimizer, and gives the loss. `sample` is called after each stage.
    fn step(
        &mut self,
        inputs: &Inputs,
        optimizer: Option<&mut ModuleOptimizer>,
        sample: &mut dyn FnMut(),
    ) -> Result<f32, String>;

    fn variables(&self) -> Vec<(String, Tensor<1>)>;

    /// Tensors as large as its gradients.
    fn like_gradients(&self) -> Vec<Tensor<1>>;
}

pub(crate) struct Closures<M, B, L> {
    build: B,
    loss: L,
    /// With whether it records for backward.
    module: Option<(M, bool)>,
}

impl<M, B, L> Closures<M, B, L> {
    pub(crate) fn new(build: B, loss: L) -> Self {
        Self { build, loss, module: None }
    }
}

impl<M, B, L> Model for Closures<M, B, L>
where
    M: Module,
    B: FnMut(&Device) -> M,
    L: FnMut(&M, &Inputs) -> Tensor<1>,
{
    fn load(&mut self, device: &Device, dtype: DType) -> Result<u64, String> {
        let module = match self.module.take() {
            Some((module, trains)) if trains == device.is_autodiff() => module,
            Some((module, true)) => module.valid(),
            Some((module, false)) => module.train(),
            None => {
                let module = parameters::materialise((self.build)(device), dtype);
                parameters::read_back(&module)?;
                if device.is_autodiff() { module } else { module.valid() }
            }
        };
        let count = module.num_params() as u64;
        self.module = Some((module, device.is_autodiff()));
        Ok(count)
    }

    fn unload(&mut self) {
        self.module = None;
    }

    fn step(
        &mut self,
        inputs: &Inputs,
        optimizer: Option<&mut ModuleOptimizer>,
        sample: &mut dyn FnMut(),
    ) -> Result<f32, String> {
        let (module, _) = self.module.as_ref().ok_or(NOT_LOADED)?;
        let loss = (self.loss)(module, inputs);
        let value = failure::read_back(loss.clone().without_autodiff())?;
        sample();
        let Some(optimizer) = optimizer else { return Ok(value) };

        let gradients = if loss.is_tracked() {
            GradientsParams::from_grads(loss.backward(), module)
        } else {
            GradientsParams::new()
        };
        parameters::require_gradients(module, &gradients)?;
        sample();

        // The optimizer gets the only handle to each weight, as in a real loop, so that the old values can be freed.
        let (module, trains) = self.module.take().ok_or(NOT_LOADED)?;
        let (module, _) = self.module.insert((optimizer.step(LEARNING_RATE, module, gradients), trains));
        parameters::read_back(module)?;
        sample();
        Ok(value)
    }

    fn variables(&self) -> Vec<(String, Tensor<1>)> {
        self.module.as_ref().map(|(module, _)| parameters::flattened(module)).unwrap_or_default()
    }

    fn like_gradients(&self) -> Vec<Tensor<1>> {
        self.module.as_ref().map(|(module, _)| parameters::like_gradients(module)).unwrap_or_default()
    }
}

/// The optimizer for a trial in `mode`. It makes its state in its first step.
pub(crate) fn optimizer(kind: Optimizer, dtype: DType, mode: Mode) -> Result<Option<ModuleOptimizer>, BackendError> {
    Ok(Some(match kind {
        _ if mode != Mode::Train => return Ok(None),
        Optimizer::AdamW if dtype == DType::F16 => AdamWConfig::new().with_epsilon(F16_EPSILON).init(),
        Optimizer::AdamW => AdamWConfig::new().init(),
        Optimizer::Sgd => SgdConfig::new().init(),
        _ => return Err(BackendError::usage(format!("the Burn backend has no `{kind}` optimizer; use adamw or sgd"))),
    }))
}
