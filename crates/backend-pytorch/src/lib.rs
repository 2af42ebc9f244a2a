//! Runs batchfit's trials in PyTorch. Use it through `batchfit::Workload`: this crate has no API of its own.
//!
//! The worker's Python source is compiled in and sent over stdin. So it runs in any Python that has torch, with nothing
//! to install, and always matches the program that drives it.

use std::ffi::OsString;

use batchfit_backend::Run;
use batchfit_runner::Worker;
use serde_json::{Value, json};

macro_rules! sources {
    ($($name:literal),+) => { [$(($name, include_str!(concat!("../worker/", $name, ".py")))),+] };
}

/// Defines `load`, which makes a package of a [`job_line`], and as a program serves trials with it.
pub const BOOTSTRAP: &str = include_str!("../worker/bootstrap.py");

/// The line that holds the worker and its job.
pub fn job_line(job: &Value) -> String {
    let sources = sources!(
        "adapt",
        "allocations",
        "as_cuda",
        "channel",
        "counters",
        "devices",
        "diffusion",
        "fused_loss",
        "guesses",
        "heap",
        "hollow",
        "host",
        "inputs",
        "job",
        "kernels",
        "layouts",
        "models",
        "padding",
        "parallel",
        "recorder",
        "serve",
        "session",
        "signature",
        "sources",
        "step",
        "stopping",
        "timm_models",
        "tracing",
        "twin",
        "vision_language"
    );
    json!({ "modules": serde_json::Map::from_iter(sources.map(|(name, text)| (name.into(), text.into()))), "job": job })
        .to_string()
}

/// The Python that was `named`, or else the usual one.
pub fn interpreter(named: Option<OsString>) -> OsString {
    let python = named.or_else(|| std::env::var_os("BATCHFIT_PYTHON").filter(|path| !path.is_empty()));
    python.unwrap_or_else(|| if cfg!(windows) { "python" } else { "python3" }.into())
}

/// A worker for the `job` in whatever run a search tells it of.
pub fn worker(python: Option<OsString>, job: impl Fn(&Run) -> Value + Send + Sync + 'static) -> Worker {
    Worker::interpreted(interpreter(python), &["-c", BOOTSTRAP], move |run| job_line(&job(run)))
}
