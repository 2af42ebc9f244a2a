//! Runs a backend of this program in a copy of it.
//!
//! A closure cannot cross `exec`, and CUDA and thread pools do not survive `fork`. So the program is started again, and
//! the call that registers the backend becomes the copy's `main`.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use batchfit_backend::{BackendError, TrialBackend, serve};

use crate::launch::Launch;
use crate::limited::Limited;
use crate::worker::environment::{HOST_BUDGET, WORKER_NAME};
use crate::{Worker, platform};

/// Returns a backend that runs the one from `load` in a child process, so that the caller survives any trial.
///
/// Call it at the top of `main`. The child is this program with the same arguments: there, this call builds the
/// backend, serves trials and never returns, and whatever comes before it runs twice. `name` tells several such
/// calls apart. In a test, use [`isolate_in_test`].
pub fn isolate<B: TrialBackend>(name: &str, load: impl FnOnce() -> Result<B, BackendError>) -> Worker {
    register(name, load, env::args_os().skip(1).collect())
}

/// [`isolate`] for the top of a `#[test]` function: the child is the test binary, running only this test.
pub fn isolate_in_test<B: TrialBackend>(name: &str, load: impl FnOnce() -> Result<B, BackendError>) -> Worker {
    // The test harness names each test's thread after it.
    let thread = std::thread::current();
    let args = [thread.name().unwrap_or("main"), "--exact", "--nocapture", "--include-ignored"];
    register(name, load, args.map(OsString::from).into())
}

fn register<B: TrialBackend>(
    name: &str,
    load: impl FnOnce() -> Result<B, BackendError>,
    args: Vec<OsString>,
) -> Worker {
    if env::var_os(WORKER_NAME).is_some_and(|wanted| wanted == name) {
        platform::forbid_own_core_dump();
        let budget = env::var(HOST_BUDGET).ok().and_then(|bytes| bytes.parse().ok());
        std::process::exit(serve(|| Limited::new(load()?, budget)).is_err().into());
    }
    // On Linux the link still works after a rebuild has replaced the file.
    let program =
        env::current_exe().ok().filter(|path| path.exists()).unwrap_or_else(|| PathBuf::from("/proc/self/exe"));
    // The copy needs no guard: it only repeats what this process has already done in the real working folder.
    Worker::own(Launch::new(program, args)).with_env(WORKER_NAME, name).with_unguarded(true)
}
