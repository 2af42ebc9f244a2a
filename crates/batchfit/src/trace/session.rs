//! The worker of one trace. It starts only if a batch is needed that is not in the cache.

use std::collections::HashMap;

use batchfit_backend::{BackendError, Deadlines, Device, ErrorKind, Outcome, Run, Trial, TrialBackend};
use batchfit_estimate::{Estimate, Estimator, Recording, TracePlan};
use batchfit_runner::{Budget, Worker};
use batchfit_search::{Search, SearchError};
use serde::Deserialize;

use super::saved::{Saved, Shelf, Subject};
use super::{TraceError, Tracer};
use crate::Given;

pub(super) struct Session<'a> {
    tracer: &'a Tracer,
    estimator: Estimator,
    plan: TracePlan,
    /// The smallest batch that the model is known to take.
    pub smallest: u64,
    worker: Worker,
    shelf: Shelf,
    /// By batch, and whether it accumulates.
    recorded: HashMap<(u64, bool), (Subject, Recording)>,
}

/// What the worker tells beside the allocations.
#[derive(Deserialize)]
struct Facts {
    family: String,
    sources: Vec<std::path::PathBuf>,
}

impl<'a> Session<'a> {
    pub(super) fn new(tracer: &'a Tracer, estimator: Estimator) -> Result<Self, TraceError> {
        let job = &tracer.workload.0;
        let plan = estimator.plan_trace(job.stored().as_ref(), tracer.shapes.is_some())?;
        let budget = Budget::new().with_device(Device::Cpu).given(tracer.host_memory, Budget::with_memory);
        let mut worker = tracer.with_files(job.tracing_worker(&plan)?).with_budget(budget);
        let mut deadlines = Deadlines::default();
        deadlines.interrupt = tracer.interrupt.clone();
        worker.set_deadlines(deadlines);
        let question = format!("{:?}", (worker.identity(), &tracer.shapes, plan.further_tokens));
        let shelf = Shelf::new(&tracer.cache, &question, job.runs_users_code());
        Ok(Self { tracer, estimator, plan, smallest: 1, worker, shelf, recorded: HashMap::new() })
    }

    pub(super) fn estimate(&mut self) -> Result<Estimate, TraceError> {
        let (estimator, plan) = (self.estimator.clone(), self.plan.clone());
        let has_image_by_default = plan.run.images.is_none() && self.tracer.workload.0.has_vision_tower();
        let mut from = |smallest| {
            self.smallest = smallest;
            estimator.run_traced(&plan, smallest, &mut |batch, accumulates| self.record(batch, accumulates))
        };
        let mut estimate = match from(1) {
            // Batch norm needs two. Where 1 was asked for, this fails in the same way.
            Err(TraceError::TooSmall { batch: 1, .. }) => from(2)?,
            Err(TraceError::Workload(SearchError::Backend { error, .. }))
                if error.kind() == ErrorKind::Workload && has_image_by_default =>
            {
                let words = error.to_string();
                let cause = words.trim_end().lines().last().unwrap_or_default();
                let problem =
                    format!("the model fails with an image in each sample ({cause}); give --images 0 for text alone");
                return Err(BackendError::usage(problem).into());
            }
            estimate => estimate?,
        };
        if let Some((subject, _)) = self.recorded.values().next() {
            let Subject { model, family, framework, lengths } = subject.clone();
            (estimate.model, estimate.family, estimate.framework, estimate.seq_len) =
                (model, family, framework, lengths.seq_len);
            estimate.tokens_per_batch = lengths.seq_len.map(|length| length * estimate.batch);
            estimate.run = estimate.run.or(lengths);
        }
        Ok(estimate)
    }

    pub(super) fn record(&mut self, batch: u64, accumulates: bool) -> Result<Recording, TraceError> {
        let key = (batch, accumulates);
        if !self.recorded.contains_key(&key) {
            let read = |saved: Saved| serde_json::from_str(&saved.recorded).map(|recording| (saved.subject, recording));
            let found = match self.shelf.get(key).and_then(|saved| read(saved).ok()) {
                Some(found) => found,
                None => read(self.trace(batch, accumulates)?).map_err(BackendError::workload)?,
            };
            self.recorded.insert(key, found);
        }
        Ok(self.recorded[&key].1.clone())
    }

    fn trace(&mut self, batch: u64, accumulates: bool) -> Result<Saved, TraceError> {
        let description = self.worker.describe()?;
        let signature = description.signature.as_ref();
        let search = |run: Run| Search::new().with_run(run).given(self.tracer.shapes.clone(), Search::with_shapes);
        let Run { seq_len, target_len, image_size, .. } = search(self.plan.run.clone()).used_run(signature);
        let mut run = self.plan.run.clone();
        if self.plan.further_tokens > 0 {
            let refuse = || {
                BackendError::usage(
                    "a trace adds most new tokens to the prompt, and this model has none; measure it with find",
                )
            };
            run.seq_len = Some(seq_len.ok_or_else(refuse)? + self.plan.further_tokens);
        }
        let shapes = search(run.clone()).check(signature)?;
        let inputs = shapes.map(|shapes| shapes.resolve(batch)).transpose().map_err(SearchError::from)?;
        let trial = Trial::new(batch).with_run(&run.with_accumulation(1 + u64::from(accumulates)));
        let failed = |error| SearchError::at_size(batch, error);
        let recorded = match self.worker.run(&trial.with_inputs(inputs.unwrap_or_default())).map_err(failed)? {
            Outcome::Fits(pass) => pass.recorded,
            Outcome::Cancelled => return Err(TraceError::Interrupted),
            Outcome::TooSmall(failure) => {
                let message = failure.message.lines().last().unwrap_or_default().to_owned();
                return Err(TraceError::TooSmall { batch, message });
            }
            other => {
                let message = other.failure().map(|failure| failure.message.as_str()).unwrap_or_default();
                let problem =
                    format!("the trace itself did not fit at a batch of {batch}: {message}. Raise --host-memory");
                return Err(BackendError::usage(problem).into());
            }
        };
        let Facts { family, sources } = serde_json::from_str(&recorded).map_err(BackendError::workload)?;
        let subject = Subject {
            model: description.model.unwrap_or_default(),
            family,
            framework: description.framework.unwrap_or_default(),
            lengths: Run { seq_len, target_len, image_size, ..Run::new() },
        };
        Ok(self.shelf.put((batch, accumulates), subject, recorded, sources))
    }
}
