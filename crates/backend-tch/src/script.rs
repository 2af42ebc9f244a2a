//! A model from a TorchScript file.

use std::path::Path;

use batchfit_backend::{BackendError, ErrorKind, Mode, Outcome, StepSettings, Trial};
use tch::Tensor;

use crate::backend::Setup;
use crate::message::attempt;
use crate::model::Model;
use crate::native::script::{Argument, Module};
use crate::script_file::{self, HOW_TO_TRACE};
use crate::weights::Weights;
use crate::{Inputs, TchBackend};

impl TchBackend {
    /// The module that `torch.jit.trace` or `torch.jit.script` saved at `path`, for trials in `mode`. A TorchScript
    /// file is a program, so load only those that you trust.
    ///
    /// Inputs go to `forward` by name if it has all their names, and otherwise in order. The loss is the sum of every
    /// tensor in the output, which may be nested in tuples, lists and dicts. Floating-point parameters and buffers are
    /// cast to the precision of `settings`. Tracing fixes the device of any tensor that the model makes itself, and
    /// the mode of dropout and batch norm.
    ///
    /// # Errors
    ///
    /// A usage error for any other kind of file, such as a state dict or a `.pt2` export, and for training a module
    /// without parameters, or one that was traced in evaluation mode. Also when libtorch cannot reach the device, or the weights cannot be allocated.
    pub fn from_torchscript(path: impl AsRef<Path>, settings: &StepSettings, mode: Mode) -> Result<Self, BackendError> {
        let path = path.as_ref();
        script_file::check(path)?;
        let setup = Setup::new(settings)?;
        let loaded = attempt(|| {
            let module = Module::load(path, setup.device)?;
            let weights = Weights::new(module.parameters()?, &module.buffers()?, setup.kind)?;
            Ok((module.arguments()?, module.fixed_mode()?, weights, module))
        });
        let (arguments, fixed_to_train, weights, module) =
            loaded.map_err(|cause| match BackendError::loading(&cause) {
                error if error.kind() == ErrorKind::WeightsTooLarge => error,
                _ => script_file::unreadable(path, &cause),
            })?;

        let name = path.display();
        let Some(arguments) = arguments else {
            return Err(BackendError::usage(format!(
                "{name} has no `forward` method; it may hold only weights, as `VarStore::save` writes them. Build the \
                 model with `TchBackend::new`, or save it from Python with {HOW_TO_TRACE}"
            )));
        };
        if mode == Mode::Train && weights.trainable().next().is_none() {
            return Err(BackendError::usage(format!(
                "{name} has no parameter to train; use the mode `infer`, or save the module again without \
                 `torch.jit.freeze` and with `requires_grad` on"
            )));
        }
        if mode == Mode::Train && fixed_to_train == Some(false) {
            return Err(BackendError::usage(format!(
                "{name} was saved in evaluation mode and cannot leave it, so its trials would lack dropout and take less \
                 memory than training; trace it after `model.train()`, or use the mode `infer`"
            )));
        }
        let mut backend = Self::assemble(setup, Box::new(Script { module, arguments }), weights)?;
        if mode == Mode::Infer && fixed_to_train == Some(true) {
            let warning = "the module was saved in training mode; if it was traced, dropout stays on, and real inference \
                           may take less memory. Trace it after `model.eval()`";
            backend.description.warnings.push(warning.to_owned());
        }
        Ok(backend.with_model(path.file_name().unwrap_or_default().to_string_lossy()))
    }
}

struct Script {
    module: Module,
    arguments: Vec<Argument>,
}

impl Script {
    fn has_argument(&self, name: &str) -> bool {
        self.arguments.iter().any(|argument| argument.name == name)
    }
}

impl Model for Script {
    fn forward(&mut self, inputs: &Inputs) -> tch::Result<Vec<Tensor>> {
        let by_name = inputs.iter().all(|(name, _)| self.has_argument(name));
        self.module.forward(inputs, by_name)
    }

    fn check(&self, trial: &Trial) -> Result<Option<Outcome>, BackendError> {
        let given = trial.inputs.len();
        let (least, most) = (self.arguments.iter().filter(|argument| argument.required).count(), self.arguments.len());
        if (least.max(1)..=most).contains(&given) {
            return Ok(None);
        }
        if most == 0 {
            return Err(BackendError::usage("the module takes no input, so it has no size to search; give it one"));
        }
        let count = match (least, most) {
            (0 | 1, 1) => "1 input".to_owned(),
            _ if least == most => format!("{most} inputs"),
            _ => format!("{} to {most} inputs", least.max(1)),
        };
        let names: Vec<_> = self.arguments.iter().map(|argument| format!("`{}`", argument.name)).collect();
        let problem = match given {
            0 => "a TorchScript file does not record shapes".to_owned(),
            _ => format!("the shapes give {given}"),
        };
        let shapes = vec!["(-1, 128)"; least.max(1)].join(", ");
        let example = if least > 1 { format!("[{shapes}]") } else { shapes };
        Err(BackendError::usage(format!(
            "the module takes {count} ({}), and {problem}; give one shape for each, with -1 for the batch, as in \
             `--shapes '{example}'`",
            names.join(", ")
        )))
    }

    /// A file often holds a head or a pooler that its `forward` skips, and its user cannot change that.
    fn allows_unused_variables(&self) -> bool {
        true
    }
}
