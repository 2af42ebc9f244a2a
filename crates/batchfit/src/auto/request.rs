//! What the caller asks for, before any file or model is read.

use batchfit_backend::{Accumulation, ErrorKind};
use batchfit_config::{BatchSize, Overrides, Reading};
use batchfit_search::{Event, Search, SearchError};

use super::allowed::Allowed;
use super::sizing::Sizing;
use super::{Resolution, ResolveError, Resolver};
use crate::{Given, Workload};

impl Resolver {
    /// The number for `batch_size`. One that is a number already is left alone, and nothing is read or run for it.
    pub fn resolve(&self, batch_size: BatchSize) -> Result<Resolution, ResolveError> {
        self.resolve_with(batch_size, |_| {})
    }

    /// Like [`resolve`](Self::resolve), and tells `observe` of a probe's progress.
    pub fn resolve_with(
        &self,
        batch_size: BatchSize,
        mut observe: impl FnMut(Event<'_>),
    ) -> Result<Resolution, ResolveError> {
        self.check()?;
        if let BatchSize::Fixed(size) = batch_size {
            return self.left_alone(size, self.run.gpus());
        }
        let mut sizing = Sizing::new(self, self.without_a_file(), None)?;
        let mut resolution = sizing.training(&mut observe)?;
        resolution.warnings.splice(0..0, sizing.reading.warnings);
        Ok(resolution)
    }

    pub(super) fn left_alone(&self, size: u64, gpus: u64) -> Result<Resolution, ResolveError> {
        let accumulation = self.effective_batch.map(|batch| {
            Accumulation::reaching(batch, size, gpus).ok_or_else(|| {
                ResolveError::Settings(format!(
                    "no accumulation makes an effective batch of {batch} from a batch size of {size} on {gpus} GPU(s); \
                     set the batch size to auto, or to a divisor"
                ))
            })
        });
        let reason = "the batch size is a number already, and is left alone".to_owned();
        Ok(Resolution {
            batch_size: Some(size),
            accumulation: accumulation.transpose()?,
            reason,
            ..Resolution::default()
        })
    }

    /// A factory, TorchScript, or an object that the Python package sends.
    pub(super) fn has_no_config(&self, source: Option<&str>) -> bool {
        self.probe.from_python.is_some() || source.and_then(Workload::unconfigured).is_some()
    }

    /// Whether the backend lacks what the run needs, such as its precision, or a length past a rotary model's own.
    pub(super) fn cannot_probe(&self, error: &SearchError) -> bool {
        match error {
            SearchError::Backend { error, .. } => error.kind() == ErrorKind::Usage,
            SearchError::Spec(_) => self.probe.shapes.is_none(),
            _ => false,
        }
    }

    /// What the caller has said, which overrides a file.
    pub(super) fn overrides(&self) -> Overrides {
        let Self { model, run, strategy, trainer, harmless, .. } = self.clone();
        Overrides { model, run, strategy, trainer, harmless }
    }

    pub(super) fn without_a_file(&self) -> Reading {
        Reading { model: self.model.clone(), run: self.run.clone(), strategy: self.strategy, ..Reading::default() }
    }

    /// The sizes that the caller allows, on one GPU and without accumulating.
    pub(super) fn allowed(&self) -> Allowed {
        let (min, multiple_of) = (self.min.unwrap_or(1), self.multiple_of.unwrap_or(1));
        Allowed { min, max: self.max, multiple_of, effective_batch: None, accumulation: 1, gpus: 1, rules: Vec::new() }
    }

    /// Both strategies take the sizes that a search would.
    pub(super) fn check(&self) -> Result<(), ResolveError> {
        Search::new()
            .given(self.min, Search::with_min)
            .given(self.max, Search::with_max)
            .given(self.multiple_of, Search::with_multiple_of)
            .given(self.headroom, Search::with_headroom)
            .given(self.effective_batch, Search::with_effective_batch)
            .with_gpus(self.run.gpus())
            .check(None)?;
        if self.effective_batch.is_some() && self.run.accumulation.is_some() {
            return Err(ResolveError::Settings("give effective-batch or accumulation, not both".into()));
        }
        Ok(())
    }
}
