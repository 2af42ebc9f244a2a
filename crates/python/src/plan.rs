//! Plans, and the decisions of the fallback.

use batchfit::{Lengths, Profile, ProfileFile};
use batchfit_cli::{make_plan, observing_the_hub};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::pending::Pending;

fn refuse(error: impl ToString) -> PyErr {
    PyValueError::new_err(error.to_string())
}

fn json(value: serde_json::Result<String>) -> PyResult<String> {
    value.map_err(refuse)
}

#[pyclass(frozen, module = "batchfit._core")]
struct Plan {
    plan: batchfit::Plan,
    #[pyo3(get)]
    warnings: Vec<String>,
}

#[pymethods]
impl Plan {
    /// `flags` are those of `batchfit plan`. The lengths and the profile's JSON stand in for the files that it names.
    /// In a stream, `first_row` is that of the first of these examples.
    #[new]
    fn new(
        python: Python<'_>,
        flags: Vec<String>,
        sources: Option<Vec<u32>>,
        targets: Option<Vec<u32>>,
        first_row: usize,
        profile: Option<&str>,
        progress: Py<PyAny>,
    ) -> PyResult<Self> {
        let lengths = match (sources, targets) {
            (Some(sources), Some(targets)) => Some(Lengths::pairs(sources, targets).map_err(refuse)?),
            (sources, _) => sources.map(Lengths::new),
        };
        let lengths = lengths.map(|lengths| lengths.after(first_row));
        let profile = profile.map(Profile::from_json).transpose().map_err(refuse)?;
        let pending = Pending::default();
        let (progress, interrupt) = (pending.listener(progress), pending.interrupt());
        let planned = python.detach(|| observing_the_hub(&progress, &interrupt, || make_plan(flags, lengths, profile)));
        let (plan, warnings) = pending.take().map_or(planned.map_err(refuse), Err)?;
        Ok(Self { plan, warnings })
    }

    fn optimizer_steps(&self) -> usize {
        self.plan.optimizer_steps()
    }

    fn too_long(&self) -> PyResult<String> {
        json(serde_json::to_string(self.plan.too_long()))
    }

    /// `order` is that of a sampler's rows.
    fn epoch(&self, python: Python<'_>, epoch: u64, order: Option<Vec<usize>>) -> PyResult<Epoch> {
        python.detach(|| match order {
            Some(rows) => self.plan.epoch_in_order(epoch, &rows).map(Epoch).map_err(refuse),
            None => Ok(Epoch(self.plan.epoch(epoch))),
        })
    }

    fn fallback(&self) -> Fallback {
        Fallback(self.plan.fallback())
    }
}

#[pyclass(frozen, module = "batchfit._core")]
struct Epoch(batchfit::Epoch);

#[pymethods]
impl Epoch {
    /// The rows of a rank's batches, for each optimizer step.
    fn steps(&self, rank: usize) -> PyResult<Vec<Vec<Vec<usize>>>> {
        let steps = self.0.steps_for(rank).map_err(refuse)?;
        Ok(steps.map(|step| step.iter().map(|batch| batch.rows.to_vec()).collect()).collect())
    }

    /// The rows, the source length and the target length of each batch of all ranks.
    fn batches(&self) -> Vec<(Vec<usize>, u32, u32)> {
        self.0.batches().map(|batch| (batch.rows.to_vec(), batch.seq_len, batch.target_len)).collect()
    }

    /// As JSON, and for people.
    fn summary(&self) -> PyResult<(String, String)> {
        Ok((json(serde_json::to_string(self.0.summary()))?, batchfit_cli::describe_plan(self.0.summary())))
    }
}

#[pyclass(module = "batchfit._core")]
struct Fallback(batchfit::Fallback);

#[pymethods]
impl Fallback {
    #[new]
    fn new() -> Self {
        Self(batchfit::Fallback::new())
    }

    fn split(&self, size: usize, seq_len: u32, target_len: u32) -> Vec<(usize, usize)> {
        self.0.split(size, seq_len, target_len).into_iter().map(|part| (part.start, part.end)).collect()
    }

    fn tighten(&mut self, size: usize, seq_len: u32, target_len: u32) -> bool {
        self.0.tighten(size, seq_len, target_len)
    }

    fn failures(&self) -> usize {
        self.0.failures()
    }

    #[staticmethod]
    fn is_about_size(message: &str) -> bool {
        batchfit::Fallback::is_about_size(message)
    }
}

/// Checks a profile's JSON, and returns the batch that it gives at these lengths.
#[pyfunction]
fn profile_batch_size(profile: &str, seq_len: u32, target_len: u32, threshold: Option<f64>) -> PyResult<u64> {
    let profile = Profile::from_json(profile).map_err(refuse)?;
    Ok(profile.batch_size(seq_len, target_len, threshold.unwrap_or(profile.threshold)))
}

/// The JSON of the profile that is saved at `path`.
#[pyfunction]
fn read_profile(path: std::path::PathBuf) -> PyResult<String> {
    Ok(ProfileFile::new(path).load().map_err(refuse)?.to_json())
}

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(read_profile, module)?)?;
    module.add_class::<Plan>()?;
    module.add_class::<Epoch>()?;
    module.add_class::<Fallback>()?;
    module.add_function(wrap_pyfunction!(profile_batch_size, module)?)
}
