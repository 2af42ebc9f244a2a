//! Judges a process that ended without passing.

use batchfit_backend::{BackendError, Failure, Outcome};

use crate::log::Log;
use crate::platform::Exit;

const SIGKILL: i32 = 9;
/// How a shell reports a child that a signal ended.
const SHELL_SIGNAL_BASE: i32 = 128;

/// `who` starts the sentence of an error, and `when` ends it.
pub(crate) fn judge(exit: Exit, log: &Log, who: &str, when: &str) -> Result<Outcome, BackendError> {
    if let Some(outcome) = log.size_failure() {
        return Ok(outcome);
    }
    if exit.signal.is_some_and(|signal| signal.number == SIGKILL) || exit.code == Some(SHELL_SIGNAL_BASE + SIGKILL) {
        let message = "killed by SIGKILL without a word, which is how the kernel ends a process when memory runs out";
        return Ok(Outcome::OutOfMemory(Failure::suspected(message)));
    }
    let how = match (exit.signal, exit.code) {
        (Some(signal), _) => match signal.name {
            Some(name) => format!("was ended by signal {} ({name})", signal.number),
            None => format!("was ended by signal {}", signal.number),
        },
        (None, Some(code)) => format!("exited with code {code}"),
        (None, None) => "ended".to_owned(),
    };
    Err(BackendError::workload(with_last_words(format!("{who} {how}{when}"), log)))
}

pub(crate) fn with_last_words(message: String, log: &Log) -> String {
    match log.last_words() {
        words if words.is_empty() => format!("{message}, and printed nothing"),
        words => format!("{message}. Its last output:\n{words}"),
    }
}
