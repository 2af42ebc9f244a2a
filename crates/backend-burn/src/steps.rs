//! The two ways to run one step of a module: from its loss, or through its own `TrainStep`.

use burn::module::Module;
use burn::optim::{GradientsParams, ModuleOptimizer};
use burn::tensor::Tensor;
use burn::train::{ItemLazy, TrainOutput, TrainStep};

use crate::{Inputs, failure, parameters};

/// Small, so that random weights stay finite through a whole search.
const LEARNING_RATE: f64 = 1e-4;

pub(crate) trait Step<M> {
    /// Trains if there is an optimizer. Returns the module, and the loss if it is known. `sample` follows each stage.
    fn run(
        &mut self,
        module: M,
        inputs: &Inputs,
        optimizer: Option<&mut ModuleOptimizer>,
        sample: &mut dyn FnMut(),
    ) -> Result<(M, Option<f32>), String>;
}

/// A forward pass that gives the loss.
pub(crate) struct FromLoss<L>(pub(crate) L);

impl<M: Module, L: FnMut(&M, &Inputs) -> Tensor<1>> Step<M> for FromLoss<L> {
    fn run(
        &mut self,
        module: M,
        inputs: &Inputs,
        optimizer: Option<&mut ModuleOptimizer>,
        sample: &mut dyn FnMut(),
    ) -> Result<(M, Option<f32>), String> {
        let loss = (self.0)(&module, inputs);
        let value = failure::read_back(loss.clone().without_autodiff())?;
        sample();
        let Some(optimizer) = optimizer else { return Ok((module, Some(value))) };

        let gradients = if loss.is_tracked() {
            GradientsParams::from_grads(loss.backward(), &module)
        } else {
            GradientsParams::new()
        };
        parameters::require_gradients(&module, &gradients)?;
        sample();

        let module = optimizer.step(LEARNING_RATE, module, gradients);
        parameters::read_back(&module)?;
        sample();
        Ok((module, Some(value)))
    }
}

/// What makes the item of a module's `TrainStep`. The calls are those of Burn's `Learner`, in its order.
pub(crate) struct ThroughTrainStep<F>(pub(crate) F);

impl<M: Module + TrainStep, F: FnMut(&Inputs) -> M::Input> Step<M> for ThroughTrainStep<F> {
    fn run(
        &mut self,
        module: M,
        inputs: &Inputs,
        optimizer: Option<&mut ModuleOptimizer>,
        sample: &mut dyn FnMut(),
    ) -> Result<(M, Option<f32>), String> {
        let optimizer = optimizer.ok_or("a `TrainStep` always trains; for inference use `BurnBackend::new`")?;
        let TrainOutput { grads, item } = TrainStep::step(&module, (self.0)(inputs));
        sample();
        // The output is for the metrics, and so is held while the optimizer steps.
        let module = module.optimize(optimizer, LEARNING_RATE.into(), grads);
        item.sync().map_err(|error| error.to_string())?;
        parameters::read_back(&module)?;
        sample();
        Ok((module, None))
    }
}
