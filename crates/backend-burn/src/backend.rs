//! The backend: one model, and the trials that run on it.

use std::fmt;

use batchfit_backend::shared::check_tokens;
use batchfit_backend::{BackendError, Description, Mode, Outcome, Signature, StepSettings, Trial, TrialBackend};
use burn::module::Module;
use burn::optim::ModuleOptimizer;
use burn::tensor::{DType, Device, FloatDType, Tensor};
use burn::train::TrainStep;

use crate::device::Target;
use crate::model::{self, Closures, Model};
use crate::steps::{FromLoss, ThroughTrainStep};
use crate::{Inputs, failure};

/// Runs a Burn module's training or inference step at whatever size a trial asks for.
///
/// A training step is forward, backward, the optimizer and a read-back of the loss and the parameters. An inference
/// step is forward and a read-back, without autodiff.
///
/// Search it in isolation: Burn aborts the process when the host's memory runs out, and a GPU that has run out is
/// unusable until the process ends. Opening a GPU adds to the process's panic hook, because a panic in one of Burn's
/// threads is the only sign of that.
pub struct BurnBackend {
    model: Box<dyn Model>,
    target: Target,
    dtype: DType,
    settings: StepSettings,
    own_optimizer: Option<Box<dyn FnMut() -> ModuleOptimizer>>,
    description: Description,
    last_loss: Option<f32>,
    /// Burn sizes a GPU's memory pages to the largest tensor that it has seen, and never shrinks them.
    pages_outgrown: bool,
    /// The longest sequence of token ids that a built-in model takes.
    pub(crate) max_positions: Option<usize>,
}

