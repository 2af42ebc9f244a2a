//! Times the phases of a process, each from the end of the one before.

use std::time::Instant;

use batchfit_backend::PhaseTime;

/// A worker that names more phases than this is not listened to.
const MOST_PHASES: usize = 1000;

pub(crate) struct Stopwatch {
    began: Instant,
    phases: Vec<PhaseTime>,
}

impl Stopwatch {
    pub(crate) fn start() -> Self {
        Self { began: Instant::now(), phases: Vec::new() }
    }

    /// Leaves out the time since the last phase ended.
    pub(crate) fn restart(&mut self) {
        self.began = Instant::now();
    }

    pub(crate) fn end_phase(&mut self, name: &str) {
        let began = std::mem::replace(&mut self.began, Instant::now());
        if self.phases.len() < MOST_PHASES {
            self.phases.push(PhaseTime::new(name, (self.began - began).as_secs_f64()));
        }
    }

    /// Ends the last phase of some work, and hands all of them over. It is called `whole` if it is the only one.
    pub(crate) fn finish(&mut self, whole: &str, rest: &str) -> Vec<PhaseTime> {
        self.end_phase(if self.phases.is_empty() { whole } else { rest });
        std::mem::take(&mut self.phases)
    }
}
