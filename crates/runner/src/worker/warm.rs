//! One trial in a worker that has loaded its model.

use batchfit_backend::protocol::{Reply, Request};
use batchfit_backend::{
    BackendError, Deadlines, Description, Measurement, Outcome, Peak, Pool, Purpose, StepReading, Trial,
};

use super::replies::{Awaited, Silence, broke_protocol, next_reply};
use super::{Settings, environment};
use crate::death;
use crate::process::Process;

pub(super) struct Warm {
    pub process: Process,
    pub description: Description,
    last_id: u64,
    /// A worker that cannot recover from a failure reports it first, and then exits.
    last_failed: bool,
    /// A failure may strand memory, and so cause the next.
    has_failed: bool,
    /// What it was started for. A confirmation's process has other allocator settings than a search's.
    pub purpose: Purpose,
}

/// How one request ended.
pub(super) enum Attempt {
    Judged(Outcome),
    /// The worker exited or hung, perhaps because of the trial before. Only a fresh worker can judge this size.
    LeftOver,
}

impl Warm {
    pub(super) fn new(process: Process, description: Description, purpose: Purpose) -> Self {
        Self { process, description, last_id: 0, last_failed: false, has_failed: false, purpose }
    }

    pub(super) fn is_unused(&self) -> bool {
        self.last_id == 0
    }

    fn send(&self, request: &Request) -> Result<(), BackendError> {
        self.process.send(&serde_json::to_string(request).map_err(BackendError::workload)?);
        Ok(())
    }

    /// Tells a worker of batchfit's own what it may hold, and what it holds now. A CUDA context grows with each kernel that
    /// is loaded, so the allocator's share of the budget is worked out again for each trial.
    fn tell_budget(&mut self) -> Result<(), BackendError> {
        let mut memory = self.description.memory.clone();
        let on_cpu = self.description.device.as_deref() == Some("cpu");
        for pool in &mut memory {
            let on_host = (on_cpu && pool.name == Pool::HOST).then(|| self.process.sample());
            pool.loaded_bytes = on_host.or(self.process.meter.gpus.held_of(&pool.name)).or(pool.loaded_bytes);
        }
        self.send(&Request::Budget { memory })
    }

    /// What the meter has seen of the trial so far, beside the worker's own peaks.
    fn read_step(&self, kept_bytes: i64, memory: Vec<Peak>) -> StepReading {
        let mut pass = Measurement::new();
        pass.memory = memory;
        let (so_far, pools) = (self.process.meter.conclude(Outcome::Fits(pass)), &self.description.memory);
        let share =
            |pool: &Pool| Some(so_far.measurement()?.peak_bytes(&pool.name)? as f64 / pool.capacity_bytes as f64);
        let smallest_pool = pools.iter().map(|pool| pool.capacity_bytes).min().unwrap_or(1);
        // With no reading, nothing shows that there is room.
        let peak = pools.iter().filter_map(share).reduce(f64::max).unwrap_or(f64::NAN);
        StepReading { peak, kept: kept_bytes as f64 / smallest_pool as f64 }
    }

    pub(super) fn attempt(
        &mut self,
        settings: &Settings,
        trial: &Trial,
        deadlines: &Deadlines,
    ) -> Result<Attempt, BackendError> {
        if settings.job_line.is_some() {
            self.tell_budget()?;
            self.send(&Request::Tell { allocations: trial.wants_allocations, steps: trial.stop_rule.is_some() })?;
        }
        self.last_id += 1;
        let request = Request::Trial { id: self.last_id, trial: trial.clone().into() };
        self.process.request(&serde_json::to_string(&request).map_err(BackendError::workload)?);
        let is_first = self.last_id == 1;
        let (mut recorded, mut allocations, mut steps, mut stopped) = (String::new(), None, Vec::new(), None);
        let reply = loop {
            match next_reply(&mut self.process, deadlines, Awaited::Result) {
                Ok(Reply::Recorded { part }) if settings.is_own() => recorded += &part,
                Ok(Reply::Allocated(told)) if settings.is_own() => allocations = Some(Box::new(told)),
                Ok(Reply::Stepped { kept_bytes, memory }) if let Some(rule) = trial.stop_rule => {
                    steps.push(self.read_step(kept_bytes, memory));
                    stopped = rule.judge(&steps).map(|reason| (steps.len() as u32, reason));
                    self.send(&Request::Proceed { is_enough: stopped.is_some() })?;
                }
                reply => break reply,
            }
        };
        let outcome = match reply {
            Ok(Reply::Result { id, judgement }) if id == self.last_id => judgement.into_outcome()?,
            Ok(Reply::Result { id, .. }) => {
                return Err(broke_protocol(format!("answered trial {} with the id {id}", self.last_id)));
            }
            Ok(_) => return Err(broke_protocol("sent another message where a `result` was due")),
            Err(Silence::Exited(_) | Silence::Hung(_)) if self.last_failed => return Ok(Attempt::LeftOver),
            Err(Silence::Exited(exit)) if !is_first && exit.code == Some(0) => return Ok(Attempt::LeftOver),
            Err(Silence::Exited(exit)) => death::judge(exit, &self.process.log(), "the worker", " without a result")?,
            Err(Silence::Ended(outcome)) => outcome,
            Err(Silence::Hung(outcome)) => {
                self.process.end();
                outcome
            }
            Err(Silence::Garbled(error)) => return Err(error),
        };
        let mut outcome = self.process.meter.conclude(outcome);
        match &mut outcome {
            Outcome::Fits(pass) => {
                (pass.recorded, pass.allocations, pass.stopped) = (recorded, allocations, stopped);
                settings.budget.lower_declared(&mut pass.memory);
                let is_unmetered = self.description.device.as_deref() != Some("cpu")
                    && pass.memory.iter().all(|peak| peak.pool == Pool::HOST);
                if let Some(maker) = self.process.unmetered_gpu().filter(|_| is_unmetered) {
                    settings.budget.require_metered(&[], maker)?;
                }
            }
            Outcome::OutOfMemory(failure) => {
                failure.doubtful = self.has_failed || (failure.suspected && !is_first);
                let on_host = self.description.device.as_deref() == Some("cpu");
                let filled_host = on_host || self.process.meter.host.over_budget().is_some();
                if settings.is_own() && trial.purpose == Purpose::Confirm && filled_host {
                    environment::explain_fragmentation(&settings.launch, failure);
                }
            }
            _ => {}
        }
        self.last_failed = outcome.failure().is_some();
        self.has_failed |= matches!(outcome, Outcome::OutOfMemory(_));
        Ok(Attempt::Judged(outcome))
    }
}
