//! One child process, from its start to the death of its last descendant.

use std::collections::BTreeSet;
use std::io::{self, Read, Write};
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use batchfit_backend::protocol::MARKER;
use batchfit_backend::{Deadlines, Failure, Outcome};

use crate::lines::{End, for_each_line};
use crate::log::{Log, Patterns};
use crate::meter::Meter;
use crate::platform::{self, Exit, Guardian};
use crate::tree::Tree;

/// A process can fill a few megabytes in this time, which is how far it can overshoot its budget.
const POLL_INTERVAL: Duration = Duration::from_millis(2);
/// How long a process that was asked to end has to do so.
const GRACE: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Command,
    Worker,
}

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
    /// Disconnects when all output has been read.
    replies: Receiver<String>,
    log: Arc<Mutex<Log>>,
    began: Instant,
    pub meter: Meter,
}

impl Process {
    pub(crate) fn start(
        mut command: std::process::Command,
        kind: Kind,
        patterns: Patterns,
        meter: Meter,
    ) -> io::Result<Self> {
        let log = Arc::new(Mutex::new(Log::new(patterns)));
        let (sender, replies) = mpsc::sync_channel(4);
        let (stdout, stdout_end) = io::pipe()?;
        match kind {
            // One pipe keeps the lines in order, and the first cause before its fallout.
            Kind::Command => command.stdin(Stdio::null()).stderr(stdout_end.try_clone()?),
            Kind::Worker => {
                let (stderr, stderr_end) = io::pipe()?;
                drain(stderr, &log, &sender, false)?;
                command.stdin(Stdio::piped()).stderr(stderr_end)
            }
        };
        drain(stdout, &log, &sender, kind == Kind::Worker)?;
        platform::detach(command.stdout(stdout_end));
        let mut guardian = Guardian::start();
        let (child, tree) = Tree::spawn(command)?;
        let pids = tree.pids();
        if let Some(guardian) = &mut guardian {
            guardian.watch(child.id(), &pids);
        }
        Ok(Self { child, exit: None, tree, pids, guardian, replies, log, began: Instant::now(), meter })
    }

    pub(crate) fn log(&self) -> MutexGuard<'_, Log> {
        lock(&self.log)
    }

    /// The time since it started, or since its last request.
    pub(crate) fn elapsed(&self) -> Duration {
        self.began.elapsed()
    }

    pub(crate) fn is_running(&self) -> bool {
        self.exit.is_none()
    }

    /// Begins a trial in a warm worker.
    pub(crate) fn request(&mut self, line: &str) {
        self.log().clear();
        self.meter.host.restart(&self.pids);
        self.meter.gpus.restart();
        self.began = Instant::now();
        if let Some(stdin) = &mut self.child.stdin {
            // A worker that has died cannot be written to, and the next poll finds out why.
            let _ = stdin.write_all(format!("{line}\n").as_bytes());
        }
    }

    /// Waits for a moment, and enforces the budget and the deadlines.
    pub(crate) fn poll(&mut self, deadlines: &Deadlines) -> Option<Event> {
        let reply = match self.replies.recv_timeout(POLL_INTERVAL) {
            Err(RecvTimeoutError::Disconnected) => {
                std::thread::sleep(POLL_INTERVAL / 4);
                None
            }
            received => received.ok(),
        };
        self.sample();
        if reply.is_some() {
            self.meter.gpus.sample(&self.pids);
        }
        let exited = reply.is_none() && self.meter.over_budget().is_none() && self.has_exited();
        if exited {
            let exit = self.kill();
            // What it wrote just before it ended may still be in the pipe.
            return Some(self.replies.recv_timeout(GRACE * 2).map_or(Event::Exited(exit), Event::Reply));
        }
        let timeout = deadlines.trial_timeout.filter(|&timeout| self.elapsed() >= timeout);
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

    /// Reads the memory in use, and returns the resident size now.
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
        self.meter.gpus.sample_if_due(&self.pids);
        self.meter.host.sample(&self.pids, members_changed)
    }

    /// Asks the process to end, and after a short grace kills it and its descendants.
    pub(crate) fn end(&mut self) {
        if !self.is_running() {
            return;
        }
        if self.meter.over_budget().is_none() {
            // Before their parent dies, while its descendants can still be told by it.
            self.tree.scan();
            let asked = self.child.stdin.take().is_some() || platform::ask_to_end(&self.child);
            let began = Instant::now();
            while asked
                && began.elapsed() < GRACE
                && !self.has_exited()
                && self.sample() <= self.meter.host.capacity_bytes
            {
                std::thread::sleep(POLL_INTERVAL / 4);
            }
        }
        self.kill();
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

/// Reads `output` on a thread of its own, so that the child never blocks on a full pipe.
fn drain(
    output: impl Read + Send + 'static,
    log: &Arc<Mutex<Log>>,
    replies: &SyncSender<String>,
    carries_replies: bool,
) -> io::Result<()> {
    let (log, replies) = (Arc::clone(log), replies.clone());
    let read = move || {
        for_each_line(output, |line, end| {
            let reply = carries_replies.then(|| reply_start(line, end)).flatten();
            lock(&log).push(&line[..reply.unwrap_or(line.len())]);
            if let Some(start) = reply {
                let _ = replies.send(line[start + MARKER.len()..].to_owned());
            }
        });
    };
    std::thread::Builder::new().name("batchfit-output".into()).spawn(read).map(drop)
}

/// Half a reply is just the last words of a worker that died while writing it.
fn reply_start(line: &str, end: End) -> Option<usize> {
    let json = |start: usize| line[start + MARKER.len()..].trim();
    let start = line.match_indices(MARKER).map(|(start, _)| start).find(|&start| json(start).starts_with('{'))?;
    (end == End::Newline || serde_json::from_str::<serde_json::Value>(json(start)).is_ok()).then_some(start)
}

fn lock(log: &Mutex<Log>) -> MutexGuard<'_, Log> {
    log.lock().unwrap_or_else(PoisonError::into_inner)
}
