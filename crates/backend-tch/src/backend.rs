//! The backend: one model, and the step that a trial runs on it.

use std::fmt;

use batchfit_backend::{BackendError, Description, Mode, Outcome, Signature, StepSettings, Trial, TrialBackend};
use tch::{Device, Kind, TchError, Tensor, nn};

use crate::message::attempt;
use crate::meter::Meter;
use crate::model::{Closure, Model};
use crate::trainer::{self, Trainer};
use crate::weights::Weights;
use crate::{ForwardOutput, Inputs, device, inputs, native};

/// Runs a libtorch model's training or inference step at whatever size a trial asks for.
///
/// A training step is forward, backward, the optimizer and a read-back. An inference step is forward and a read-back,
/// under `no_grad`. Each trial starts with an empty cache and no optimizer state, so none depends on those before it.
///
/// Peaks come from libtorch's allocators, which the whole process shares: run one backend at a time.
pub struct TchBackend {
    model: Box<dyn Model>,
    weights: Weights,
    setup: Setup,
    last_loss: Option<f32>,
    pub(crate) description: Description,
}

/// Checked settings and a device that is ready, before any weight is made.
pub(crate) struct Setup {
    pub(crate) device: Device,
    pub(crate) kind: Kind,
    settings: StepSettings,
    meter: Meter,
}

impl Setup {
    pub(crate) fn new(settings: &StepSettings) -> Result<Self, BackendError> {
        trainer::check(settings.optimizer())?;
        let (device, kind) = (device::choose(settings.device())?, device::kind(settings.precision())?);
        let meter = attempt(|| Meter::open(device, || device::warm_up(device, kind))).map_err(BackendError::loading)?;
        Ok(Self { device, kind, settings: settings.clone(), meter })
    }
}

