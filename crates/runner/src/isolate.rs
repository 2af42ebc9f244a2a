//! Runs a backend of this program in a copy of it.
//!
//! A closure cannot cross `exec`, and CUDA and thread pools do not survive `fork`. So the program is started again, and
//! the call that registers the backend becomes the copy's `main`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::{env, io};

use batchfit_backend::{BackendError, Loaded, serve};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::launch::Launch;
use crate::limited::Limited;
use crate::worker::environment::{HOST_BUDGET, WORKER_NAME};
use crate::{Worker, platform};

/// Returns a backend that runs the one from `load` in a child process, so that the caller survives any trial.
///
/// Call it at the top of `main`. The child is this program with the same arguments: there, this call builds the
/// backend, serves trials and never returns, and whatever comes before it runs twice. `name` tells several such
/// calls apart. In a test, use [`isolate_in_test`].
pub fn isolate<L: Loaded>(name: &str, load: impl FnOnce() -> L) -> Worker {
    register(name, load, own_arguments())
}

/// [`isolate`], with a value that is sent to the child: a model's path, or settings that were chosen at run time.
///
/// The child's `load` gets the value of the worker that started it, whatever the child itself would have passed. So a
/// loop may call this for one model after another. For a value that is known only later, or that is costly to find, call
/// this at the top of `main` with any value of its type, and then [`Worker::with_value`].
///
/// ```no_run
/// # use batchfit_runner as batchfit;
/// # use batchfit_backend::{Trial, step};
/// # fn load(_: &str) -> std::io::Result<()> { Ok(()) }
/// # fn train(_: &mut (), _: &Trial) -> std::io::Result<()> { Ok(()) }
/// for path in std::env::args().skip(1) {
///     let worker = batchfit::isolate_with("model", path, |path| step(move || load(&path), train));
///     // Search `worker` here.
/// }
/// ```
pub fn isolate_with<V: Serialize + DeserializeOwned, L: Loaded>(
    name: &str,
    value: V,
    load: impl FnOnce(V) -> L,
) -> Worker {
    register(name, || load(sent_value()?).into_result(), own_arguments()).with_value(&value)
}

/// [`isolate`] for the top of a `#[test]` function: the child is the test binary, running only this test.
pub fn isolate_in_test<L: Loaded>(name: &str, load: impl FnOnce() -> L) -> Worker {
    register(name, load, this_test())
}

/// [`isolate_with`] for the top of a `#[test]` function.
pub fn isolate_with_in_test<V: Serialize + DeserializeOwned, L: Loaded>(
    name: &str,
    value: V,
    load: impl FnOnce(V) -> L,
) -> Worker {
    register(name, || load(sent_value()?).into_result(), this_test()).with_value(&value)
}

fn own_arguments() -> Vec<OsString> {
    env::args_os().skip(1).collect()
}

fn this_test() -> Vec<OsString> {
    // The test harness names each test's thread after it.
    let thread = std::thread::current();
    [thread.name().unwrap_or("main"), "--exact", "--nocapture", "--include-ignored"].map(OsString::from).into()
}

/// The value comes as the first line of stdin, because a variable is limited in size, and other processes can read it.
fn sent_value<V: DeserializeOwned>() -> Result<V, BackendError> {
    let mut line = String::new();
    io::stdin().read_line(&mut line).map_err(BackendError::workload)?;
    serde_json::from_str(&line).map_err(|error| {
        BackendError::usage(format!(
            "the worker cannot read its value as `{}`: {error}; send a value of that type, which JSON can hold",
            std::any::type_name::<V>()
        ))
    })
}

fn register<L: Loaded>(name: &str, load: impl FnOnce() -> L, args: Vec<OsString>) -> Worker {
    if env::var_os(WORKER_NAME).is_some_and(|wanted| wanted == name) {
        platform::forbid_own_core_dump();
        let budget = env::var(HOST_BUDGET).ok().and_then(|bytes| bytes.parse().ok());
        std::process::exit(serve(|| load().into_result().map(|backend| Limited::new(backend, budget))).is_err().into());
    }
    // On Linux the link still works after a rebuild has replaced the file.
    let program =
        env::current_exe().ok().filter(|path| path.exists()).unwrap_or_else(|| PathBuf::from("/proc/self/exe"));
    // The copy needs no guard: it only repeats what this process has already done in the real working folder.
    Worker::own(Launch::new(program, args)).with_env(WORKER_NAME, name).with_unguarded(true)
}
