//! Waits for a worker's replies, and judges what comes instead.

use std::time::Duration;

use batchfit_backend::protocol::{self, ALWAYS_HONOURED, Reply};
use batchfit_backend::{BackendError, Deadlines, Description, ErrorKind, Outcome, Run};

use crate::death;
use crate::log::{is_certain, shorten};
use crate::platform::Exit;
use crate::process::{Event, Process};

/// How long a worker has to answer after logging a failure, or to exit after closing its stdout.
const HANG_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Awaited {
    Ready,
    Result,
}

/// What came instead of a reply.
pub(super) enum Silence {
    Exited(Exit),
    Ended(Outcome),
    /// It logged this failure and hung, as ranks do when one of them has died.
    Hung(Outcome),
    Garbled(BackendError),
}

pub(super) fn await_ready(process: &mut Process, deadlines: &Deadlines) -> Result<Description, BackendError> {
    let outcome = match next_reply(process, deadlines, Awaited::Ready) {
        Ok(Reply::Ready { protocol: protocol::VERSION, description }) => return Ok(*description),
        Ok(Reply::Ready { protocol, .. }) => {
            let version = protocol::VERSION;
            return Err(BackendError::workload(format!(
                "the worker speaks protocol {protocol}, and this batchfit speaks {version}; upgrade batchfit"
            )));
        }
        Ok(Reply::Failed(judgement)) => return Err(judgement.into_load_error()),
        Ok(_) => return Err(broke_protocol("sent a `result` before `ready`")),
        Err(Silence::Garbled(error)) => return Err(error),
        Err(Silence::Exited(exit)) => death::judge(exit, &process.log(), "the worker", " before it sent `ready`")?,
        Err(Silence::Ended(outcome) | Silence::Hung(outcome)) => outcome,
    };
    Err(match outcome {
        Outcome::Cancelled => BackendError::new(ErrorKind::Cancelled, "the search ended while the model was loading"),
        Outcome::OutOfMemory(failure) => BackendError::new(ErrorKind::WeightsTooLarge, failure.message),
        Outcome::TimedOut(_) => BackendError::workload(death::with_last_words(
            "the worker did not send `ready` within the trial timeout (raise it if the model loads slowly)".into(),
            &process.log(),
        )),
        _ => BackendError::workload(death::with_last_words("the worker failed while loading".into(), &process.log())),
    })
}

pub(super) fn next_reply(process: &mut Process, deadlines: &Deadlines, awaited: Awaited) -> Result<Reply, Silence> {
    let mut hanging_since = None;
    loop {
        match process.poll(deadlines) {
            None => {
                // A loader may run out of memory on purpose, to learn how much there is.
                let failure = process.log().size_failure().filter(is_certain).filter(|_| awaited == Awaited::Result);
                let now = process.clock.awake();
                if (failure.is_some() || process.stdout_is_closed())
                    && now >= *hanging_since.get_or_insert(now) + HANG_PATIENCE
                {
                    let closed = death::with_last_words("closed its stdout without exiting".into(), &process.log());
                    return Err(failure.map_or_else(|| Silence::Garbled(broke_protocol(closed)), Silence::Hung));
                }
            }
            Some(Event::Exited(exit)) => return Err(Silence::Exited(exit)),
            Some(Event::Ended(outcome)) => return Err(Silence::Ended(outcome)),
            // Read as a stream, because another thread may print between the object and its newline.
            Some(Event::Reply(text)) => match serde_json::Deserializer::from_str(&text).into_iter().next() {
                Some(Ok(Reply::Unknown | Reply::Memory { .. })) | None => {}
                Some(Ok(Reply::MeasureFromHere)) => process.restart_peaks(),
                Some(Ok(Reply::Phase { name })) => process.stopwatch.end_phase(&name),
                Some(Ok(reply)) => return Ok(reply),
                Some(Err(error)) => {
                    let what = format!("sent a reply that cannot be read ({error}): {}", shorten(&text));
                    return Err(Silence::Garbled(broke_protocol(what)));
                }
            },
        }
    }
}

pub(super) fn broke_protocol(what: impl std::fmt::Display) -> BackendError {
    BackendError::workload(format!("the worker broke the protocol: it {what}"))
}

/// Refuses a setting that a worker does not say it reads: its trials would be those of another run.
pub(super) fn require_honoured(run: &Run, description: &Description) -> Result<(), BackendError> {
    let is_read = |name: &str| ALWAYS_HONOURED.contains(&name) || description.settings.iter().any(|read| read == name);
    let Some((name, _)) = run.clone().as_used().given().into_iter().find(|(name, _)| !is_read(name)) else {
        return Ok(());
    };
    Err(BackendError::usage(format!(
        "--{} would not reach the worker's step; set that in the program, or have it read `run.{name}` and list \
         \"{name}\" in the `settings` of its `ready` (in Rust, `Description::with_settings`)",
        name.replace('_', "-")
    )))
}
