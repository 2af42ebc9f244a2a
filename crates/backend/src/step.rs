//! A backend that is two closures.

use std::fmt::{self, Display};
use std::hint::black_box;

use crate::{BackendError, Description, Outcome, Trial, TrialBackend, panics};

/// Makes a backend of your own step, in any framework or none.
///
/// `load` makes whatever lasts from step to step: the model and its optimizer. `run` makes a batch of `trial.size` and
/// runs one whole step on it, with every micro-batch if it accumulates. On a GPU it must end by reading a result back.
/// Running out of memory is recognised in an error, in a panic of any thread, and under isolation in an abort.
///
/// ```
/// # use batchfit_backend as batchfit;
/// use std::collections::TryReserveError;
///
/// use batchfit::{Outcome, Trial, TrialBackend};
///
/// fn load() -> std::io::Result<Vec<f32>> {
///     Ok(vec![0.5; 1024])
/// }
///
/// fn run(weights: &mut Vec<f32>, trial: &Trial) -> Result<f32, TryReserveError> {
///     let mut batch = Vec::new();
///     batch.try_reserve(weights.len() * trial.size as usize)?;
///     (0..trial.size).for_each(|_| batch.extend_from_slice(weights));
///     Ok(batch.iter().sum())
/// }
///
/// let mut backend = batchfit::step(load, run);
/// assert!(matches!(backend.run(&Trial::new(8))?, Outcome::Fits(_)));
/// assert!(matches!(backend.run(&Trial::new(1 << 50))?, Outcome::OutOfMemory(_)));
/// # Ok::<(), batchfit::BackendError>(())
/// ```
pub fn step<'a, State, Output, LoadError: Display, StepError: Display>(
    load: impl FnOnce() -> Result<State, LoadError> + 'a,
    mut run: impl FnMut(&mut State, &Trial) -> Result<Output, StepError> + 'a,
) -> Step<'a, State> {
    // The alternate form has the causes behind an `anyhow` error too.
    let words = |error: &dyn Display| format!("{error:#}");
    Step {
        load: Some(Box::new(move || load().map_err(|error| words(&error)))),
        run: Box::new(move |state, trial| {
            run(state, trial).map(|output| drop(black_box(output))).map_err(|error| words(&error))
        }),
        state: Err(BackendError::workload("the step is not loaded")),
        description: Description::new(),
        has_failed: false,
    }
}

type Load<'a, State> = Box<dyn FnOnce() -> Result<State, String> + 'a>;
type RunStep<'a, State> = Box<dyn FnMut(&mut State, &Trial) -> Result<(), String> + 'a>;

/// The backend that [`step`] makes. It loads when it is first used.
#[must_use]
pub struct Step<'a, State> {
    load: Option<Load<'a, State>>,
    run: RunStep<'a, State>,
    state: Result<State, BackendError>,
    description: Description,
    has_failed: bool,
}

impl<State> Step<'_, State> {
    /// Says what batchfit cannot see: the names for the report, the inputs, or the settings of `trial.run` that the
    /// step honours.
    pub fn with_description(self, description: Description) -> Self {
        Self { description, ..self }
    }

    fn load_once(&mut self) {
        if let Some(load) = self.load.take() {
            self.state = panics::catch(load).flatten().map_err(BackendError::loading);
        }
    }
}

impl<State> TrialBackend for Step<'_, State> {
    fn describe(&mut self) -> Result<Description, BackendError> {
        self.load_once();
        self.state.as_ref().map(|_| self.description.clone()).map_err(BackendError::clone)
    }

    fn run(&mut self, trial: &Trial) -> Result<Outcome, BackendError> {
        self.load_once();
        let state = self.state.as_mut().map_err(|error| error.clone())?;
        let (result, in_any_thread) = panics::watch(|| trial.run_steps(|| (self.run)(state, trial)));
        let result = in_any_thread.map_or(result, Ok);
        self.has_failed = !matches!(result, Ok(Outcome::Fits(_)));
        result
    }

    /// A step that broke off may have left the state half changed, or the device unusable.
    fn needs_restart(&self) -> bool {
        self.has_failed
    }
}

impl<State> fmt::Debug for Step<'_, State> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Step").field("description", &self.description).finish_non_exhaustive()
    }
}
