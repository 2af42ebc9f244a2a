//! `batchfit._core`: the commands, for the Python package and its console script.

mod commands;
mod in_process;
mod pending;
mod plan;

use std::ffi::OsString;

use batchfit::{Launcher, Run};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

/// Runs a command line as the binary would, and returns its exit code.
#[pyfunction]
fn main(python: Python<'_>, args: Vec<OsString>) -> u8 {
    python.detach(|| batchfit_cli::run(args, &Launcher::register()))
}

/// The bytes in a size such as `24GiB`.
#[pyfunction]
fn parse_size(text: &str) -> PyResult<u64> {
    batchfit_cli::parse_budget(text).map_err(PyValueError::new_err)
}

#[pymodule]
fn _core(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add("DEFAULT_HOST_SHARE", batchfit::Budget::DEFAULT_HOST_SHARE)?;
    module.add("RUN_SETTINGS", Run::SETTINGS)?;
    plan::register(module)?;
    module.add_function(wrap_pyfunction!(main, module)?)?;
    module.add_function(wrap_pyfunction!(parse_size, module)?)?;
    module.add_function(wrap_pyfunction!(commands::call, module)?)
}
