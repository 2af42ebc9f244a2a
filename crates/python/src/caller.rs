//! Runs a command with Python in the place of the terminal.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use batchfit::{Interrupt, Launcher, TrialBackend, Workload};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::in_process::InProcess;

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

    fn take(&self) -> Option<PyErr> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}

struct PythonCaller {
    progress: Py<PyAny>,
    parts: Option<serde_json::Value>,
    start_in_process: Option<Py<PyAny>>,
    pending: Pending,
    result: RefCell<String>,
    summary: RefCell<String>,
}

impl batchfit_cli::Caller for PythonCaller {
    fn progress(&self, text: &str) {
        self.pending.guard(|python| self.progress.call1(python, (text,)));
    }

    fn result(&self, text: &str) {
        self.result.replace(text.to_owned());
    }

    fn summary(&self, text: &str) {
        self.summary.replace(text.to_owned());
    }

    fn interrupt(&self) -> Interrupt {
        let (pending, asked) = (self.pending.clone(), Mutex::new(Instant::now()));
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

    fn parts(&self) -> Option<serde_json::Value> {
        self.parts.clone()
    }

    fn backend(&self, workload: &Workload) -> Option<Box<dyn TrialBackend>> {
        let start = self.start_in_process.as_ref()?;
        let server = self.pending.guard(|python| start.call1(python, workload.pytorch_greeting()));
        Some(Box::new(InProcess::new(server, self.pending.clone())))
    }
}

/// The exit code, the output, the summary that `--json` replaced, an error's message, and an exception to raise.
type Ending = (u8, String, String, Option<String>, Option<Py<PyAny>>);

/// Runs a command. `parts` is JSON for the PyTorch worker, and `start_in_process` makes a worker in this process.
#[pyfunction]
#[pyo3(signature = (args, progress, parts = None, start_in_process = None))]
pub(crate) fn call(
    python: Python<'_>,
    args: Vec<String>,
    progress: Py<PyAny>,
    parts: Option<&str>,
    start_in_process: Option<Py<PyAny>>,
) -> PyResult<Ending> {
    let parts =
        parts.map(serde_json::from_str).transpose().map_err(|error| PyValueError::new_err(error.to_string()))?;
    let pending = Pending::default();
    let (code, result, summary, message) = python.detach(|| {
        let (result, summary) = Default::default();
        let caller =
            Rc::new(PythonCaller { progress, parts, start_in_process, pending: pending.clone(), result, summary });
        let (code, message) = batchfit_cli::call(args, &Launcher::register(), caller.clone());
        (code, caller.result.take(), caller.summary.take(), message)
    });
    Ok((code, result, summary, message, pending.take().map(|error| error.into_value(python).into_any())))
}
