//! Says what a command waits for once that has taken a few seconds, in logs and notebooks where no live line shows it.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

use crate::context::Listener;

const FIRST_NOTICE: Duration = Duration::from_secs(5);
/// How many times longer it has waited at each further notice, so that an hour's wait takes few lines.
const SPACING: u32 = 4;

/// Lasts as long as the wait.
pub(crate) struct Waiting {
    _alive: Sender<()>,
}

impl Waiting {
    /// `what` follows "waiting for".
    pub(crate) fn begin(what: String, listener: &Listener) -> Self {
        let ((alive, ended), listener) = (mpsc::channel(), listener.clone());
        let _ = std::thread::Builder::new().spawn(move || {
            let (mut waited, mut notice) = (Duration::ZERO, FIRST_NOTICE);
            while ended.recv_timeout(notice - waited) == Err(RecvTimeoutError::Timeout) {
                listener(&format!("Waiting for {what} ({} s so far).", notice.as_secs()));
                (waited, notice) = (notice, notice * SPACING);
            }
        });
        Self { _alive: alive }
    }
}
