//! A module that can be built again, and its optimizer.

use batchfit_backend::{BackendError, Optimizer};
use burn::module::Module;
use burn::optim::{AdamWConfig, ModuleOptimizer, SgdConfig};
use burn::tensor::{DType, Device, Tensor};

use crate::steps::Step;
use crate::{Inputs, parameters};

/// AdamW's usual epsilon is below the normal numbers of `f16`.
const F16_EPSILON: f32 = 1e-4;
const NOT_LOADED: &str = "the model is not loaded";

/// Hides the types of a module and its closures.
pub(crate) trait Model {
    /// Makes the weights unless they are there, readies them for the autodiff setting of `device`, and counts them.
    fn load(&mut self, device: &Device, dtype: DType) -> Result<u64, String>;

    /// Forgets the weights, so that the next `load` makes new ones.
    fn unload(&mut self);

    /// Runs one step, which trains if it has an optimizer, and gives the loss if it is known. `sample` is called after each stage.
    fn step(
        &mut self,
        inputs: &Inputs,
        optimizer: Option<&mut ModuleOptimizer>,
        sample: &mut dyn FnMut(),
    ) -> Result<Option<f32>, String>;

    fn variables(&self) -> Vec<(String, Tensor<1>)>;

    /// Tensors as large as its gradients.
    fn like_gradients(&self) -> Vec<Tensor<1>>;
}

pub(crate) struct Closures<M, B, S> {
    build: B,
    step: S,
    /// With whether it records for backward.
    module: Option<(M, bool)>,
}

impl<M, B, S> Closures<M, B, S> {
    pub(crate) fn new(build: B, step: S) -> Self {
        Self { build, step, module: None }
    }
}

impl<M: Module, B: FnMut(&Device) -> M, S: Step<M>> Model for Closures<M, B, S> {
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
    ) -> Result<Option<f32>, String> {
        // The optimizer gets the only handle to each weight, as in a real loop, so that the old values can be freed.
        let (module, trains) = self.module.take().ok_or(NOT_LOADED)?;
        let (module, loss) = self.step.run(module, inputs, optimizer, sample)?;
        self.module = Some((module, trains));
        Ok(loss)
    }

    fn variables(&self) -> Vec<(String, Tensor<1>)> {
        self.module.as_ref().map(|(module, _)| parameters::flattened(module)).unwrap_or_default()
    }

    fn like_gradients(&self) -> Vec<Tensor<1>> {
        self.module.as_ref().map(|(module, _)| parameters::like_gradients(module)).unwrap_or_default()
    }
}

/// An optimizer, which makes its state in its first step.
pub(crate) fn optimizer(kind: Optimizer, dtype: DType) -> Result<ModuleOptimizer, BackendError> {
    Ok(match kind {
        Optimizer::AdamW if dtype == DType::F16 => AdamWConfig::new().with_epsilon(F16_EPSILON).init(),
        Optimizer::AdamW => AdamWConfig::new().init(),
        Optimizer::Sgd => SgdConfig::new().init(),
        _ => return Err(BackendError::usage(format!("the Burn backend has no `{kind}` optimizer; use adamw or sgd"))),
    })
}
