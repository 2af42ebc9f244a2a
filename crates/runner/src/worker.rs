//! The search's side of the worker protocol.

use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use batchfit_backend::protocol::{self, Reply, Request};
use batchfit_backend::{
    BackendError, Deadlines, Description, ErrorKind, Failure, Outcome, Pool, Purpose, Trial, TrialBackend,
};

use crate::budget::{Allowance, Budget};
use crate::launch::Launch;
use crate::log::{Patterns, compile, is_certain, shorten};
use crate::meter::{GpuMeter, Meter};
use crate::pipes::Kind;
use crate::platform::Exit;
use crate::process::{Event, Process};
use crate::{death, isolate};

/// How long a worker has to answer after logging a failure, or to exit after closing its stdout.
const HANG_PATIENCE: Duration = Duration::from_secs(5);

/// A program that speaks the worker protocol. It stays warm between trials, is started again when it dies, and is
/// started afresh for a confirmation. Dropping this ends it; a clone has the same settings and a process of its own.
#[must_use]
pub struct Worker {
    launch: Launch,
    /// Whether it is batchfit's own, and so keeps the budget itself.
    is_own: bool,
    /// Sent first, to an interpreter that is to become a worker.
    greeting: Option<Arc<str>>,
    budget: Budget,
    patterns: Patterns,
    deadlines: Deadlines,
    allowance: Option<Allowance>,
    warm: Option<Warm>,
}

struct Warm {
    process: Process,
    description: Description,
    last_id: u64,
    /// A worker that cannot recover from a failure reports it first, and then exits.
    last_failed: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Awaited {
    Ready,
    Result,
}

/// What came instead of a reply.
enum Silence {
    Exited(Exit),
    Ended(Outcome),
    /// It logged this failure and hung, as ranks do when one of them has died.
    Hung(Outcome),
    Garbled(BackendError),
}

impl Worker {
    /// The worker that `program` starts. No shell reads the arguments.
    pub fn new(program: impl Into<OsString>, args: impl IntoIterator<Item: Into<OsString>>) -> Self {
        Self::launching(Launch::new(program, args), false)
    }

    /// A worker of batchfit's own in another language. It reads `greeting` first, and is told its budget once ready.
    #[doc(hidden)]
    pub fn interpreted(program: OsString, args: &[&str], greeting: &str) -> Self {
        let worker = Self::launching(Launch::new(program, args), true).with_env(isolate::WORKER_NAME, "interpreted");
        Self { greeting: Some(greeting.into()), ..worker }
    }

    pub(crate) fn launching(launch: Launch, is_own: bool) -> Self {
        let (budget, patterns, deadlines) = Default::default();
        Self { launch, is_own, greeting: None, budget, patterns, deadlines, allowance: None, warm: None }
    }

    /// Sets the memory budget.
    pub fn with_budget(self, budget: Budget) -> Self {
        Self { budget, allowance: None, warm: None, ..self }
    }

    /// Sets an environment variable of the worker.
    pub fn with_env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.launch.env.push((name.into(), value.into()));
        Self { allowance: None, warm: None, ..self }
    }

    /// Counts the worker's death as out of memory if a line of its output matches this regular expression.
    pub fn with_oom_pattern(mut self, pattern: &str) -> Result<Self, BackendError> {
        self.patterns.out_of_memory = Some(compile(pattern)?);
        Ok(Self { warm: None, ..self })
    }

    fn start(&mut self, purpose: Purpose) -> Result<Warm, BackendError> {
        let allowance = self.allowance.get_or_insert_with(|| self.budget.fix(&self.launch));
        let mut command = self.launch.command();
        if self.is_own {
            isolate::prepare(&mut command, &self.launch, purpose, allowance.host_without_gpu()?)?;
        } else {
            // A backend of this program knows better why it cannot reach a device.
            allowance.gpus.require_device()?;
        }
        let gpus = GpuMeter::new(allowance.gpus.visible(), &self.deadlines);
        let meter = Meter::new(allowance.host_while_loading()?, gpus);
        let mut process = Process::start(command, Kind::Worker, self.patterns.clone(), meter)
            .map_err(|error| self.launch.cannot_start(&error))?;
        self.greeting.iter().for_each(|greeting| process.send(greeting));
        let mut description = await_ready(&mut process, &self.deadlines)?;

        let held: Vec<_> = process.meter.gpus.touched().collect();
        process.meter.hold_to(allowance.apply(&mut description, &held)?);
        let loaded_bytes = process.sample();
        for pool in &mut description.memory {
            if pool.name == Pool::HOST {
                pool.loaded_bytes = pool.loaded_bytes.max(Some(loaded_bytes));
            }
            if pool.loaded_bytes > Some(pool.capacity_bytes) {
                let message = format!("the loaded model takes more of {} than the budget allows", pool.name);
                return Err(BackendError::new(ErrorKind::WeightsTooLarge, message));
            }
        }
        if self.greeting.is_some() {
            let budget = Request::Budget { memory: description.memory.clone() };
            process.send(&serde_json::to_string(&budget).map_err(BackendError::workload)?);
        }
        Ok(Warm { process, description, last_id: 0, last_failed: false })
    }

