//! Decides when a command that is still running has shown enough to pass.

use std::time::Duration;

use crate::clock::Clock;

/// A confirmation runs on for at least this long after its goal, to meet the evaluation or the save that follows.
const RUN_ON: Duration = Duration::from_secs(10);
/// It runs on for as long again as it took to get there, but for no longer than this.
const LONGEST_RUN_ON: Duration = Duration::from_secs(60);
/// Memory that rises by this part is still being filled.
const RISE_DIVISOR: u64 = 50;
/// How many times its waiting time a trial gets to take as much memory as a smaller size did.
const PATIENCE_WITH_LOADING: u32 = 10;
/// A program whose output ends in an exception, and which is then idle for this long, has crashed without exiting.
const IDLE_AFTER_CRASH: Duration = Duration::from_secs(2);
/// The same where nothing else would end the trial. It is longer, because a program may be waiting to try again.
const IDLE_WITHOUT_END: Duration = Duration::from_secs(60);

/// What the user asked of a trial.
#[derive(Clone, Copy, Debug)]
pub(super) struct Terms {
    /// Whether a line of output or a count of steps shows that the work has begun.
    pub has_goal: bool,
    pub ok_after: Option<Duration>,
    pub is_confirmation: bool,
    /// What a smaller size held. A trial that holds less has not yet reached its step.
    pub expected_bytes: u64,
}

/// What is seen of a trial now.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sight {
    pub reached_goal: bool,
    pub ends_in_exception: bool,
    pub held_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    Undecided,
    /// It has met the user's terms, so its time can no longer run out.
    RunningOn,
    Passed,
    Crashed,
}

#[derive(Debug)]
pub(super) struct Passing {
    terms: Terms,
    reached_at: Option<Duration>,
    /// When memory last rose, and to how much.
    rise: (Duration, u64),
    /// The time and the work done when the output came to end in an exception, or when work last went on after one.
    exception: Option<(Duration, Duration)>,
    outlived_exception: bool,
}

impl Passing {
    pub(super) fn new(terms: Terms) -> Self {
        Self { terms, reached_at: None, rise: Default::default(), exception: None, outlived_exception: false }
    }

    pub(super) fn judge(&mut self, sight: Sight, clock: &Clock) -> Standing {
        let standing = self.by_time(sight, clock.running());
        match (standing, self.idle_after_exception(sight, clock)) {
            (Standing::Passed, Some(idle)) if idle >= IDLE_AFTER_CRASH => Standing::Crashed,
            (_, Some(idle)) if idle >= IDLE_WITHOUT_END && self.ends_by_itself() => Standing::Crashed,
            (Standing::Passed, Some(_)) => Standing::RunningOn,
            _ => standing,
        }
    }

    /// Otherwise the command is expected to exit, and may take as long as it likes.
    fn ends_by_itself(&self) -> bool {
        self.terms.has_goal || self.terms.ok_after.is_some()
    }

    fn by_time(&mut self, sight: Sight, now: Duration) -> Standing {
        let Terms { has_goal, ok_after, is_confirmation, expected_bytes } = self.terms;
        if sight.held_bytes > self.rise.1 + self.rise.1 / RISE_DIVISOR {
            self.rise = (now, sight.held_bytes);
        }
        if !has_goal {
            // Time alone cannot tell loading from training, but memory that is still rising or still low can.
            let Some(wait) = ok_after else { return Standing::Undecided };
            let is_low = sight.held_bytes < expected_bytes && now < wait.saturating_mul(PATIENCE_WITH_LOADING);
            return if now.saturating_sub(self.rise.0) >= wait && !is_low {
                Standing::Passed
            } else {
                Standing::Undecided
            };
        }
        self.reached_at = self.reached_at.or(sight.reached_goal.then_some(now));
        match self.reached_at.map(|at| (at, now.saturating_sub(at))) {
            Some((_, since)) if since < ok_after.unwrap_or_default() => Standing::Undecided,
            Some((at, since)) if is_confirmation && since < RUN_ON.max(at.min(LONGEST_RUN_ON)) => Standing::RunningOn,
            Some(_) => Standing::Passed,
            None => Standing::Undecided,
        }
    }

    /// `None` if the output does not end in an exception, or the program is seen to work on after it.
    fn idle_after_exception(&mut self, sight: Sight, clock: &Clock) -> Option<Duration> {
        if !sight.ends_in_exception {
            (self.exception, self.outlived_exception) = (None, false);
            return None;
        }
        let (since, worked_then) = *self.exception.get_or_insert((clock.running(), clock.worked()));
        let (waited, worked) = (clock.running().saturating_sub(since), clock.worked().saturating_sub(worked_then));
        self.outlived_exception |= worked > waited.max(IDLE_AFTER_CRASH) / 4;
        (!self.outlived_exception).then_some(waited)
    }
}
