//! Runs a command for a caller in this process, who takes the place of the terminal.
//!
//! The Python package's functions are the commands, so each setting has one name, one default and one check.

use std::cell::RefCell;
use std::rc::Rc;

use batchfit::{Interrupt, Launcher, TrialBackend, Workload};
use clap::Parser;

use crate::error::Error;
use crate::{Cli, output};

/// Where a command's output goes, and what it cannot learn from flags.
pub trait Caller {
    /// Takes what would go to stderr.
    fn progress(&self, text: &str);
    /// Takes what would go to stdout.
    fn result(&self, text: &str);
    /// Takes the text that `--json` replaces.
    fn summary(&self, text: &str);
    /// Stands in for Ctrl-C.
    fn interrupt(&self) -> Interrupt;
    /// The caller's own model or parts of the step, for [`Workload::from_python`].
    fn parts(&self) -> Option<serde_json::Value>;
    /// A backend in the caller's process, if it does without isolation.
    fn backend(&self, workload: &Workload) -> Option<Box<dyn TrialBackend>>;
}

thread_local! {
    static CURRENT: RefCell<Option<Rc<dyn Caller>>> = const { RefCell::new(None) };
}

pub(crate) fn current() -> Option<Rc<dyn Caller>> {
    CURRENT.with_borrow(Clone::clone)
}

/// Runs the command in `args`, and returns its exit code, with its message if it failed.
pub fn call(args: Vec<String>, launcher: &Launcher, caller: Rc<dyn Caller>) -> (u8, Option<String>) {
    let outer = CURRENT.replace(Some(caller));
    let parsed = Cli::try_parse_from(["batchfit".to_owned()].into_iter().chain(args)).map_err(Error::from);
    // No command was typed, and none could name the caller's own model.
    let result = parsed.and_then(|cli| cli.run(launcher, &[]));
    CURRENT.set(outer);
    let (status, message) = match result {
        Ok(status) => (status, None),
        Err(error) => (error.status, Some(output::printable(error.message.trim_end()))),
    };
    (status as u8, message)
}
