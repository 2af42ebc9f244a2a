//! Spaces out slow readings, so that they take a bounded share of the watchdog's time.

use std::time::{Duration, Instant};

const LONGEST_PAUSE: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(crate) struct Pace {
    next: Instant,
    shortest_pause: Duration,
    /// How many times longer a pause is than the reading before it.
    rest: u32,
}

impl Pace {
    /// For a reading that is wanted as often as it can be afforded.
    pub(crate) fn eager() -> Self {
        Self { next: Instant::now(), shortest_pause: Duration::ZERO, rest: 4 }
    }

    /// For a reading that is repeated whether or not anything has changed.
    pub(crate) fn leisurely() -> Self {
        Self { next: Instant::now(), shortest_pause: Duration::from_millis(15), rest: 10 }
    }

    /// For a reading of something that happens once, and then stays so.
    pub(crate) fn rarely() -> Self {
        Self { next: Instant::now(), shortest_pause: Duration::from_millis(100), rest: 200 }
    }

    pub(crate) fn is_due(&self) -> bool {
        Instant::now() >= self.next
    }

    pub(crate) fn time<T>(&mut self, read: impl FnOnce() -> T) -> T {
        let began = Instant::now();
        let result = read();
        self.next = Instant::now() + (began.elapsed() * self.rest).clamp(self.shortest_pause, LONGEST_PAUSE);
        result
    }
}
