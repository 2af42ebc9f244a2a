//! The PyTorch worker in the caller's own process, for those who turn isolation off.

use std::sync::Arc;

use batchfit::{BackendError, Description, ErrorKind, Outcome, Run, Trial, TrialBackend, Workload};
use batchfit_backend::protocol::{Reply, Request};
use pyo3::prelude::*;

use crate::pending::Pending;

pub(crate) struct InProcessWorker {
    /// Makes the server from the worker's program and its job.
    start: Arc<Py<PyAny>>,
    workload: Workload,
    /// Answers a request, or `None` for `ready`, as the protocol's JSON. It is missing if it raised while starting.
    server: Option<Py<PyAny>>,
    pending: Pending,
}

impl InProcessWorker {
    pub(crate) fn new(start: Arc<Py<PyAny>>, workload: Workload, pending: Pending) -> Self {
        Self { start, workload, server: None, pending }
    }

    fn exchange(&self, request: Option<Request>) -> Result<Option<Reply>, BackendError> {
        let request = request.as_ref().map(serde_json::to_string).transpose().map_err(BackendError::workload)?;
        let ask = |server: &Py<PyAny>| self.pending.guard(|python| server.call1(python, (request,))?.extract(python));
        let reply: Option<String> = self.server.as_ref().and_then(ask);
        reply.as_deref().map(serde_json::from_str).transpose().map_err(BackendError::workload)
    }
}

impl TrialBackend for InProcessWorker {
    fn set_run(&mut self, run: &Run) {
        self.server = self.pending.guard(|python| self.start.call1(python, self.workload.pytorch_job(run)));
    }

    fn describe(&mut self) -> Result<Description, BackendError> {
        match self.exchange(None)? {
            Some(Reply::Ready { description, .. }) => Ok(*description),
            Some(Reply::Failed(judgement)) => Err(judgement.into_load_error()),
            _ => Err(BackendError::new(ErrorKind::Cancelled, "the search ended while the model was loading")),
        }
    }

    fn run(&mut self, trial: &Trial) -> Result<Outcome, BackendError> {
        match self.exchange(Some(Request::Trial { id: 0, trial: trial.clone().into() }))? {
            Some(Reply::Result { judgement, .. }) => judgement.into_outcome(),
            _ => Ok(Outcome::Cancelled),
        }
    }
}
