//! The backend: one model, and the step that a trial runs on it.

use std::fmt;

use batchfit_backend::shared::check_tokens;
use batchfit_backend::{
    BackendError, Description, Failure, Mode, Outcome, Signature, StepSettings, Trial, TrialBackend,
};
use candle_core::{DType, Device, Tensor, Var};
use candle_nn::{VarBuilder, VarMap};

use crate::accelerator::Gauge;
use crate::elements::{self, Widths};
use crate::trainer::{self, Trainer};
use crate::weights::Weights;
use crate::{Inputs, device, message};

const FRAMEWORK: &str = "candle 0.11";

pub(crate) type Forward = Box<dyn FnMut(&Inputs) -> candle_core::Result<Tensor>>;
pub(crate) type Build = Box<dyn FnMut(VarBuilder<'static>) -> candle_core::Result<Forward>>;

/// Runs a Candle model's training or inference step at whatever size a trial asks for.
///
/// A training step is forward, backward, the optimizer and a read-back. An inference step is forward and a read-back,
/// and keeps no autograd graph. Candle aborts the process when the host's memory runs out, so search it in isolation.
pub struct CandleBackend {
    weights: Weights,
    gauge: Gauge,
    /// Absent for a model that was handed over already built.
    build: Option<Build>,
    forward: Forward,
    /// The mode that `forward` was built for; none once that is out of date.
    built_for: Option<Mode>,
    settings: StepSettings,
    trainer: Option<Trainer>,
    last_loss: Option<f32>,
    pub(crate) description: Description,
    /// The longest sequence of token ids that a built-in model takes.
    pub(crate) max_positions: Option<usize>,
    /// For a model whose code takes no more rows than this.
    pub(crate) max_batch: Option<u64>,
    /// False for the models of candle-transformers.
    pub(crate) can_train: bool,
    /// True for its decoders, which keep a cache.
    pub(crate) can_generate: bool,
    pub(crate) widths: Widths,
    pub(crate) most_elements: u64,
    /// The limit that a forward pass went past. Its kernels may never end, so the device must not be waited for.
    overflow: Option<Outcome>,
}

impl CandleBackend {
    /// Your own model, with random weights, on the device and in the precision of `settings`.
    ///
    /// `build` makes the model from a `VarBuilder` and returns its forward pass, which gives the loss. An output that
    /// is not a scalar is summed. `build` runs now, and again over the same weights whenever the mode changes.
    ///
    /// # Errors
    ///
    /// When Candle lacks the device or the precision, or `build` fails.
    pub fn new<B, F>(settings: &StepSettings, build: B) -> Result<Self, BackendError>
    where
        B: FnMut(VarBuilder<'static>) -> candle_core::Result<F> + 'static,
        F: FnMut(&Inputs) -> candle_core::Result<Tensor> + 'static,
    {
        Self::from_var_map(settings, &VarMap::new(), &device::open(settings.device())?, build)
    }

    /// As [`new`](Self::new), over variables and a device that you already have. The device of `settings` is not used.
    ///
    /// Variables that `build` asks for and `variables` lacks are added to it. Training trials change their values.
    ///
    /// # Errors
    ///
    /// When the device lacks the precision, or `build` fails.
    pub fn from_var_map<B, F>(
        settings: &StepSettings,
        variables: &VarMap,
        device: &Device,
        mut build: B,
    ) -> Result<Self, BackendError>
    where
        B: FnMut(VarBuilder<'static>) -> candle_core::Result<F> + 'static,
        F: FnMut(&Inputs) -> candle_core::Result<Tensor> + 'static,
    {
        let build: Build = Box::new(move |builder| Ok(Box::new(build(builder)?)));
        Self::load(settings, variables, device, build, Mode::Train)
    }

    /// A model that is already built from `variables`, which are named by their positions: `0`, `1` and so on.
    ///
    /// For inference, `forward` must itself use detached tensors; a trial whose output has a graph is refused.
    ///
    /// # Errors
    ///
    /// When the device lacks the precision.
    pub fn from_vars(
        settings: &StepSettings,
        variables: impl IntoIterator<Item = Var>,
        device: &Device,
        forward: impl FnMut(&Inputs) -> candle_core::Result<Tensor> + 'static,
    ) -> Result<Self, BackendError> {
        let (weights, gauge) = prepare(settings, &VarMap::new(), device)?;
        weights.lock().extend(variables.into_iter().enumerate().map(|(index, variable)| (index.to_string(), variable)));
        Ok(Self::assemble(settings, weights, gauge, Box::new(forward)))
    }

    pub(crate) fn load(
        settings: &StepSettings,
        variables: &VarMap,
        device: &Device,
        mut build: Build,
        mode: Mode,
    ) -> Result<Self, BackendError> {
        let (weights, gauge) = prepare(settings, variables, device)?;
        let forward = build(weights.builder(mode == Mode::Train)).map_err(loading)?;
        Ok(Self { build: Some(build), built_for: Some(mode), ..Self::assemble(settings, weights, gauge, forward) })
    }

    fn assemble(settings: &StepSettings, weights: Weights, gauge: Gauge, forward: Forward) -> Self {
        Self {
            description: Description::new().with_framework(FRAMEWORK).with_device(device::name(&weights.device)),
            most_elements: elements::most_on(&weights.device),
            widths: Widths::default(),
            overflow: None,
            weights,
            gauge,
            build: None,
            forward,
            built_for: None,
            settings: settings.clone(),
            trainer: None,
            last_loss: None,
            max_positions: None,
            max_batch: None,
            can_train: true,
            can_generate: false,
        }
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
        self.weights.frozen.extend(prefixes.into_iter().map(Into::into));
        self.built_for = None;
        self.trainer = None;
        self
    }

    /// The model's variables.
    pub fn variables(&self) -> &VarMap {
        &self.weights.map
    }

    /// What the last finished step read back: the loss, or the sum of the output.
    pub fn last_loss(&self) -> Option<f32> {
        self.last_loss
    }

    /// What it honours of a run beyond its `StepSettings`.
    fn own_settings(&self) -> &'static [&'static str] {
        if self.can_generate { &["new_tokens"] } else { &[] }
    }

    fn check_frozen(&self) -> Result<(), BackendError> {
        self.weights.unmatched_prefix().map_or(Ok(()), |prefix| {
            Err(BackendError::usage(format!(
                "no variable is named `{prefix}` or lies under it; give `with_frozen` the names used with the `VarBuilder`"
            )))
        })
    }

    fn enter(&mut self, mode: Mode) -> candle_core::Result<()> {
        if mode != Mode::Train {
            self.trainer = None;
        }
        if self.built_for != Some(mode)
            && let Some(build) = &mut self.build
        {
            self.forward = build(self.weights.builder(mode == Mode::Train))?;
            self.built_for = Some(mode);
        }
        Ok(())
    }

    /// The inputs, and tensors that stand for the gradients which the real run holds throughout a step.
    fn begin(&mut self, trial: &Trial) -> candle_core::Result<(Inputs, Vec<Tensor>)> {
        self.enter(trial.mode)?;
        self.gauge.restart()?;
        let copies = (0..trial.held_gradients()).flat_map(|_| self.weights.trainable());
        // Ones, because zeroed memory is not resident until it is written.
        let held = copies.map(|(_, variable)| variable.ones_like()?.contiguous()).collect::<Result<_, _>>()?;
        Ok((Inputs::write(trial, self.weights.dtype, &self.weights.device)?, held))
    }

    fn step(&mut self, inputs: &Inputs) -> candle_core::Result<()> {
        // Made here rather than at load, so that weights which do not fit can be told from a step which does not.
        if inputs.is_training() && self.trainer.is_none() {
            self.trainer = Some(Trainer::new(self.settings.optimizer(), self.weights.trainable())?);
        }
        let output = (self.forward)(inputs)?;
        self.overflow = elements::beyond(self.most_elements, elements::largest_behind(&output));
        if self.overflow.is_some() {
            candle_core::bail!("a tensor is too large");
        }
        let loss = output.sum_all()?;
        drop(output);
        self.gauge.sample()?;
        match &mut self.trainer {
            Some(trainer) => trainer.step(&loss, &mut self.gauge)?,
            None if loss.track_op() => candle_core::bail!(
                "the model kept an autograd graph in inference, which would understate the batch; take its weights \
                 from the `VarBuilder` of `CandleBackend::new` or `from_var_map`, or use `Var::as_detached_tensor`"
            ),
            None => {}
        }
        self.gauge.sample()?;
        self.weights.device.synchronize()?;
        self.last_loss = Some(loss.to_dtype(DType::F32)?.to_scalar()?);
        Ok(())
    }
}

impl TrialBackend for CandleBackend {
    fn describe(&mut self) -> Result<Description, BackendError> {
        self.check_frozen()?;
        let mut description =
            self.description.clone().with_settings(StepSettings::NAMES).with_settings(self.own_settings().to_vec());
        description.parameters.get_or_insert_with(|| self.weights.parameters());
        description.memory.extend(self.gauge.pool().map_err(loading)?);
        Ok(description)
    }

    fn run(&mut self, trial: &Trial) -> Result<Outcome, BackendError> {
        self.check_frozen()?;
        self.settings.require_honoured(&trial.run, self.own_settings())?;
        if trial.mode == Mode::Train && !self.can_train {
            return Err(BackendError::usage("this model was built for inference; give `from_config` the mode `train`"));
        }
        if let Some(limit) = self.max_positions
            && let Some(too_long) = check_tokens(trial, limit)?
        {
            return Ok(too_long);
        }
        if let Some(most) = self.max_batch
            && trial.inputs.iter().any(|input| input.shape.first() > Some(&most))
        {
            let message = format!("on this device, Candle runs this model at a batch of {most} at most");
            return Ok(Outcome::SizeLimit(Failure::new(message)));
        }
        if let Some(too_large) = elements::beyond(self.most_elements, self.widths.largest(trial)) {
            return Ok(too_large);
        }
        let outcome = match self.begin(trial) {
            Ok((inputs, _held)) => trial.run_steps(|| self.step(&inputs).map_err(|error| message::of(&error))),
            Err(error) => Outcome::from_failure(message::of(&error)),
        };
        match &self.overflow {
            Some(too_large) => Ok(too_large.clone()),
            None => Ok(self.gauge.finish(outcome?)),
        }
    }

    fn needs_restart(&self) -> bool {
        self.overflow.is_some()
    }
}

impl fmt::Debug for CandleBackend {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("CandleBackend").field("description", &self.description).finish_non_exhaustive()
    }
}

/// Checks the settings and readies the device, before any weight is made.
fn prepare(settings: &StepSettings, variables: &VarMap, device: &Device) -> Result<(Weights, Gauge), BackendError> {
    trainer::check(settings.optimizer())?;
    let dtype = device::dtype(settings.precision(), device)?;
    device::start_threads(device).map_err(loading)?;
    Ok((Weights { map: variables.clone(), dtype, device: device.clone(), frozen: Vec::new() }, Gauge::new(device)))
}

fn loading(error: candle_core::Error) -> BackendError {
    BackendError::loading(message::of(&error))
}
