//! When a running trial has to end.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// Ends a search from another thread or a signal handler. Clones share one flag.
#[derive(Clone, Default)]
pub struct Interrupt {
    flag: Arc<AtomicBool>,
    condition: Option<Arc<dyn Fn() -> bool + Send + Sync>>,
}

impl Interrupt {
    /// A flag that is not yet raised.
    pub fn new() -> Self {
        Self::default()
    }

    /// A flag that raises itself once `condition` holds. The searching thread asks every few milliseconds.
    pub fn when(condition: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self { flag: Arc::default(), condition: Some(Arc::new(condition)) }
    }

    /// Asks the search to stop and report the best size so far.
    pub fn raise(&self) {
        self.flag.store(true, Ordering::Relaxed);
    }

    /// Whether [`raise`](Self::raise) was called, or the condition has held.
    pub fn is_raised(&self) -> bool {
        if !self.flag.load(Ordering::Relaxed) && self.condition.as_ref().is_some_and(|holds| holds()) {
            self.raise();
        }
        self.flag.load(Ordering::Relaxed)
    }
}

impl fmt::Debug for Interrupt {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Interrupt").field("flag", &self.flag).finish_non_exhaustive()
    }
}

impl From<Arc<AtomicBool>> for Interrupt {
    /// Wraps a flag that a signal handler sets.
    fn from(flag: Arc<AtomicBool>) -> Self {
        Self { flag, condition: None }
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
