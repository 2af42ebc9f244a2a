//! Ctrl-C.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use batchfit::Interrupt;
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::caller;
use crate::error::{Error, Status};

/// The first signal ends the search with its best size so far; a second ends the program at once.
pub(crate) fn interrupt() -> Result<Interrupt, Error> {
    if let Some(caller) = caller::current() {
        return Ok(caller.interrupt());
    }
    let flag = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_shutdown(signal, Status::Interrupted as i32, Arc::clone(&flag))
            .and_then(|_| signal_hook::flag::register(signal, Arc::clone(&flag)))
            .map_err(|error| Error::bad_input(format!("cannot catch Ctrl-C: {error}")))?;
    }
    Ok(flag.into())
}
