//! The worker's side of the protocol.

use std::io::{self, BufRead, Write};

use serde::Deserialize;
use serde_json::Value;

use crate::panics;
use crate::protocol::{Judgement, MARKER, RUN_VARIABLE, Reply, Request, VERSION};
use crate::{BackendError, Outcome, Run, Trial, TrialBackend};

/// What a worker's `load` returns: a backend, or the `Result` of making one.
pub trait Loaded {
    /// The backend.
    type Backend: TrialBackend;

    /// The backend, or why there is none.
    fn into_result(self) -> Result<Self::Backend, BackendError>;
}

impl<B: TrialBackend> Loaded for B {
    type Backend = B;

    fn into_result(self) -> Result<B, BackendError> {
        Ok(self)
    }
}

impl<B: TrialBackend> Loaded for Result<B, BackendError> {
    type Backend = B;

    fn into_result(self) -> Self {
        self
    }
}

/// In a worker, the run that its trials will have, so that it can load the model for it. Elsewhere it is empty.
pub fn requested_run() -> Result<Run, BackendError> {
    let Ok(text) = std::env::var(RUN_VARIABLE) else { return Ok(Run::new()) };
    serde_json::from_str(&text).map_err(|error| too_old("run", &error))
}

fn too_old(what: &str, error: &serde_json::Error) -> BackendError {
    BackendError::usage(format!("the worker cannot read the {what}: {error}; build it with a newer batchfit"))
}

/// Builds a backend and answers trials from stdin until it closes. This is the whole `main` of a program for
/// `batchfit find --worker`.
///
/// Errors and panics, of `load` too, go to the search. An `Err` here means that the pipes failed.
pub fn serve<L: Loaded>(load: impl FnOnce() -> L) -> io::Result<()> {
    let loaded = panics::catch(|| {
        let run = requested_run()?;
        let mut backend = load().into_result()?;
        backend.set_run(&run);
        let description = backend.describe()?;
        Ok((backend, description))
    });
    let mut backend = match loaded.unwrap_or_else(|panic| Err(BackendError::loading(panic))) {
        Ok((backend, description)) => {
            send(&Reply::Ready { protocol: VERSION, description: Box::new(description) })?;
            backend
        }
        Err(error) => return send(&Reply::Failed(error.into())),
    };
    for line in io::stdin().lock().lines() {
        let Some((id, trial)) = read_trial(&line?)? else { continue };
        let result =
            trial.and_then(|trial| panics::catch(|| backend.run(&trial)).unwrap_or_else(Outcome::from_failure));
        send(&Reply::Result { id, judgement: result.map_or_else(Judgement::from, Judgement::from) })?;
        if backend.needs_restart() {
            // Its destructor may wait for a device that will never answer.
            std::mem::forget(backend);
            break;
        }
    }
    Ok(())
}

/// A later release may send words that this one does not know. Such a trial is still answered.
fn read_trial(line: &str) -> io::Result<Option<(u64, Result<Trial, BackendError>)>> {
    if line.trim().is_empty() {
        return Ok(None);
    }
    let request: Value = serde_json::from_str(line)?;
    match (Request::deserialize(&request), request["id"].as_u64()) {
        (Ok(Request::Trial { id, trial }), _) => Ok(Some((id, Ok(*trial)))),
        (Ok(_), _) => Ok(None),
        (Err(error), Some(id)) => Ok(Some((id, Err(too_old("trial", &error))))),
        (Err(error), None) => Err(error.into()),
    }
}

/// Writes the line in one piece, and past the capture of `cargo test`, which only sees `print!`.
fn send(reply: &Reply) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(format!("{MARKER}{}\n", serde_json::to_string(reply)?).as_bytes())?;
    stdout.flush()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_later_release_may_send_is_ignored_or_answered() {
        let trial = |mode| format!(r#"{{"type":"trial","id":7,"size":2,"mode":"{mode}","steps":2,"new":1}}"#);
        assert_eq!(read_trial(&trial("train")).unwrap(), Some((7, Ok(Trial::new(2)))));
        assert_eq!(read_trial(r#"{"type":"new","id":7}"#).unwrap(), None);
        let (id, refusal) = read_trial(&trial("distil")).unwrap().unwrap();
        assert_eq!((id, refusal.unwrap_err().kind()), (7, crate::ErrorKind::Usage));
    }
}
