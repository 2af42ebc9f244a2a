//! Calls back into Python while Rust works, and keeps what Python raises for afterwards.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use batchfit::Interrupt;
use batchfit_cli::Listener;
use pyo3::prelude::*;

/// Taking the interpreter's lock holds up the watchdog, so signals are not asked for at each of its polls.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

/// An exception of Python's, such as `KeyboardInterrupt`. It ends the search, and is raised once the workers are gone.
#[derive(Clone, Default)]
pub(crate) struct Pending(Arc<Mutex<Option<PyErr>>>);

impl Pending {
    /// Runs `work` in Python, and keeps its exception if it is the first.
    pub(crate) fn guard<T>(&self, work: impl FnOnce(Python<'_>) -> PyResult<T>) -> Option<T> {
        let keep = |error| _ = self.0.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(error);
        Python::attach(work).map_err(keep).ok()
    }

    fn is_some(&self) -> bool {
        self.0.lock().is_ok_and(|error| error.is_some())
    }

    pub(crate) fn take(&self) -> Option<PyErr> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).take()
    }

    /// Is raised by a signal that Python has got, and by any exception that is kept here.
    pub(crate) fn interrupt(&self) -> Interrupt {
        let (pending, asked) = (self.clone(), Mutex::new(Instant::now()));
        Interrupt::when(move || {
            if let Ok(mut asked) = asked.try_lock()
                && asked.elapsed() >= SIGNAL_INTERVAL
            {
                pending.guard(|python| python.check_signals());
                *asked = Instant::now();
            }
            pending.is_some()
        })
    }

    /// Hands each line to the Python function `progress`.
    pub(crate) fn listener(&self, progress: Py<PyAny>) -> Listener {
        let pending = self.clone();
        Arc::new(move |line| _ = pending.guard(|python| progress.call1(python, (line,))))
    }
}
