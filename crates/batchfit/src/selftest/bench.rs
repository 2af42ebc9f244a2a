//! Loads each backend in turn, and puts it through the checks.

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;

use batchfit_backend::{BackendError, Deadlines, Description, Device, ErrorKind, Mode};
use batchfit_runner::{Budget, Command, Worker, why_unguarded};
use batchfit_spec::ShapeSpec;

use super::report::{Finding, Sheet};
use super::trials::{Trials, told};
use super::{ballast, known, third_party, transformer};
use crate::{Backend, Given, Launcher, PyTorchSettings, Workload};

/// Several times what any check needs.
const ROOMY_BYTES: u64 = 4 << 30;
const DECOY_TEXT: &str = "untouched";

/// What the checks of one self-test share.
pub(super) struct Bench<'a> {
    pub launcher: &'a Launcher,
    pub device: Device,
    pub python: Option<OsString>,
    pub deadlines: Deadlines,
    pub script: PathBuf,
    /// A file outside every place where a guarded trial may write.
    pub decoy: PathBuf,
}

impl Bench<'_> {
    pub(super) fn check_own_backends(&self, sheet: &mut Sheet<'_>) {
        // Beside an absent GPU, its passes would hide that nothing ran there.
        if matches!(self.device, Device::Auto | Device::Cpu) {
            let plain = |bytes| Ok(self.launcher.plain_ballast().with_budget(budget(bytes).with_device(Device::Cpu)));
            self.check_ballast(sheet, "host", plain);
        }
        for backend in Backend::built_in() {
            let workload = Workload::ballast().with_mode(Mode::Infer);
            self.check_ballast(sheet, &backend.to_string(), |bytes| self.worker(workload.clone(), backend, bytes));
        }
        let in_pytorch = |bytes| {
            let workload = Workload::load(&format!("{}:build", self.script.display())).map_err(BackendError::usage)?;
            self.worker(workload.with_mode(Mode::Infer), Backend::PyTorch, bytes)
        };
        if let Some(description) = self.check_ballast(sheet, "pytorch", in_pytorch) {
            self.check_estimate(sheet);
            self.check_command(sheet, &description.device.unwrap_or_default());
        }
    }

    /// `worker` runs the model of known size under a budget of so many bytes. Returns what it says of itself, if it is here.
    fn check_ballast(
        &self,
        sheet: &mut Sheet<'_>,
        subject: &str,
        worker: impl Fn(u64) -> Result<Worker, BackendError>,
    ) -> Option<Description> {
        subject.clone_into(&mut sheet.subject);
        let load = |bytes, unguarded| {
            let worker = worker(bytes)?.with_env(ballast::DECOY_VARIABLE, &self.decoy).with_unguarded(unguarded);
            Trials::load(worker, ballast::SHAPES.parse().ok(), Mode::Infer, &self.deadlines)
        };
        let mut roomy = self.start(sheet, || self.lay_decoy().and_then(|()| load(ROOMY_BYTES, true)))?;
        let (can_overwrite, description) = (!self.decoy_is_intact(), roomy.description.clone());
        if let Some(fixed_bytes) = known::allocation(sheet, &mut roomy) {
            known::running_out(sheet, &mut roomy, fixed_bytes);
            drop(roomy);
            if let Some(mut tight) = known::budget(sheet, &|bytes| load(bytes, true), fixed_bytes) {
                known::search(sheet, &mut tight);
            }
        }
        self.check_guard(sheet, can_overwrite, || load(ROOMY_BYTES, false));
        Some(description)
    }

    pub(super) fn check_worker(
        &self,
        sheet: &mut Sheet<'_>,
        (program, args): (&OsString, &[OsString]),
        shapes: Option<&ShapeSpec>,
        memory: Option<u64>,
    ) {
        sheet.subject = "worker".to_owned();
        let load = |worker: Worker, bytes: Option<u64>| {
            let bytes = bytes.into_iter().chain(memory).min();
            let worker = worker.with_budget(Budget::new().with_device(self.device).given(bytes, Budget::with_memory));
            Trials::load(worker, shapes.cloned(), Mode::Train, &self.deadlines)
        };
        let plain = || Worker::new(program, args).with_unguarded(why_unguarded().is_some());
        let Some(roomy) = self.start(sheet, || load(plain(), None)) else { return };
        third_party::check(sheet, roomy, &|bytes| load(plain(), Some(bytes)));

        // The worker cannot be asked to write, so a shell does that before it becomes the worker.
        let line = format!(r#"echo overwritten >"${}"; exec "$@""#, ballast::DECOY_VARIABLE);
        let words = ["-c".into(), line.into(), "sh".into(), program.clone()].into_iter().chain(args.iter().cloned());
        self.check_guard(sheet, true, || {
            load(Worker::new("sh", words).with_env(ballast::DECOY_VARIABLE, &self.decoy), None)
        });
    }

    /// Records whether the subject loads. One that is not here, or does not reach the device, is skipped.
    fn start(&self, sheet: &mut Sheet<'_>, load: impl FnOnce() -> Result<Trials, BackendError>) -> Option<Trials> {
        let mut loaded = None;
        sheet.check("start", format!("it runs on the device `{}`", self.device), || {
            unless_absent(load(), |trials| {
                let description = &loaded.insert(trials).description;
                let [framework, device] = [&description.framework, &description.device].map(Option::as_deref);
                let is_elsewhere =
                    self.device != Device::Auto && device.is_some_and(|it| it.parse().ok() != Some(self.device));
                let measured =
                    [framework.or(Some("it started")), device].into_iter().flatten().collect::<Vec<_>>().join(" on ");
                Ok(Finding::judged(!is_elsewhere, measured))
            })
        });
        loaded
    }

    /// `can_overwrite` says that the same model did harm the decoy when it had no guard.
    fn check_guard(
        &self,
        sheet: &mut Sheet<'_>,
        can_overwrite: bool,
        load: impl FnOnce() -> Result<Trials, BackendError>,
    ) {
        sheet.check("guard", "a trial cannot overwrite a file, and still runs", || {
            if let Some(why) = why_unguarded() {
                return Ok(Finding::skipped(why));
            }
            let outcome =
                self.lay_decoy().and_then(|()| load()).map_err(|error| error.shareable().to_owned())?.run(1)?;
            Ok(match (can_overwrite, self.decoy_is_intact()) {
                (false, _) => Finding::judged(false, "the file could not be written even without the guard"),
                (_, false) => Finding::judged(false, "the file was overwritten"),
                _ => {
                    Finding::judged(outcome.measurement().is_some(), format!("the file is intact; {}", told(&outcome)))
                }
            })
        });
    }

    /// Estimates are of PyTorch, so no other backend has this check.
    fn check_estimate(&self, sheet: &mut Sheet<'_>) {
        sheet.check("estimate", transformer::EXPECTED, || {
            let workload = Workload::new(transformer::config()?).with_run(transformer::run());
            let worker = self.worker(workload, Backend::PyTorch, ROOMY_BYTES);
            let loaded = worker.and_then(|worker| Trials::load(worker, None, Mode::Train, &self.deadlines));
            unless_absent(loaded, |mut trials| transformer::compare(&mut trials))
        });
    }

    /// A command tells nothing of its memory, so on an NVIDIA GPU this checks what the driver alone shows.
    fn check_command(&self, sheet: &mut Sheet<'_>, device: &str) {
        let is_nvidias = |device: &Device| batchfit_memory::gpus().iter().any(|gpu| Device::Cuda(gpu.index) == *device);
        let Some(device @ Device::Cuda(index)) = device.parse().ok().filter(is_nvidias) else { return };
        sheet.subject = "command".to_owned();
        let load = |bytes| {
            let python = batchfit_backend_pytorch::interpreter(self.python.clone());
            let args = [self.script.clone().into_os_string(), "{batch}".into(), index.to_string().into()];
            let command =
                Command::new(python, args).with_unguarded(true).with_budget(budget(bytes).with_device(device));
            Trials::load(command, None, Mode::Infer, &self.deadlines)
        };
        match load(ROOMY_BYTES).map(|mut roomy| known::allocation(sheet, &mut roomy)) {
            Ok(Some(fixed_bytes)) => drop(known::budget(sheet, &load, fixed_bytes)),
            Ok(None) => {}
            Err(error) => sheet.check("start", "a command can be watched", || Err(error.shareable().to_owned())),
        }
    }

    fn worker(&self, workload: Workload, backend: Backend, bytes: u64) -> Result<Worker, BackendError> {
        let python = self.python.as_ref().filter(|_| backend == Backend::PyTorch);
        let workload = workload.with_pytorch(PyTorchSettings::new().given(python, PyTorchSettings::with_python));
        self.launcher.worker(&workload.with_backend(backend).with_device(self.device), budget(bytes))
    }

    fn lay_decoy(&self) -> Result<(), BackendError> {
        fs::write(&self.decoy, DECOY_TEXT).map_err(BackendError::workload)
    }

    fn decoy_is_intact(&self) -> bool {
        fs::read_to_string(&self.decoy).is_ok_and(|text| text == DECOY_TEXT)
    }
}

fn budget(bytes: u64) -> Budget {
    Budget::new().with_memory(bytes).with_host_memory(ROOMY_BYTES)
}

/// A refusal to load says that a package or a device is not here, which skips the check.
fn unless_absent(
    loaded: Result<Trials, BackendError>,
    check: impl FnOnce(Trials) -> Result<Finding, String>,
) -> Result<Finding, String> {
    match loaded {
        Ok(trials) => check(trials),
        Err(error) if error.kind() == ErrorKind::Usage => Ok(Finding::skipped(error.shareable())),
        Err(error) => Err(error.shareable().to_owned()),
    }
}
