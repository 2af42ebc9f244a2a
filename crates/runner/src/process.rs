//! One child process, from its start to the death of its last descendant.

use std::collections::BTreeSet;
use std::io;
use std::process::Child;
use std::sync::MutexGuard;
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

use batchfit_backend::{Deadlines, Failure, Measurement, Outcome};

use crate::clock::Clock;
use crate::log::{Log, Patterns};
use crate::meter::Meter;
use crate::pipes::{Kind, Pipes};
use crate::platform::{self, Exit, Guardian};
use crate::stopwatch::Stopwatch;
use crate::tree::{Mark, Tree};
use crate::workspace::Guard;

/// A process can fill a few megabytes in this time, which is how far it can overshoot its budget.
const POLL_INTERVAL: Duration = Duration::from_millis(2);
const LOOSE_POLL_INTERVAL: Duration = Duration::from_millis(50);
/// How long a process that was asked to end has to do so.
const GRACE: Duration = Duration::from_millis(250);
/// A launcher such as `srun` gets this long to cancel its work elsewhere, which would otherwise keep its memory.
const LAUNCHER_GRACE: Duration = Duration::from_secs(35);
/// How long the output may stay open after the last process has died. Only one that escaped holds it so long.
const OUTPUT_PATIENCE: Duration = Duration::from_secs(5);

/// What happened while waiting for a process.
#[derive(Debug)]
pub(crate) enum Event {
    /// A worker's line, from its marker on.
    Reply(String),
    /// It ended by itself. Its descendants are dead, and its output is in the log.
    Exited(Exit),
    /// It was ended, because it broke the budget or a deadline.
    Ended(Outcome),
}

pub(crate) struct Process {
    child: Child,
    exit: Option<Exit>,
    tree: Tree,
    pids: BTreeSet<u32>,
    guardian: Option<Guardian>,
    pipes: Pipes,
    pub clock: Clock,
    pub meter: Meter,
    pub stopwatch: Stopwatch,
    poll_interval: Duration,
}

impl Process {
    pub(crate) fn start(
        mut command: std::process::Command,
        guard: Option<&Guard>,
        kind: Kind,
        patterns: Patterns,
        meter: Meter,
    ) -> io::Result<Self> {
        let pipes = Pipes::connect(&mut command, kind, patterns)?;
        platform::detach(&mut command);
        let mark = Mark::new();
        let mut guardian = Guardian::start(&mark.entry());
        let (child, tree) = Tree::spawn(command, guard, &mark)?;
        let pids = tree.pids();
        if let Some(guardian) = &mut guardian {
            guardian.watch(child.id(), &pids);
        }
        Ok(Self {
            child,
            exit: None,
            tree,
            pids,
            guardian,
            pipes,
            clock: Clock::start(),
            meter,
            stopwatch: Stopwatch::start(),
            poll_interval: POLL_INTERVAL,
        })
    }