impl BurnBackend {
    /// Your own module, on the device and in the precision of `settings`.
    ///
    /// `build` makes the module on the device that it is given. It runs now, and again after a trial that failed,
    /// which may have spoiled the weights. `loss` is the forward pass; an output that is not a scalar is summed.
    ///
    /// A precision other than fp32 becomes the device's default for the rest of the process, unless the device has
    /// been used already. The parameters and inputs get it either way.
    ///
    /// # Errors
    ///
    /// When the device or its precision is missing, or `build` panics.
    pub fn new<M: Module + 'static, const D: usize>(
        settings: &StepSettings,
        build: impl FnMut(&Device) -> M + 'static,
        mut loss: impl FnMut(&M, &Inputs) -> Tensor<D> + 'static,
    ) -> Result<Self, BackendError> {
        let step = FromLoss(move |module: &M, inputs: &Inputs| loss(module, inputs).sum());
        Self::load_own(settings, Box::new(Closures::new(build, step)))
    }

    /// Your own module, trained through its `TrainStep` as Burn's `Learner` would train it.
    ///
    /// `build` is as in [`new`](Self::new). `item` makes what your batcher would, from the trial's tensors or at
    /// [`Inputs::size`]. The optimizer is that of `settings`, unless [`with_optimizer`](Self::with_optimizer) gives yours.
    ///
    /// # Errors
    ///
    /// When the device or its precision is missing, or `build` panics.
    pub fn from_train_step<M: Module + TrainStep + 'static>(
        settings: &StepSettings,
        build: impl FnMut(&Device) -> M + 'static,
        item: impl FnMut(&Inputs) -> M::Input + 'static,
    ) -> Result<Self, BackendError> {
        Self::load_own(settings, Box::new(Closures::new(build, ThroughTrainStep(item))))
    }

    fn load_own(settings: &StepSettings, model: Box<dyn Model>) -> Result<Self, BackendError> {
        let mut target = Target::open(settings.device())?;
        let dtype = target.dtype(settings.precision())?;
        if dtype != DType::F32 {
            // Refused once the device has been used, and then the module is cast instead.
            target.device.configure(FloatDType::from(dtype)).ok();
        }
        Self::load(settings, target, model, Mode::Train)
    }

    pub(crate) fn load(
        settings: &StepSettings,
        target: Target,
        mut model: Box<dyn Model>,
        mode: Mode,
    ) -> Result<Self, BackendError> {
        require_usable(&target)?;
        let dtype = target.dtype(settings.precision())?;
        let loaded = target.guard(|| {
            target.start_threads();
            let parameters = model.load(&target.device_for(mode), dtype)?;
            target.release_cache()?;
            Ok(target.describe().with_parameters(parameters))
        });
        let description = loaded.map_err(|message| match Outcome::from_failure(&message) {
            Ok(Outcome::SizeLimit(_)) if target.buffer_cap.is_some() => {
                BackendError::usage(format!("the weights cannot be loaded: {message}; use another device or model"))
            }
            _ => BackendError::loading(message),
        })?;
        Ok(Self {
            model,
            target,
            dtype,
            settings: settings.clone(),
            own_optimizer: None,
            description,
            last_loss: None,
            pages_outgrown: false,
            max_positions: None,
        })
    }

    /// Trains with your own optimizer, such as `|| AdamConfig::new().init()`. Each trial makes a new one.
    #[must_use]
    pub fn with_optimizer(mut self, make: impl FnMut() -> ModuleOptimizer + 'static) -> Self {
        self.own_optimizer = Some(Box::new(make));
        self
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

    /// The model's parameters, flattened, under their paths in the module. There are none after a trial that failed.
    pub fn variables(&self) -> Vec<(String, Tensor<1>)> {
        self.model.variables()
    }

    /// What the last finished step read back: the loss, or the sum of the output. A `TrainStep` does not tell.
    pub fn last_loss(&self) -> Option<f32> {
        self.last_loss
    }

    /// The inputs and the optimizer's state last only as long as this call.
    fn run_steps(&mut self, trial: &Trial) -> Result<Outcome, BackendError> {
        let Self { model, target, dtype, last_loss, settings, own_optimizer, .. } = self;
        let mut optimizer = match own_optimizer {
            _ if trial.mode != Mode::Train => None,
            Some(make) => Some(make()),
            None => Some(model::optimizer(settings.optimizer(), *dtype)?),
        };
        let prepared = target.guard(|| {
            model.load(&target.device_for(trial.mode), *dtype)?;
            let held: Vec<_> = (0..trial.held_gradients()).map(|_| model.like_gradients()).collect();
            Ok((Inputs::write(trial, *dtype, target)?, held))
        });
        let (inputs, _held) = match prepared {
            Ok(prepared) => prepared,
            Err(message) => return Outcome::from_failure(message),
        };
        let (pool, mut peak_bytes) = (target.pool(), 0);
        // Freed tensors leave their pages reserved, so a reading after a stage covers that stage's peak.
        let mut sample = || {
            if pool.is_some() {
                peak_bytes = peak_bytes.max(target.reserved_bytes());
            }
        };
        let outcome = trial.run_steps(|| {
            let step = || model.step(&inputs, optimizer.as_mut(), &mut sample);
            target.guard(step).map(|loss| *last_loss = loss)
        })?;
        Ok(match pool {
            Some(pool) => outcome.with_peak(pool, peak_bytes),
            None => outcome,
        })
    }

    /// Leaves only the weights on the device, and after a failure not even those.
    fn clean_up(&mut self, passed: bool) -> Result<(), String> {
        if !passed {
            self.model.unload();
            self.pages_outgrown |= self.target.is_hardware_gpu();
        }
        if let Some(fault) = self.target.fault() {
            return Err(fault.to_owned());
        }
        self.target.guard(|| {
            if !passed {
                self.target.recover()?;
            }
            self.target.release_cache()
        })
    }
}

impl TrialBackend for BurnBackend {
    fn describe(&mut self) -> Result<Description, BackendError> {
        Ok(self.description.clone().with_settings(StepSettings::NAMES))
    }

    fn run(&mut self, trial: &Trial) -> Result<Outcome, BackendError> {
        require_usable(&self.target)?;
        self.settings.require_honoured(&trial.run, &[])?;
        if let Some(limit) = self.max_positions
            && let Some(too_long) = check_tokens(trial, limit)?
        {
            return Ok(too_long);
        }
        let result = self.run_steps(trial);
        let passed = matches!(result, Ok(Outcome::Fits(_)));
        let Err(message) = self.clean_up(passed) else { return result };
        failure::record_fault(message.clone());
        if passed { Outcome::from_failure(message) } else { result }
    }

    fn needs_restart(&self) -> bool {
        self.pages_outgrown || self.target.fault().is_some()
    }
}

impl fmt::Debug for BurnBackend {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("BurnBackend").field("description", &self.description).finish_non_exhaustive()
    }
}

fn require_usable(target: &Target) -> Result<(), BackendError> {
    target.fault().map_or(Ok(()), |fault| {
        Err(BackendError::usage(format!(
            "Burn cannot use the GPU again in this process; search with `isolate`, which starts a new process after \
             such a failure. The failure was: {fault}"
        )))
    })
}
