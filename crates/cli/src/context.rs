//! What a command needs from whoever runs it: the terminal, or the Python package.

use std::ffi::OsString;
use std::sync::Arc;

use batchfit::{Interrupt, Launcher, TrialBackend, Workload};

/// Takes a line that tells of work in progress. It may be called from any thread.
pub type Listener = Arc<dyn Fn(&str) + Send + Sync>;
/// Makes a backend in the caller's own process.
pub type InProcess<'a> = &'a dyn Fn(&Workload) -> Box<dyn TrialBackend>;

/// Everything that a command cannot learn from its flags.
pub struct Context<'a> {
    /// Starts workers.
    pub launcher: &'a Launcher,
    /// Hears of each trial, and of long waits.
    pub progress: Listener,
    /// Ends the work early.
    pub interrupt: Interrupt,
    /// Whether the answer is wanted as JSON.
    pub json: bool,
    /// The arguments that followed the program's name, if a person typed any.
    pub typed: &'a [OsString],
    /// The caller's own model, or its own parts of the step, as `Workload::from_python` takes them.
    pub model: Option<serde_json::Value>,
    /// For a caller who does without isolation.
    pub in_process: Option<InProcess<'a>>,
}

impl Context<'_> {
    /// Whether the answer goes to a terminal or a log, and not back to a program.
    pub(crate) fn is_typed(&self) -> bool {
        !self.typed.is_empty()
    }
}
