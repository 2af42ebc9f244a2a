//! The worker's side of the protocol.

use std::io::{self, BufRead, Write};

use crate::error::catch_panic;
use crate::protocol::{Judgement, MARKER, Reply, Request, VERSION};
use crate::{BackendError, Outcome, TrialBackend};

/// Builds a backend and answers trials from stdin until it closes. This is the whole `main` of a program for
/// `batchfit find --worker`.
///
/// Errors and panics, of `load` too, go to the search. An `Err` here means that the pipes failed.
pub fn serve<B: TrialBackend>(load: impl FnOnce() -> Result<B, BackendError>) -> io::Result<()> {
    let loaded = catch_panic(|| {
        let mut backend = load()?;
        let description = backend.describe()?;
        Ok((backend, description))
    });
    let mut backend = match loaded.unwrap_or_else(|panic| Err(BackendError::loading(panic))) {
        Ok((backend, description)) => {
            send(&Reply::Ready { protocol: VERSION, description })?;
            backend
        }
        Err(error) => return send(&Reply::Failed(error.into())),
    };
    for line in io::stdin().lock().lines() {
        let line = line?;
        if line.trim().is_empty() {
            continue;
        }
        if let Request::Trial { id, trial } = serde_json::from_str(&line)? {
            let result = catch_panic(|| backend.run(&trial)).unwrap_or_else(Outcome::from_failure);
            send(&Reply::Result { id, judgement: result.map_or_else(Judgement::from, Judgement::from) })?;
            if backend.needs_restart() {
                // Its destructor may wait for a device that will never answer.
                std::mem::forget(backend);
                break;
            }
        }
    }
    Ok(())
}

/// Writes the line in one piece, and past the capture of `cargo test`, which only sees `print!`.
fn send(reply: &Reply) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(format!("{MARKER}{}\n", serde_json::to_string(reply)?).as_bytes())?;
    stdout.flush()
}