    pub(crate) fn log(&self) -> MutexGuard<'_, Log> {
        self.pipes.log()
    }

    pub(crate) fn stdout_is_closed(&self) -> bool {
        self.pipes.stdout_is_closed()
    }

    pub(crate) fn is_running(&self) -> bool {
        self.exit.is_none()
    }

    /// Whether the work was seen here, and not only a launcher.
    pub(crate) fn showed_work(&self) -> bool {
        self.tree.showed_work()
    }

    /// The maker of a GPU that the work uses and that cannot be metered.
    pub(crate) fn unmetered_gpu(&self) -> Option<&'static str> {
        self.tree.other_vendors_gpu()
    }

    /// A step's time may include a time during which the trial was suspended.
    pub(crate) fn spoiled_timing(&self, pass: &Measurement) -> bool {
        self.clock.was_suspended() && !pass.step_times.is_empty()
    }

    pub(crate) fn send(&self, line: &str) {
        self.pipes.send(line);
    }

    /// Begins a trial in a warm worker.
    pub(crate) fn request(&mut self, line: &str) {
        self.log().clear();
        self.restart_peaks();
        self.clock.restart();
        self.stopwatch.restart();
        self.pipes.send(line);
    }

    /// For a process whose peaks do not matter. Watching it closely would take a fifth of a core.
    pub(crate) fn watch_loosely(&mut self) {
        self.poll_interval = LOOSE_POLL_INTERVAL;
    }

    pub(crate) fn restart_peaks(&mut self) {
        self.meter.restart(&self.pids);
    }

    /// Waits for a moment, and enforces the budget and the deadlines.
    pub(crate) fn poll(&mut self, deadlines: &Deadlines) -> Option<Event> {
        let reply = match self.pipes.next_reply(self.poll_interval) {
            Err(RecvTimeoutError::Disconnected) => {
                std::thread::sleep(POLL_INTERVAL / 4);
                None
            }
            received => received.ok(),
        };
        self.sample();
        self.clock.tick(&self.pids);
        if self.log().is_queued() {
            self.clock.restart();
        }
        if reply.is_some() {
            self.meter.gpus.sample(&self.pids);
        }
        let exited = reply.is_none() && self.meter.over_budget().is_none() && self.has_exited();
        if exited {
            let exit = self.kill();
            let reply = self.read_to_end(deadlines);
            // A scheduler signals every process of a job at once, and such a death says nothing about the size.
            return Some(match reply {
                _ if deadlines.cancelled() => Event::Ended(Outcome::Cancelled),
                Some(reply) => Event::Reply(reply),
                None => Event::Exited(exit),
            });
        }
        let timeout = deadlines.trial_timeout.filter(|&timeout| self.clock.awake() >= timeout);
        let outcome = match (self.meter.over_budget(), reply, timeout) {
            (Some(failure), ..) => Outcome::OutOfMemory(failure),
            _ if deadlines.cancelled() => Outcome::Cancelled,
            (None, _, Some(timeout)) => {
                let timed_out = || Outcome::TimedOut(Failure::new(format!("no result after {timeout:?}")));
                self.log().size_failure().unwrap_or_else(timed_out)
            }
            (None, reply, None) => return reply.map(Event::Reply),
        };
        self.end();
        Some(Event::Ended(outcome))
    }

    /// Waits until what the ended process wrote is in the log, or until a reply turns up in it.
    pub(crate) fn read_to_end(&self, deadlines: &Deadlines) -> Option<String> {
        let began = Instant::now();
        loop {
            match self.pipes.next_reply(POLL_INTERVAL) {
                Err(RecvTimeoutError::Timeout) if began.elapsed() < OUTPUT_PATIENCE && !deadlines.cancelled() => {}
                received => return received.ok(),
            }
        }
    }

    /// Reads the memory in use, and returns what is held of the host now.
    pub(crate) fn sample(&mut self) -> u64 {
        if !self.is_running() {
            return 0;
        }
        let members_changed = self.tree.scan_if_due() && self.tree.pids() != self.pids;
        if members_changed {
            self.pids = self.tree.pids();
            if let Some(guardian) = &mut self.guardian {
                guardian.watch(self.child.id(), &self.pids);
            }
        }
        let held_bytes = self.meter.sample(&self.pids, members_changed);
        if let Some(guardian) = &mut self.guardian {
            self.meter.host.shared.names().for_each(|path| guardian.watch_shared_memory(path));
        }
        held_bytes
    }

    /// Asks the process to end, and after a short grace kills it and its descendants.
    pub(crate) fn end(&mut self) {
        if !self.is_running() {
            return;
        }
        // Before their parent dies, while its descendants can still be told by it, and still hold what they made.
        self.tree.scan();
        self.meter.host.shared.look(&self.tree.pids());
        let has_launcher = self.tree.has_launcher();
        if has_launcher || self.meter.over_budget().is_none() {
            let closed_input = self.pipes.close_stdin() && !has_launcher;
            let asked = closed_input || platform::ask_to_end(&self.child);
            let began = Instant::now();
            while asked && self.deserves_patience(began.elapsed()) && self.sample() <= self.meter.host.capacity_bytes {
                std::thread::sleep(POLL_INTERVAL / 4);
            }
        }
        self.kill();
    }

    /// A shell that started a launcher ends at once, so the launcher is waited for by itself.
    fn deserves_patience(&mut self, waited: Duration) -> bool {
        (waited < GRACE && !self.has_exited()) || (waited < LAUNCHER_GRACE && self.tree.has_launcher())
    }

    fn has_exited(&mut self) -> bool {
        !self.is_running() || platform::has_exited(&mut self.child)
    }

    fn kill(&mut self) -> Exit {
        if let Some(exit) = self.exit {
            return exit;
        }
        platform::kill_group(&mut self.child);
        self.tree.kill();
        self.meter.host.shared.remove();
        self.guardian = None;
        let exit = *self.exit.insert(platform::reap(&mut self.child));
        self.meter.gpus.await_release(&self.pids);
        exit
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.end();
    }
}
