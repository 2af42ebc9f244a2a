//! Runs a command with Python's progress, interruption and model.

use batchfit::{Launcher, TrialBackend, Workload};
use batchfit_cli::{Answer, Context, InProcess, Printed};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::in_process::InProcessWorker;
use crate::pending::Pending;

/// The exit code, the JSON, the summary for people, an error's message, and an exception to raise.
type Ending = (u8, String, String, Option<String>, Option<Py<PyAny>>);

/// `parts` is JSON for the PyTorch worker, and `start_in_process` makes a worker in this process.
#[pyfunction]
#[pyo3(signature = (args, progress, parts = None, start_in_process = None))]
pub(crate) fn call(
    python: Python<'_>,
    args: Vec<String>,
    progress: Py<PyAny>,
    parts: Option<&str>,
    start_in_process: Option<Py<PyAny>>,
) -> PyResult<Ending> {
    let model =
        parts.map(serde_json::from_str).transpose().map_err(|error| PyValueError::new_err(error.to_string()))?;
    let pending = Pending::default();
    let (progress, interrupt) = (pending.listener(progress), pending.interrupt());
    let start = start_in_process.map(std::sync::Arc::new);
    let Answer { status, printed, summary, error, .. } = python.detach(|| {
        let make = start.map(|start| {
            let pending = pending.clone();
            move |workload: &Workload| -> Box<dyn TrialBackend> {
                Box::new(InProcessWorker::new(start.clone(), workload.clone(), pending.clone()))
            }
        });
        let (launcher, in_process) = (&Launcher::register(), make.as_ref().map(|make| make as InProcess<'_>));
        let context = Context { launcher, progress, interrupt, json: true, typed: &[], model, in_process };
        let answer = batchfit_cli::answer(args, &context);
        answer.asides.iter().for_each(|line| (context.progress)(line));
        answer
    });
    let json = if let Printed::Text(json) = printed { json } else { String::new() };
    Ok((status as u8, json, summary, error, pending.take().map(|error| error.into_value(python).into_any())))
}
