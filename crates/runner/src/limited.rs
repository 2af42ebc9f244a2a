//! What an isolated backend's own process does to keep its budget.

use batchfit_backend::{BackendError, Description, Outcome, Pool, Run, Trial, TrialBackend};
use batchfit_memory::{data_limit_for, freed_since_heap_peak, reset_heap_peak, resident_without_data_files};

use crate::platform;

/// What a process may reserve beyond its budget. The limit on data also counts what is never used, such as the stacks of
/// a thread pool that starts in mid-trial, so it only stops an allocation that is far too large. The watchdog does the rest.
const RESERVED_BYTES: u64 = 1 << 30;

/// A backend whose allocations fail far beyond the budget, if it runs on the CPU. GPU drivers map far more than they use,
/// so elsewhere the parent's watchdog alone guards the host.
pub(crate) struct Limited<B> {
    backend: B,
    /// Until the limit is set.
    budget: Option<u64>,
    /// What was held when the limit was set.
    loaded_bytes: Option<u64>,
}

impl<B: TrialBackend> Limited<B> {
    pub(crate) fn new(backend: B, budget: Option<u64>) -> Self {
        Self { backend, budget, loaded_bytes: None }
    }
}

impl<B: TrialBackend> TrialBackend for Limited<B> {
    fn set_run(&mut self, run: &Run) {
        self.backend.set_run(run);
    }

    /// The limit is set here, after loading, because it counts libraries' data.
    fn describe(&mut self) -> Result<Description, BackendError> {
        let description = self.backend.describe()?;
        let budget = self.budget.take().filter(|_| description.device.as_deref() == Some("cpu"));
        if let Some(limit) = budget.and_then(data_limit_for) {
            platform::limit_own_data(limit.saturating_add(RESERVED_BYTES));
            self.loaded_bytes = resident_without_data_files();
        }
        Ok(description)
    }

    fn run(&mut self, trial: &Trial) -> Result<Outcome, BackendError> {
        reset_heap_peak();
        let outcome = self.backend.run(trial)?;
        // What outlasts the trial is left to the kernel's readings: each thread of a pool keeps a buffer that it hardly uses.
        Ok(match self.loaded_bytes.zip(freed_since_heap_peak()) {
            Some((loaded, freed)) => outcome.with_peak(Pool::HOST, loaded + freed),
            None => outcome,
        })
    }

    fn needs_restart(&self) -> bool {
        self.backend.needs_restart()
    }
}
