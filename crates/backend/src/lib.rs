//! The trait that connects a framework to batchfit.
//!
//! Implement [`TrialBackend`], or make one of two closures with [`step`], and call [`serve`] from `main`:
//! `batchfit find --worker -- PROGRAM` then searches it, isolates it and reports on it.
//!
//! ```
//! use batchfit_backend::{BackendError, Description, Outcome, Trial, TrialBackend};
//!
//! struct Sum;
//!
//! impl TrialBackend for Sum {
//!     fn describe(&mut self) -> Result<Description, BackendError> {
//!         Ok(Description::new().with_framework("plain Rust").with_device("cpu"))
//!     }
//!
//!     fn run(&mut self, trial: &Trial) -> Result<Outcome, BackendError> {
//!         trial.run_steps(|| {
//!             let mut values = Vec::new();
//!             values.try_reserve(trial.size as usize)?;
//!             values.resize(trial.size as usize, 1.0_f32);
//!             std::hint::black_box(values.iter().sum::<f32>());
//!             Ok::<_, std::collections::TryReserveError>(())
//!         })
//!     }
//! }
//!
//! assert!(matches!(Sum.run(&Trial::new(8)), Ok(Outcome::Fits(_))));
//! ```

mod accumulation;
mod allocations;
#[doc(hidden)]
pub mod command_line;
pub mod conformance;
mod deadlines;
mod description;
mod error;
mod lenient;
mod outcome;
mod panics;
mod phase_time;
#[doc(hidden)]
#[allow(missing_docs)]
pub mod protocol;
mod serve;
mod settings;
#[doc(hidden)]
pub mod shared;
mod step;
mod stopping;
mod trial;
#[doc(hidden)]
pub mod verdict;

pub use accumulation::Accumulation;
#[doc(hidden)]
pub use allocations::Allocations;
pub use batchfit_run::{
    Attention, Device, KvDtype, Mode, Optimizer, ParseSettingError, Precision, Run, Sharding, Task,
};
pub use batchfit_spec::{DType, Dim, Fill, Input, Shape, ShapeSpec, ShapeSpecBuilder, Signature, SpecError};
pub use deadlines::{Deadlines, Interrupt};
pub use description::{Description, Pool};
pub use error::{BackendError, ErrorKind};
pub use outcome::{Failure, Measurement, Outcome, Peak};
pub use phase_time::PhaseTime;
pub use serve::{Loaded, requested_run, serve};
pub use settings::StepSettings;
pub use step::{Step, step};
#[doc(hidden)]
pub use stopping::{StepReading, StopReason, StopRule};
pub use trial::{Purpose, Trial};

/// Runs one workload at whatever size it is asked for.
pub trait TrialBackend {
    /// Tells what the search knows of the run, such as its number of GPUs. Called before [`describe`](Self::describe).
    fn set_run(&mut self, _run: &Run) {}

    /// Says what runs the trials, and in which memory pools. Called before the first trial.
    fn describe(&mut self) -> Result<Description, BackendError>;

    /// Runs the real step `trial.steps` times. A size that does not work is an [`Outcome`]; an `Err` ends the search.
    fn run(&mut self, trial: &Trial) -> Result<Outcome, BackendError>;

    /// Tells a backend that can end a running trial when to do so. Others are stopped between trials.
    fn set_deadlines(&mut self, _deadlines: Deadlines) {}

    /// Where the time has gone since this was last called, for a backend that can tell.
    fn take_phases(&mut self) -> Vec<PhaseTime> {
        Vec::new()
    }

    /// Whether the last trial left the device unusable in this process. [`serve`] then ends, and is started again.
    fn needs_restart(&self) -> bool {
        false
    }

    /// Text that tells this workload and its budget from others, so that its results can be remembered. Only the first
    /// line is stored and shown; the rest is hashed.
    fn identity(&self) -> Option<String> {
        None
    }
}

impl<B: TrialBackend + ?Sized> TrialBackend for Box<B> {
    fn set_run(&mut self, run: &Run) {
        (**self).set_run(run);
    }

    fn describe(&mut self) -> Result<Description, BackendError> {
        (**self).describe()
    }

    fn run(&mut self, trial: &Trial) -> Result<Outcome, BackendError> {
        (**self).run(trial)
    }

    fn set_deadlines(&mut self, deadlines: Deadlines) {
        (**self).set_deadlines(deadlines);
    }

    fn take_phases(&mut self) -> Vec<PhaseTime> {
        (**self).take_phases()
    }

    fn needs_restart(&self) -> bool {
        (**self).needs_restart()
    }

    fn identity(&self) -> Option<String> {
        (**self).identity()
    }
}
