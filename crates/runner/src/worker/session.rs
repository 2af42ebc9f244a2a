//! Starts a worker, keeps it warm, and runs trials in it.

use batchfit_backend::{
    BackendError, Deadlines, Description, ErrorKind, Failure, Outcome, PhaseTime, Pool, Purpose, Trial,
};

use super::replies::{await_ready, require_honoured};
use super::warm::{Attempt, Warm};
use super::{Settings, environment};
use crate::budget::Allowance;
use crate::meter::{GpuMeter, Meter};
use crate::pipes::Kind;
use crate::process::Process;
use crate::workspace::{TMP_PLACEHOLDER, Workspace, launcher_in};

pub(super) struct Session {
    /// First, so that the process has ended before its folders are removed.
    warm: Option<Warm>,
    allowance: Allowance,
    workspace: Workspace,
    /// Where the time has gone, until it is asked for.
    pub phases: Vec<PhaseTime>,
}

impl Session {
    pub(super) fn open(settings: &Settings) -> Result<Self, BackendError> {
        let Settings { launch, budget, files, .. } = settings;
        let workspace = Workspace::open(files, launch, launch.holds(TMP_PLACEHOLDER), None)?;
        Ok(Self { warm: None, allowance: budget.fix(launch), workspace, phases: Vec::new() })
    }

    pub(super) fn describe(&mut self, settings: &Settings, deadlines: &Deadlines) -> Result<Description, BackendError> {
        let warm = match self.warm.take().filter(|warm| warm.process.is_running()) {
            Some(warm) => warm,
            None => self.start(settings, settings.first_purpose, deadlines)?,
        };
        Ok(self.warm.insert(warm).description.clone())
    }

    pub(super) fn run(
        &mut self,
        settings: &Settings,
        trial: &Trial,
        deadlines: &Deadlines,
    ) -> Result<Outcome, BackendError> {
        let follows_on = trial.place_in_series > Some(0);
        let wants_fresh = (trial.purpose == Purpose::Confirm && !follows_on) || trial.afresh;
        let suits = |warm: &Warm| (!wants_fresh || warm.is_unused()) && warm.purpose == trial.purpose;
        let mut kept = self.warm.take().filter(|warm| suits(warm) && warm.process.is_running());
        let (mut trial, mut may_repeat_for_timing) = (trial.clone(), true);
        loop {
            let lost_files = kept.is_some() && self.workspace.undo_trial()?;
            let mut warm = match kept.take().map_or_else(|| self.start(settings, trial.purpose, deadlines), Ok) {
                Ok(warm) => warm,
                Err(error) if error.kind() == ErrorKind::Cancelled => return Ok(Outcome::Cancelled),
                Err(error) if error.kind() == ErrorKind::WeightsTooLarge => {
                    return Ok(Outcome::OutOfMemory(Failure::new(error)));
                }
                Err(error) => return Err(error),
            };
            let attempt = warm.attempt(settings, &trial, deadlines);
            let rest = if matches!(attempt, Ok(Attempt::Judged(Outcome::Fits(_)))) { "clean-up" } else { "failing" };
            self.phases.extend(warm.process.stopwatch.finish("steps", rest));
            self.workspace.check_launchers()?;
            match attempt {
                Ok(Attempt::Judged(Outcome::Fits(pass)))
                    if warm.process.spoiled_timing(&pass) && std::mem::take(&mut may_repeat_for_timing) => {}
                // Noting allocations takes memory too. A worker that lives on has already tried again without that.
                Ok(Attempt::Judged(Outcome::OutOfMemory(_)))
                    if trial.wants_allocations && !warm.process.is_running() =>
                {
                    trial.wants_allocations = false;
                }
                Ok(Attempt::Judged(outcome)) => {
                    self.warm = (trial.purpose != Purpose::Confirm || trial.place_in_series.is_some()).then_some(warm);
                    return Ok(self.workspace.with_real_paths(outcome));
                }
                Ok(Attempt::LeftOver) => {}
                // It may have counted on a file that its last trial wrote.
                Err(_) if lost_files => {}
                Err(error) => self.workspace.recover(error, &settings.launch)?,
            }
        }
    }

    fn start(&mut self, settings: &Settings, purpose: Purpose, deadlines: &Deadlines) -> Result<Warm, BackendError> {
        loop {
            self.workspace.reset()?;
            let loaded = self.load(settings, purpose, deadlines);
            self.workspace.check_launchers()?;
            match loaded {
                Ok(mut warm) => {
                    self.phases.extend(warm.process.stopwatch.finish("load", "build"));
                    self.workspace.keep_changes();
                    return Ok(warm);
                }
                Err(error) => self.workspace.recover(error, &settings.launch)?,
            }
        }
    }

    fn load(&self, settings: &Settings, purpose: Purpose, deadlines: &Deadlines) -> Result<Warm, BackendError> {
        let (Self { allowance, workspace, .. }, launch) = (self, &settings.launch);
        let mut command = workspace.command(launch);
        command.envs(settings.passing_env.iter().cloned());
        environment::tell_run(&mut command, &settings.run)?;
        let value = settings.value.clone().transpose()?;
        if settings.is_own() {
            environment::prepare(&mut command, launch, purpose, allowance.host_without_gpu()?)?;
        } else {
            // Only for the user's worker: batchfit's own explain a missing device themselves, and more exactly.
            allowance.gpus.require_device()?;
        }
        let meter = Meter::new(allowance.host_while_loading()?, GpuMeter::new(allowance.gpus.visible(), deadlines));
        let mut process = Process::start(command, workspace.guard(), Kind::Worker, settings.patterns.clone(), meter)
            .map_err(|error| launch.cannot_start(&error))?;
        if settings.is_watched_loosely {
            process.watch_loosely();
        }
        settings.job_line.iter().for_each(|line| process.send(&line(&settings.run)));
        value.iter().for_each(|line| process.send(line));
        let mut description = await_ready(&mut process, deadlines)?;
        if !settings.is_own() {
            require_honoured(&settings.run, &description)?;
        }
        description.heap_fragments = environment::has_glibcs_defaults(launch);
        description.confirmations_fragment = settings.is_own() && description.heap_fragments;
        if let Some(launcher) = launcher_in(launch).filter(|_| description.memory.is_empty() && !process.showed_work())
        {
            settings.budget.require_declared(&[], launcher)?;
        }

        let held: Vec<_> = process.meter.gpus.touched().collect();
        let budget = settings.budget.leaving_room_for_ranks(&settings.run, &description);
        process.meter.hold_to(allowance.under(budget).apply(&mut description, &held)?);
        process.meter.caps_itself = settings.job_line.is_some();
        let loaded_bytes = process.sample() + process.meter.unseen_unified_bytes();
        for pool in &mut description.memory {
            if pool.name == Pool::HOST {
                pool.loaded_bytes = pool.loaded_bytes.max(Some(loaded_bytes));
            }
            if pool.loaded_bytes > Some(pool.capacity_bytes) {
                let message = format!("the loaded model takes more of {} than the budget allows", pool.name);
                return Err(BackendError::new(ErrorKind::WeightsTooLarge, message));
            }
        }
        Ok(Warm::new(process, description, purpose))
    }
}
