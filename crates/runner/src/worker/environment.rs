//! The environment variables of workers.

use std::env;
use std::process::Command;

use batchfit_backend::protocol::{RUN_VARIABLE, only_given};
use batchfit_backend::{BackendError, Failure, Purpose, Run};
use batchfit_memory::{MMAP_THRESHOLD_BYTES, MMAP_THRESHOLD_VARIABLE};

use crate::launch::Launch;

pub(crate) const WORKER_NAME: &str = "BATCHFIT_WORKER";
pub(crate) const HOST_BUDGET: &str = "BATCHFIT_HOST_BUDGET";

/// Gives any worker the run that its trials will have.
pub(super) fn tell_run(command: &mut Command, run: &Run) -> Result<(), BackendError> {
    let json = only_given(&run.clone().as_used(), serde_json::value::Serializer).map_err(BackendError::usage)?;
    command.env(RUN_VARIABLE, json.to_string());
    Ok(())
}

/// Sets the variables of batchfit's own workers. Refuses inside a worker, where a misplaced search would start workers without end.
pub(super) fn prepare(
    command: &mut Command,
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
    // A fixed threshold returns each large buffer when it is freed, so a trial does not depend on those before it.
    // The user's real run has glibc's defaults and the drift that comes with them, so a confirmation has them too.
    if purpose != Purpose::Confirm && launch.variable(MMAP_THRESHOLD_VARIABLE).is_none() {
        command.env(MMAP_THRESHOLD_VARIABLE, MMAP_THRESHOLD_BYTES.to_string());
    }
    Ok(())
}

/// Whether the user's real run has glibc's own settings, under which its heap fragments.
pub(super) fn has_glibcs_defaults(launch: &Launch) -> bool {
    cfg!(all(target_os = "linux", target_env = "gnu")) && launch.variable(MMAP_THRESHOLD_VARIABLE).is_none()
}

/// Adds the remedy to a confirmation that ran out of host memory, if its allocator was set up unlike the search's.
pub(super) fn explain_fragmentation(launch: &Launch, failure: &mut Failure) {
    let (name, value) = (MMAP_THRESHOLD_VARIABLE, MMAP_THRESHOLD_BYTES);
    if has_glibcs_defaults(launch) {
        let remedy = format!(
            "; if that is glibc's fragmentation, which search trials do not meet, setting {name}={value} for batchfit \
             and for training avoids it"
        );
        // Summaries show the first line alone.
        failure.message.insert_str(failure.message.find('\n').unwrap_or(failure.message.len()), &remedy);
    }
}