impl TchBackend {
    /// Your own model, with random weights, on the device and in the precision of `settings`.
    ///
    /// `build` makes the model under an `nn::Path` and returns its forward pass, which gives the loss as a `Tensor` or
    /// a `tch::Result<Tensor>`. An output that is not a scalar is summed.
    ///
    /// # Errors
    ///
    /// When libtorch cannot reach the device, or `build` panics, as tch does when the weights cannot be allocated.
    pub fn new<F, O>(settings: &StepSettings, build: impl FnOnce(&nn::Path<'_>) -> F) -> Result<Self, BackendError>
    where
        F: FnMut(&Inputs) -> O + 'static,
        O: ForwardOutput,
    {
        Self::build(settings, |path| Ok(Closure(build(path))))
    }

    /// Your own `nn::Module` or `nn::ModuleT`, which is given the first input. The loss is the sum of its output.
    ///
    /// # Errors
    ///
    /// As for [`new`](Self::new).
    pub fn from_module<M: nn::ModuleT + 'static>(
        settings: &StepSettings,
        build: impl FnOnce(&nn::Path<'_>) -> M,
    ) -> Result<Self, BackendError> {
        Self::new(settings, |path| {
            let module = build(path);
            move |inputs: &Inputs| module.forward_t(&inputs[0], inputs.is_training())
        })
    }

    pub(crate) fn build<M: Model + 'static>(
        settings: &StepSettings,
        build: impl FnOnce(&nn::Path<'_>) -> tch::Result<M>,
    ) -> Result<Self, BackendError> {
        let setup = Setup::new(settings)?;
        let mut store = nn::VarStore::new(setup.device);
        store.set_kind(setup.kind);
        let built = attempt(|| Ok((build(&store.root())?, Weights::of_store(&store, setup.kind)?)));
        let (model, weights) = built.map_err(BackendError::loading)?;
        Self::assemble(setup, Box::new(model), weights)
    }

    pub(crate) fn assemble(mut setup: Setup, model: Box<dyn Model>, weights: Weights) -> Result<Self, BackendError> {
        let mut description = Description::new()
            .with_framework(format!("libtorch {}", native::version()))
            .with_device(device::name(setup.device))
            .with_parameters(weights.count());
        attempt(|| setup.meter.loaded(&mut description)).map_err(BackendError::loading)?;
        Ok(Self { model, weights, setup, last_loss: None, description })
    }

    /// Declares the model's inputs, so that a search needs no shapes.
    #[must_use]
    pub fn with_signature(mut self, signature: Signature) -> Self {
        self.description.signature = Some(signature);
        self
    }

    /// Names the model in reports.
    #[must_use]
    pub fn with_model(mut self, name: impl Into<String>) -> Self {
        self.description.model = Some(name.into());
        self
    }

    /// Leaves variables out of training: they need no gradient, and have no optimizer state.
    ///
    /// A prefix is made of whole parts of a name: `layer.1` covers `layer.1.weight`, and not `layer.10.weight`.
    #[must_use]
    pub fn with_frozen(mut self, prefixes: impl IntoIterator<Item = impl Into<String>>) -> Self {
        for prefix in prefixes {
            self.weights.freeze(prefix.into());
        }
        self
    }

    /// The model's parameters, frozen ones included, in order of name.
    pub fn variables(&self) -> impl Iterator<Item = (&str, &Tensor)> {
        self.weights.iter()
    }

    /// What the last finished step read back: the loss, or the sum of the outputs.
    pub fn last_loss(&self) -> Option<f32> {
        self.last_loss
    }

    fn check_frozen(&self) -> Result<(), BackendError> {
        self.weights.unmatched_prefix.as_ref().map_or(Ok(()), |prefix| {
            Err(BackendError::usage(format!(
                "no variable is named `{prefix}` or lies under it; give `with_frozen` the names that `variables` lists"
            )))
        })
    }

    /// Everything that the steps allocate is dropped on return, however they end.
    fn run_steps(&mut self, trial: &Trial) -> Result<Outcome, BackendError> {
        let Setup { device, kind, ref settings, ref mut meter } = self.setup;
        let optimizer = settings.optimizer();
        let (weights, allows_unused) = (&self.weights, self.model.allows_unused_variables());
        let prepared = attempt(|| {
            let trainer =
                (trial.mode == Mode::Train).then(|| Trainer::new(optimizer, weights, kind, allows_unused, trial));
            Ok((trainer.transpose()?, Inputs::write(trial, kind, device)?))
        });
        let (trainer, inputs) = match prepared {
            Ok(prepared) => prepared,
            Err(message) => return Outcome::from_failure(message),
        };
        trial.run_steps(|| {
            attempt(|| {
                self.last_loss = Some(step(&mut *self.model, &inputs, trainer.as_ref())?);
                meter.sample()
            })
        })
    }
}

fn step(model: &mut dyn Model, inputs: &Inputs, trainer: Option<&Trainer<'_>>) -> tch::Result<f32> {
    let _no_graph = trainer.is_none().then(tch::no_grad_guard);
    // The outputs stay alive through backward, as they do in a training loop.
    let outputs = model.forward(inputs)?;
    let mut sums = outputs.iter().map(|output| output.f_sum(None)?.f_to_kind(Kind::Float));
    let no_tensor = || TchError::Torch("the model returned no tensor; return its loss or its output".to_owned());
    let first = sums.next().ok_or_else(no_tensor)??;
    let loss = sums.try_fold(first, |total, sum| total.f_add(&sum?))?;
    if let Some(trainer) = trainer {
        trainer.step(&loss)?;
    }
    // This waits for all that was queued on the device, the optimizer included.
    Ok(loss.f_double_value(&[])? as f32)
}

impl TrialBackend for TchBackend {
    fn describe(&mut self) -> Result<Description, BackendError> {
        self.check_frozen()?;
        Ok(self.description.clone().with_settings(StepSettings::NAMES))
    }

    fn run(&mut self, trial: &Trial) -> Result<Outcome, BackendError> {
        self.check_frozen()?;
        self.setup.settings.require_honoured(&trial.run, &[])?;
        if trial.mode == Mode::Train && self.weights.trainable().next().is_none() {
            return Err(BackendError::usage(
                "the model has no variable to train; freeze fewer of them, or use the mode `infer`",
            ));
        }
        if let Some(too_long) = self.model.check(trial)? {
            return Ok(too_long);
        }
        attempt(|| self.setup.meter.reset()).map_err(BackendError::workload)?;
        let outcome = self
            .run_steps(trial)
            .map_err(|error| inputs::dtype_advice(trial, &error.to_string()).map_or(error, BackendError::usage))?;
        if outcome.measurement().is_none() {
            // A device that cannot be cleared fails again at the next trial's start; this one's cause is known.
            let _ = self.setup.meter.reset();
            return Ok(outcome);
        }
        attempt(|| self.setup.meter.finish(outcome)).map_err(BackendError::workload)
    }
}

impl fmt::Debug for TchBackend {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("TchBackend").field("description", &self.description).finish_non_exhaustive()
    }
}