    fn warm_or_started(&mut self, purpose: Purpose) -> Result<Warm, BackendError> {
        match self.warm.take().filter(|warm| purpose != Purpose::Confirm && warm.process.is_running()) {
            Some(warm) => Ok(warm),
            None => self.start(purpose),
        }
    }
}

impl TrialBackend for Worker {
    fn describe(&mut self) -> Result<Description, BackendError> {
        let warm = self.warm_or_started(Purpose::Search)?;
        Ok(self.warm.insert(warm).description.clone())
    }

    fn run(&mut self, trial: &Trial) -> Result<Outcome, BackendError> {
        let mut warm = match self.warm_or_started(trial.purpose) {
            Ok(warm) => warm,
            Err(error) if error.kind() == ErrorKind::Cancelled => return Ok(Outcome::Cancelled),
            Err(error) if error.kind() == ErrorKind::WeightsTooLarge => {
                return Ok(Outcome::OutOfMemory(Failure::new(error)));
            }
            Err(error) => return Err(error),
        };
        warm.last_id += 1;
        let request = Request::Trial { id: warm.last_id, trial: trial.clone() };
        warm.process.request(&serde_json::to_string(&request).map_err(BackendError::workload)?);
        let reply = next_reply(&mut warm.process, &self.deadlines, Awaited::Result);
        // A confirmation's process has other allocator settings than a search's.
        let stays_warm = reply.is_ok() && trial.purpose != Purpose::Confirm;
        let may_be_left_over = match &reply {
            Err(Silence::Exited(exit)) => warm.last_failed || (warm.last_id > 1 && exit.code == Some(0)),
            Err(Silence::Hung(_)) => warm.last_failed,
            _ => false,
        };
        // This end may belong to the trial before, so only a fresh worker can tell.
        if may_be_left_over {
            drop(warm);
            return self.run(trial);
        }
        let outcome = match reply {
            Ok(Reply::Result { id, judgement }) if id == warm.last_id => judgement.into_outcome()?,
            Ok(Reply::Result { id, .. }) => {
                return Err(broke_protocol(format!("answered trial {} with the id {id}", warm.last_id)));
            }
            Ok(_) => return Err(broke_protocol("sent another message where a `result` was due")),
            Err(Silence::Exited(exit)) => death::judge(exit, &warm.process.log(), "the worker", " without a result")?,
            Err(Silence::Ended(outcome) | Silence::Hung(outcome)) => outcome,
            Err(Silence::Garbled(error)) => return Err(error),
        };
        warm.last_failed = outcome.failure().is_some();
        let mut outcome = warm.process.meter.conclude(outcome);
        if let Outcome::Fits(pass) = &mut outcome {
            self.budget.lower_declared(&mut pass.memory);
        }
        if let Outcome::OutOfMemory(failure) = &mut outcome
            && self.is_own
            && trial.purpose == Purpose::Confirm
            && (warm.description.device.as_deref() == Some("cpu") || warm.process.meter.host.over_budget().is_some())
        {
            isolate::explain_fragmentation(&self.launch, failure);
        }
        self.warm = stays_warm.then_some(warm);
        Ok(outcome)
    }

    fn set_deadlines(&mut self, deadlines: Deadlines) {
        self.deadlines = deadlines;
    }

    fn identity(&self) -> Option<String> {
        // A copy of this program is told its workload apart from the arguments, which are this run's own flags.
        let launch = if self.is_own { Launch { args: Vec::new(), ..self.launch.clone() } } else { self.launch.clone() };
        Some(format!("{} {:?}", launch.identity(), (&self.budget, &self.patterns, &self.greeting)))
    }
}

impl Clone for Worker {
    fn clone(&self) -> Self {
        let (budget, patterns) = (self.budget.clone(), self.patterns.clone());
        Self { budget, patterns, greeting: self.greeting.clone(), ..Self::launching(self.launch.clone(), self.is_own) }
    }
}

impl std::fmt::Debug for Worker {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter
            .debug_struct("Worker")
            .field("launch", &self.launch)
            .field("budget", &self.budget)
            .finish_non_exhaustive()
    }
}

fn await_ready(process: &mut Process, deadlines: &Deadlines) -> Result<Description, BackendError> {
    let outcome = match next_reply(process, deadlines, Awaited::Ready) {
        Ok(Reply::Ready { protocol: protocol::VERSION, description }) => return Ok(description),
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

fn next_reply(process: &mut Process, deadlines: &Deadlines, awaited: Awaited) -> Result<Reply, Silence> {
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
                Some(Ok(reply)) => return Ok(reply),
                Some(Err(error)) => {
                    let what = format!("sent a reply that cannot be read ({error}): {}", shorten(&text));
                    return Err(Silence::Garbled(broke_protocol(what)));
                }
            },
        }
    }
}

fn broke_protocol(what: impl std::fmt::Display) -> BackendError {
    BackendError::workload(format!("the worker broke the protocol: it {what}"))
}
