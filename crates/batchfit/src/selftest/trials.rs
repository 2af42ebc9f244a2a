//! Single trials and searches, as the checks need them.

use std::time::Instant;

use batchfit_backend::{BackendError, Deadlines, Description, Mode, Outcome, Pool, Run, Trial, TrialBackend};
use batchfit_search::{Report, Search};
use batchfit_spec::ShapeSpec;

pub(super) const MIB: u64 = 1 << 20;

pub(super) fn mib(bytes: u64) -> String {
    format!("{} MiB", (bytes + MIB / 2) / MIB)
}

/// Loads a model under a budget of so many bytes.
pub(super) type Load<'a> = &'a dyn Fn(u64) -> Result<Trials, BackendError>;

/// A backend that is loaded, and the inputs that it takes.
pub(super) struct Trials {
    backend: Box<dyn TrialBackend>,
    pub description: Description,
    shapes: Option<ShapeSpec>,
    mode: Mode,
    deadlines: Deadlines,
}

impl Trials {
    /// Without `shapes`, the inputs are those that the backend declares.
    pub(super) fn load(
        backend: impl TrialBackend + 'static,
        shapes: Option<ShapeSpec>,
        mode: Mode,
        deadlines: &Deadlines,
    ) -> Result<Self, BackendError> {
        let mut backend = Box::new(backend);
        backend.set_deadlines(deadlines.clone());
        // As a search will, so that it finds the backend warm.
        backend.set_run(&Run::new().with_mode(mode));
        let description = backend.describe()?;
        let declared = description.signature.as_ref().filter(|_| shapes.is_none()).map(|it| it.search(None, &[]));
        let shapes = shapes.or(declared.transpose().map_err(BackendError::usage)?);
        Ok(Self { backend, description, shapes, mode, deadlines: deadlines.clone() })
    }

    pub(super) fn run(&mut self, size: u64) -> Result<Outcome, String> {
        let inputs =
            self.shapes.as_ref().map(|shapes| shapes.resolve(size)).transpose().map_err(|it| it.to_string())?;
        self.backend.set_deadlines(self.deadlines.clone());
        let trial = Trial::new(size).with_mode(self.mode).with_inputs(inputs.unwrap_or_default());
        self.backend.run(&trial).map_err(|error| error.shareable().to_owned())
    }

    /// The peak of a size that should pass, on the device if that has memory of its own.
    pub(super) fn peak(&mut self, size: u64) -> Result<u64, String> {
        let outcome = self.run(size)?;
        let pass = outcome.measurement().ok_or_else(|| format!("at size {size}, {}", told(&outcome)))?;
        let on_devices = pass.memory.iter().filter(|peak| peak.pool != Pool::HOST).map(|peak| peak.peak_bytes).max();
        on_devices.or(pass.peak_bytes(Pool::HOST)).ok_or_else(|| format!("size {size} passed, but no peak was read"))
    }

    pub(super) fn search(&mut self, search: Search) -> Result<Report, String> {
        let mut search = search.with_mode(self.mode).with_interrupt(self.deadlines.interrupt.clone());
        if let Some(end) = self.deadlines.search_end {
            search = search.with_time_limit(end.saturating_duration_since(Instant::now()));
        }
        if let Some(shapes) = &self.shapes {
            search = search.with_shapes(shapes.clone());
        }
        search.run(&mut self.backend).map_err(|error| error.to_string())
    }
}

/// An outcome in a few words.
pub(super) fn told(outcome: &Outcome) -> String {
    match (outcome, outcome.failure()) {
        (Outcome::Cancelled, _) => "the self-test was interrupted, or out of time".to_owned(),
        (_, Some(failure)) => format!("{}: {}", outcome.name(), failure.message.lines().next().unwrap_or_default()),
        (_, None) => outcome.name().to_owned(),
    }
}
