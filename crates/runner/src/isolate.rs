//! Runs a backend of this program in a copy of it.
//!
//! A closure cannot cross `exec`, and CUDA and thread pools do not survive `fork`. So the program is started again, and
//! the call that registers the backend becomes the copy's `main`.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use batchfit_backend::{BackendError, Failure, Purpose, TrialBackend, serve};

use crate::launch::Launch;
use crate::limited::Limited;
use crate::{Worker, platform};

pub(crate) const WORKER_NAME: &str = "BATCHFIT_WORKER";
const HOST_BUDGET: &str = "BATCHFIT_HOST_BUDGET";
/// Fixing glibc's threshold returns each large buffer when it is freed, so a trial does not depend on those before it.
const MMAP_THRESHOLD: (&str, &str) = ("MALLOC_MMAP_THRESHOLD_", "131072");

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
    // The program has run this far in the real folder already.
    Worker::own(Launch::new(program, args)).with_env(WORKER_NAME, name).with_unguarded(true)
}

/// Adds what the copy needs to know. A copy never starts another, or a misplaced call would do so without end.
pub(crate) fn prepare(
    command: &mut std::process::Command,
    launch: &Launch,
    purpose: Purpose,
    host_budget: u64,
) -> Result<(), BackendError> {
    if let Some(name) = env::var_os(WORKER_NAME) {
        return Err(BackendError::usage(format!(
            "the worker `{}` began a search of its own; in Rust, call `isolate` for every model at the top of `main`, \
             before any search; in Python, put the search under `if __name__ == \"__main__\":`",
            name.display()
        )));
    }
    command.env(HOST_BUDGET, host_budget.to_string());
    // The user's real run has glibc's defaults and the drift that comes with them, so a confirmation has them too.
    if purpose != Purpose::Confirm && launch.variable(MMAP_THRESHOLD.0).is_none() {
        command.env(MMAP_THRESHOLD.0, MMAP_THRESHOLD.1);
    }
    Ok(())
}

/// Adds the remedy to a confirmation that ran out of host memory, if its allocator was set up unlike the search's.
pub(crate) fn explain_fragmentation(launch: &Launch, failure: &mut Failure) {
    let (name, value) = MMAP_THRESHOLD;
    if cfg!(all(target_os = "linux", target_env = "gnu")) && launch.variable(name).is_none() {
        let remedy = format!(
            "; if that is glibc's fragmentation, which search trials do not meet, setting {name}={value} for batchfit \
             and for training avoids it"
        );
        // Summaries show the first line alone.
        failure.message.insert_str(failure.message.find('\n').unwrap_or(failure.message.len()), &remedy);
    }
}
