//! What the trials of a command share during one search.

use std::path::PathBuf;

use batchfit_backend::command_line::{CONFIG_PLACEHOLDER, SIZE_PLACEHOLDERS};
use batchfit_backend::{BackendError, Deadlines, Description, Outcome, Purpose, Trial};
use batchfit_memory::Gpu;

use super::Settings;
use super::config::{ConfigCopy, was_read};
use super::passes::Passes;
use super::passing::Terms;
use super::steps::{PROGRESS_VARIABLE, Steps};
use super::trial::Run;
use crate::meter::{GpuMeter, Limits, Meter};
use crate::pipes::Kind;
use crate::process::Process;
use crate::secrets::Secrets;
use crate::workspace::{TMP_PLACEHOLDER, Workspace, hides_its_queue, launcher_in};

const MOST_TIMES_LONGER: u32 = 4;

#[derive(Debug)]
pub(super) struct Session {
    pub description: Description,
    limits: Limits,
    gpus: Vec<Gpu>,
    workspace: Workspace,
    config: Option<ConfigCopy>,
    /// Where the last trial's copy of it lies.
    config_copy: Option<PathBuf>,
    passes: Passes,
    pub secrets: Secrets,
}

impl Session {
    pub(super) fn open(settings: &Settings) -> Result<Self, BackendError> {
        let Settings { launch, budget, files, .. } = settings;
        if settings.ok_steps == Some(0) {
            return Err(BackendError::usage("ok-steps must be at least 1; 2 or more meet the optimizer's state"));
        }
        let has_goal = settings.patterns.ok.is_some() || settings.ok_steps.is_some();
        if settings.ok_after.is_some() && !has_goal && hides_its_queue(launch) {
            return Err(BackendError::usage(
                "sbatch, or a quiet srun, does not say when its job waits in the queue, so --ok-after could pass a job that \
                 never ran; use srun without --quiet, or add --ok-pattern",
            ));
        }
        let (allowance, mut description) = (budget.fix(launch), Description::new());
        allowance.gpus.require_device()?;
        let limits = allowance.apply(&mut description, &[])?;

        let config = settings.config.read()?;
        let names_config = launch.holds(CONFIG_PLACEHOLDER);
        if names_config && config.is_none() {
            return Err(BackendError::usage(
                "{config} stands for a copy of a file; name it with --config FILE --key PATH",
            ));
        }
        let uses_tmp = launch.holds(TMP_PLACEHOLDER) || !settings.config.tmp_keys.is_empty();
        let mut workspace =
            Workspace::open(files, launch, uses_tmp, config.as_ref().map(|config| config.path.as_path()))?;
        if config.is_some() {
            workspace.reset()?;
        }
        if config.as_ref().is_some_and(|config| !names_config && workspace.shadow_of(&config.path).is_none()) {
            return Err(BackendError::usage(
                "the config is in no shadow, so the command would read the real one; pass it {config} instead",
            ));
        }
        let secrets = Secrets::of(launch).with_values(config.iter().flat_map(ConfigCopy::texts));
        let gpus = allowance.gpus.visible().to_vec();
        Ok(Self { description, limits, gpus, workspace, config, config_copy: None, passes: Passes::default(), secrets })
    }

    pub(super) fn run(
        &mut self,
        settings: &Settings,
        trial: &Trial,
        deadlines: &Deadlines,
    ) -> Result<Outcome, BackendError> {
        let mut may_repeat_for_timing = true;
        loop {
            let mut run = self.start(settings, trial, deadlines)?;
            let result = run.finish(deadlines);
            run.process.end();
            self.workspace.check_launchers()?;
            let mut pass = match result {
                Ok(Outcome::Fits(pass)) => pass,
                Ok(failure) => return Ok(self.workspace.with_real_paths(failure)),
                Err(error) => {
                    self.workspace.recover(error, &settings.launch)?;
                    continue;
                }
            };
            if run.process.spoiled_timing(&pass) && std::mem::take(&mut may_repeat_for_timing) {
                continue;
            }
            self.check_config_was_read()?;
            settings.budget.lower_declared(&mut pass.memory);
            if let Some(launcher) = launcher_in(&settings.launch).filter(|_| !run.process.showed_work()) {
                settings.budget.require_declared(&pass.memory, launcher)?;
            }
            if let Some(maker) = run.process.unmetered_gpu() {
                settings.budget.require_metered(&pass.memory, maker)?;
            }
            return Ok(self.passes.admit(trial.size, pass, run.process.meter.total_bytes()));
        }
    }

    fn check_config_was_read(&self) -> Result<(), BackendError> {
        match (&self.config, &self.config_copy) {
            (Some(config), Some(copy)) if config.holds_size() && !was_read(copy) => {
                Err(BackendError::workload(format!(
                    "the command never read the copy of {}, so the size did not reach it. It may read the real file by an \
                 absolute path, or may still have been loading; pass it {{config}}, or a path from the working folder",
                    config.path.display()
                )))
            }
            _ => Ok(()),
        }
    }

    fn start(&mut self, settings: &Settings, trial: &Trial, deadlines: &Deadlines) -> Result<Run, BackendError> {
        self.workspace.reset()?;
        let (mut launch, size) = (settings.launch.clone(), trial.size.to_string());
        SIZE_PLACEHOLDERS.iter().for_each(|placeholder| launch.fill(placeholder, &size));
        if let Some(config) = &self.config {
            let copy = self.config_copy.insert(config.write(trial.size, &self.workspace)?);
            launch.fill(CONFIG_PLACEHOLDER, &copy.to_string_lossy());
        }
        let mut command = self.workspace.command(&launch);
        command.env("BATCHFIT_SIZE", size).env_remove(PROGRESS_VARIABLE);
        let wanted = settings.ok_steps.map(|steps| wanted_steps(steps, trial));
        let progress = self.workspace.notes().join("steps.jsonl");
        let steps = wanted.map(|wanted| Steps::create(&progress).map(|steps| (steps, wanted))).transpose();
        let steps = steps.map_err(BackendError::usage)?;
        command.envs(wanted.map(|_| (PROGRESS_VARIABLE, progress)));
        command.env("BATCHFIT_ACCUMULATES", if trial.accumulates { "1" } else { "0" });
        command.env("BATCHFIT_STEPS", wanted.unwrap_or(trial.steps).to_string());

        let mut meter = Meter::new(self.limits.host_bytes, GpuMeter::new(&self.gpus, deadlines));
        meter.hold_to(self.limits.clone());
        let process = Process::start(command, self.workspace.guard(), Kind::Command, settings.patterns.clone(), meter)
            .map_err(|error| launch.cannot_start(&error))?;
        let terms = Terms {
            has_goal: settings.patterns.ok.is_some() || steps.is_some(),
            ok_after: settings.ok_after,
            is_confirmation: trial.purpose == Purpose::Confirm,
            expected_bytes: self.passes.expected_bytes(trial.size),
        };
        Ok(Run { process, steps, terms, smaller_passed: self.passes.any_below(trial.size) })
    }
}

/// The user's count for a search trial, and more for a confirmation or a timing.
fn wanted_steps(ok_steps: u32, trial: &Trial) -> u32 {
    if trial.times_longer == 1 {
        return ok_steps;
    }
    // The longest confirmations are long enough as they are.
    ok_steps.saturating_mul(trial.times_longer.min(MOST_TIMES_LONGER)).max(trial.steps)
}
