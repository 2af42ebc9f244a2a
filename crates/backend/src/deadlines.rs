//! When a running trial has to end.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// Ends a search from another thread or a signal handler. Clones share one flag.
#[derive(Clone, Debug, Default)]
pub struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    /// A flag that is not yet raised.
    pub fn new() -> Self {
        Self::default()
    }

    /// Asks the search to stop and report the best size so far.
    pub fn raise(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// Whether [`raise`](Self::raise) was called.
    pub fn is_raised(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

impl From<Arc<AtomicBool>> for Interrupt {
    /// Wraps a flag that a signal handler sets.
    fn from(flag: Arc<AtomicBool>) -> Self {
        Self(flag)
    }
}

/// The limits on a search's time. The default has none.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Deadlines {
    /// The end of the whole search: a trial still running is [`Cancelled`](crate::Outcome::Cancelled).
    pub search_end: Option<Instant>,
    /// How long one trial may take before it is [`TimedOut`](crate::Outcome::TimedOut).
    pub trial_timeout: Option<Duration>,
    /// Cancels like `search_end`, on request.
    pub interrupt: Interrupt,
}

impl Deadlines {
    /// Whether the search is over, by its time limit or an interrupt.
    pub fn cancelled(&self) -> bool {
        self.interrupt.is_raised() || self.search_end.is_some_and(|end| Instant::now() >= end)
    }
}
