//! Estimates any PyTorch model from its own code, without a GPU and without its weights.

mod saved;
mod session;

use std::path::PathBuf;

use batchfit_backend::{Attention, BackendError, ErrorKind, Interrupt, Run};
use batchfit_estimate::{CardFit, Estimate, EstimateError, Estimator, TunedOption};
use batchfit_runner::{Budget, Worker};
use batchfit_search::{Search, SearchError};
use batchfit_spec::ShapeSpec;

use self::session::Session;
use crate::tune::Bench;
use crate::{Backend, Cache, Given, Workload};

/// Runs a workload's step in PyTorch on tensors that take no memory, and gives its allocations to an [`Estimator`].
///
/// ```no_run
/// use batchfit::{Estimator, Tracer, Workload};
///
/// let tracer = Tracer::new(Workload::load("net.py:build")?).with_shapes("(-1, 3, 224, 224)".parse()?);
/// let estimate = tracer.run(&Estimator::new().with_gpu("a100-80gb".parse()?))?;
/// println!("{:?}", estimate.max_batch);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Tracer {
    workload: Workload,
    shapes: Option<ShapeSpec>,
    cache: Cache,
    interrupt: Interrupt,
    host_memory: Option<u64>,
    empty: Vec<PathBuf>,
    writable: Vec<PathBuf>,
    unguarded: bool,
}

/// Why there is no trace.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TraceError {
    /// The settings make no sense, or cannot be traced.
    #[error(transparent)]
    Estimate(#[from] EstimateError),
    /// PyTorch is missing, the inputs are not known, or the model failed.
    #[error(transparent)]
    Workload(#[from] SearchError),
    /// The model takes no batch this small.
    #[error("a batch of {batch} is too small for the model ({message}); give a larger one")]
    TooSmall {
        /// The batch.
        batch: u64,
        /// The framework's words.
        message: String,
    },
    /// The interrupt was raised.
    #[error("the trace was interrupted")]
    Interrupted,
}

impl From<BackendError> for TraceError {
    fn from(error: BackendError) -> Self {
        match error.kind() {
            ErrorKind::Cancelled => Self::Interrupted,
            _ => SearchError::from(error).into(),
        }
    }
}

impl From<Workload> for Tracer {
    fn from(workload: Workload) -> Self {
        Self::new(workload)
    }
}

/// The same step, really run.
impl Bench for Tracer {
    fn trial(&self, option: &TunedOption, capacity_bytes: u64) -> Result<(Worker, Search), BackendError> {
        // transformers chooses a fused kernel by itself, where the model has one.
        let mut run =
            Run { attention: option.run.attention.filter(|&it| it == Attention::Eager), ..option.run.clone() };
        if self.shapes.is_some() {
            (run.seq_len, run.target_len, run.image_size) = (None, None, None);
        }
        let workload = self.workload.clone().with_backend(Backend::PyTorch).with_run(run);
        workload.0.check()?;
        let budget = Budget::new().with_device(workload.0.device).with_memory(capacity_bytes);
        let worker = workload.0.pytorch_worker().with_budget(budget.given(self.host_memory, Budget::with_host_memory));
        Ok((self.with_files(worker), workload.guide(Search::new().given(self.shapes.clone(), Search::with_shapes))))
    }
}

impl Tracer {
    /// Traces the model of `workload`, in its Python. The run is the estimator's.
    pub fn new(workload: Workload) -> Self {
        let (shapes, cache, interrupt, host_memory, empty, writable, unguarded) = Default::default();
        Self { workload, shapes, cache, interrupt, host_memory, empty, writable, unguarded }
    }

    /// The inputs, for a model that does not tell its own.
    pub fn with_shapes(self, shapes: ShapeSpec) -> Self {
        Self { shapes: Some(shapes), ..self }
    }

    /// Where traces are remembered: by default in [`Cache::new`]. One is passed over once a file that it read has changed.
    pub fn with_cache(self, cache: Cache) -> Self {
        Self { cache, ..self }
    }

    /// Ends the trace early.
    pub fn with_interrupt(self, interrupt: Interrupt) -> Self {
        Self { interrupt, ..self }
    }

    /// What the tracing process may take: by default 80% of what is available.
    pub fn with_host_memory(self, bytes: u64) -> Self {
        Self { host_memory: Some(bytes), ..self }
    }

    /// As [`Worker::with_empty`].
    pub fn with_empty(mut self, folder: impl Into<PathBuf>) -> Self {
        self.empty.push(folder.into());
        self
    }

    /// As [`Worker::with_writable`].
    pub fn with_writable(mut self, folder: impl Into<PathBuf>) -> Self {
        self.writable.push(folder.into());
        self
    }

    /// As [`Worker::with_unguarded`].
    pub fn with_unguarded(self, unguarded: bool) -> Self {
        Self { unguarded, ..self }
    }

    /// What [`Estimator::run`] gives for a known family, but for the curve and the longest input, and with the modules.
    pub fn run(&self, estimator: &Estimator) -> Result<Estimate, TraceError> {
        Ok(self.estimate(estimator)?.1)
    }

    /// The same, with the largest batch on each known card whose kernels are those of the estimator's device.
    pub fn compare_cards(&self, estimator: &Estimator) -> Result<(Estimate, Vec<CardFit>), TraceError> {
        let (mut session, estimate) = self.estimate(estimator)?;
        let cards = estimator.compare_traced_cards(&estimate, session.smallest, &mut |batch, accumulates| {
            session.record(batch, accumulates)
        })?;
        Ok((estimate, cards))
    }

    fn estimate<'a>(&'a self, estimator: &Estimator) -> Result<(Session<'a>, Estimate), TraceError> {
        let mut session = Session::new(self, estimator.clone())?;
        let estimate = session.estimate()?;
        Ok((session, estimate))
    }

    fn with_files(&self, worker: Worker) -> Worker {
        let worker = self.empty.iter().fold(worker, Worker::with_empty);
        self.writable
            .iter()
            .fold(worker, Worker::with_writable)
            .given(self.unguarded.then_some(true), Worker::with_unguarded)
    }
}
