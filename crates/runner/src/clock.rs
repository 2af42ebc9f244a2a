//! A trial's own time, without the time that it spent suspended or waiting for a processor.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::time::{Duration, Instant};

use crate::platform;

/// The watchdog ticks every few milliseconds, so a longer gap means that batchfit was suspended, and the trial with it.
const LONGEST_TICK: Duration = Duration::from_secs(1);
const LOOK_INTERVAL: Duration = Duration::from_millis(40);

#[derive(Debug)]
pub(crate) struct Clock {
    last_tick: Instant,
    awake: Duration,
    was_suspended: bool,
    looked_at: Duration,
    activities: BTreeMap<u32, Activity>,
    held_up: Duration,
    running: Duration,
    worked: Duration,
    processors: u32,
}

/// What Linux tells of one process's time so far.
#[derive(Clone, Copy, Debug, Default)]
struct Activity {
    worked: Duration,
    /// Its main thread's time in the queue for a processor.
    queued: Duration,
    is_stopped: bool,
}

impl Clock {
    pub(crate) fn start() -> Self {
        let (awake, looked_at, held_up, running, worked, activities) = Default::default();
        let processors = std::thread::available_parallelism().map_or(1, |count| count.get() as u32);
        Self {
            last_tick: Instant::now(),
            awake,
            was_suspended: false,
            looked_at,
            activities,
            held_up,
            running,
            worked,
            processors,
        }
    }

    pub(crate) fn restart(&mut self) {
        *self = Self { activities: std::mem::take(&mut self.activities), ..Self::start() };
    }

    pub(crate) fn tick(&mut self, pids: &BTreeSet<u32>) {
        let gap = std::mem::replace(&mut self.last_tick, Instant::now()).elapsed();
        if gap > LONGEST_TICK {
            self.was_suspended = true;
        } else {
            self.awake += gap;
        }
        if self.awake >= self.looked_at + LOOK_INTERVAL {
            self.look(pids);
        }
    }

    /// The time during which batchfit was not suspended. Time-outs go by it, so that a trial that has stopped meets one.
    pub(crate) fn awake(&self) -> Duration {
        self.awake
    }

    /// The time during which nothing kept the trial from running. Passes go by it.
    pub(crate) fn running(&self) -> Duration {
        self.running
    }

    /// The processor time of all its processes, or none where the system does not tell.
    pub(crate) fn worked(&self) -> Duration {
        self.worked
    }

    pub(crate) fn was_suspended(&self) -> bool {
        self.was_suspended
    }

    fn look(&mut self, pids: &BTreeSet<u32>) {
        let interval = self.awake - std::mem::replace(&mut self.looked_at, self.awake);
        let now = pids.iter().filter_map(|&pid| Some((pid, Activity::read(pid)?))).collect();
        let before = std::mem::replace(&mut self.activities, now);
        let mut longest_wait = Duration::ZERO;
        for (pid, now) in &self.activities {
            let before = before.get(pid).copied().unwrap_or_default();
            self.worked += now.worked.saturating_sub(before.worked);
            longest_wait = longest_wait.max(now.queued.saturating_sub(before.queued));
        }
        let all_stopped = !self.activities.is_empty() && self.activities.values().all(|now| now.is_stopped);
        self.held_up += if all_stopped { interval } else { longest_wait };
        // A trial that keeps every processor busy waits only for itself.
        let unhindered = self.awake.saturating_sub(self.held_up).max(self.worked / self.processors);
        // The kernel tells of a wait only once it is over, and time must not run backward then.
        self.running = self.running.max(unhindered.min(self.awake));
    }
}

impl Activity {
    fn read(pid: u32) -> Option<Self> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        // The fields that follow the name, which may itself hold spaces and brackets.
        let fields: Vec<_> = stat.rsplit_once(')')?.1.split_ascii_whitespace().collect();
        let ticks = |at: usize| fields.get(at)?.parse::<u32>().ok();
        let schedule = fs::read_to_string(format!("/proc/{pid}/schedstat")).unwrap_or_default();
        let queued = schedule.split_ascii_whitespace().nth(1).and_then(|nanoseconds| nanoseconds.parse().ok());
        Some(Self {
            worked: platform::clock_tick() * ticks(11)?.saturating_add(ticks(12)?),
            queued: Duration::from_nanos(queued.unwrap_or(0)),
            is_stopped: fields.first() == Some(&"T"),
        })
    }
}
