//! A child's standard streams. Each has a thread of its own, so that neither side ever blocks on a full pipe.

use std::io::{self, Read, Write};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use batchfit_backend::protocol::MARKER;

use crate::lines::{End, for_each_line};
use crate::log::{Log, Patterns};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Command,
    Worker,
}

pub(crate) struct Pipes {
    requests: Option<Sender<String>>,
    /// Locked only so that a `Worker` is `Sync`.
    replies: Mutex<Receiver<String>>,
    stdout: JoinHandle<()>,
    log: Arc<Mutex<Log>>,
}

impl Pipes {
    pub(crate) fn connect(command: &mut Command, kind: Kind, patterns: Patterns) -> io::Result<Self> {
        let log = Arc::new(Mutex::new(Log::new(patterns)));
        let (sender, replies) = mpsc::sync_channel(4);
        let (stdout, stdout_end) = io::pipe()?;
        let requests = match kind {
            Kind::Command => {
                // One pipe keeps the lines in order, and the first cause before its fallout.
                command.stdin(Stdio::null()).stderr(stdout_end.try_clone()?);
                None
            }
            Kind::Worker => {
                let ((stdin_end, stdin), (stderr, stderr_end)) = (io::pipe()?, io::pipe()?);
                command.stdin(stdin_end).stderr(stderr_end);
                drain(stderr, &log, &sender, false)?;
                Some(feed(stdin)?)
            }
        };
        command.stdout(stdout_end);
        Ok(Self {
            requests,
            replies: Mutex::new(replies),
            stdout: drain(stdout, &log, &sender, kind == Kind::Worker)?,
            log,
        })
    }

    pub(crate) fn log(&self) -> MutexGuard<'_, Log> {
        lock(&self.log)
    }

    pub(crate) fn send(&self, line: &str) {
        if let Some(requests) = &self.requests {
            // A worker that has died cannot be written to, and the next poll finds out why.
            let _ = requests.send(format!("{line}\n"));
        }
    }

    /// Closes a worker's stdin, and returns whether it was open.
    pub(crate) fn close_stdin(&mut self) -> bool {
        self.requests.take().is_some()
    }

    /// A worker's next line, from its marker on. `Disconnected` means that all output has been read.
    pub(crate) fn next_reply(&self, patience: Duration) -> Result<String, RecvTimeoutError> {
        lock(&self.replies).recv_timeout(patience)
    }

    pub(crate) fn stdout_is_closed(&self) -> bool {
        self.stdout.is_finished()
    }
}

fn feed(mut stdin: impl Write + Send + 'static) -> io::Result<Sender<String>> {
    let (sender, lines) = mpsc::channel::<String>();
    let write = move || lines.iter().try_for_each(|line| stdin.write_all(line.as_bytes()));
    thread::Builder::new().name("batchfit-input".into()).spawn(write).map(|_| sender)
}

fn drain(
    output: impl Read + Send + 'static,
    log: &Arc<Mutex<Log>>,
    replies: &SyncSender<String>,
    carries_replies: bool,
) -> io::Result<JoinHandle<()>> {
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
    thread::Builder::new().name("batchfit-output".into()).spawn(read)
}

/// In mid-line, a marker without an object is only a mention. Half a reply is just the last words of a worker that
/// died while writing it.
fn reply_start(line: &str, end: End) -> Option<usize> {
    let json = |start: usize| line[start + MARKER.len()..].trim();
    let object = line.match_indices(MARKER).map(|(start, _)| start).find(|&start| json(start).starts_with('{'));
    match end {
        End::Newline => object.or(line.starts_with(MARKER).then_some(0)),
        End::Cut => object.filter(|&start| serde_json::from_str::<serde_json::Value>(json(start)).is_ok()),
    }
}

fn lock<T>(log: &Mutex<T>) -> MutexGuard<'_, T> {
    log.lock().unwrap_or_else(PoisonError::into_inner)
}
