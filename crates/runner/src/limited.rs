//! What an isolated backend's own process does to keep its budget.

use batchfit_backend::{BackendError, Description, Outcome, Pool, Trial, TrialBackend};
use batchfit_memory::{ProcessMemory, data_limit_for, heap_peak, reset_heap_peak};

use crate::platform;

/// A backend whose allocations fail beyond the budget, if it runs on the CPU. GPU drivers map far more than they use,
/// so elsewhere the parent's watchdog alone guards the host.
pub(crate) struct Limited<B> {
    backend: B,
    /// The resident size and the heap when the limit was set, where the heap is counted.
    baseline: Option<(u64, u64)>,
}

impl<B: TrialBackend> Limited<B> {
    /// The limit is set after loading, because it counts thread stacks and libraries' data.
    pub(crate) fn new(mut backend: B, budget: Option<u64>) -> Result<Self, BackendError> {
        let on_cpu = backend.describe()?.device.as_deref() == Some("cpu");
        let Some(limit) = budget.filter(|_| on_cpu).and_then(data_limit_for) else {
            return Ok(Self { backend, baseline: None });
        };
        platform::limit_own_data(limit);
        let resident = ProcessMemory::read(std::process::id()).map(|memory| memory.resident_bytes);
        Ok(Self { backend, baseline: resident.zip(Some(reset_heap_peak()).filter(|&heap| heap > 0)) })
    }
}

impl<B: TrialBackend> TrialBackend for Limited<B> {
    fn describe(&mut self) -> Result<Description, BackendError> {
        self.backend.describe()
    }

    fn run(&mut self, trial: &Trial) -> Result<Outcome, BackendError> {
        reset_heap_peak();
        let outcome = self.backend.run(trial)?;
        Ok(match self.baseline {
            Some((resident, heap)) => outcome.with_peak(Pool::HOST, (resident + heap_peak()).saturating_sub(heap)),
            None => outcome,
        })
    }

    fn needs_restart(&self) -> bool {
        self.backend.needs_restart()
    }
}
