//! Checks batchfit on this machine against known answers.

mod ballast;
mod bench;
mod known;
mod report;
mod third_party;
mod transformer;
mod trials;

use std::ffi::OsString;
use std::fs;
use std::time::{Duration, Instant};

use batchfit_backend::{BackendError, Deadlines, Device, Interrupt};
use batchfit_spec::ShapeSpec;

pub(crate) use self::ballast::{PlainBallast, load as load_ballast};
use self::bench::Bench;
pub use self::report::{Check, CheckOutcome, SelfTestReport};
use self::report::{Finding, Sheet};
use crate::Launcher;

/// Checks that have not ended by then fail, so that the whole stays under five minutes.
const TIME_LIMIT: Duration = Duration::from_secs(280);

/// Runs trials whose answers are known, in each backend that is present or in a worker of your own. It needs no network.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct SelfTest {
    device: Device,
    python: Option<OsString>,
    worker: Option<Vec<OsString>>,
    shapes: Option<ShapeSpec>,
    memory: Option<u64>,
    interrupt: Interrupt,
}

impl SelfTest {
    /// Checks the first GPU, or else the CPU.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the device.
    pub fn with_device(self, device: Device) -> Self {
        Self { device, ..self }
    }

    /// The interpreter that has torch: by default `$BATCHFIT_PYTHON`, or else `python3` on the path.
    pub fn with_python(self, python: impl Into<OsString>) -> Self {
        Self { python: Some(python.into()), ..self }
    }

    /// Checks this program, which speaks the worker protocol, in place of batchfit's own backends.
    pub fn with_worker(self, program_and_arguments: impl IntoIterator<Item: Into<OsString>>) -> Self {
        Self { worker: Some(program_and_arguments.into_iter().map(Into::into).collect()), ..self }
    }

    /// The inputs of that worker, where it declares none.
    pub fn with_shapes(self, shapes: ShapeSpec) -> Self {
        Self { shapes: Some(shapes), ..self }
    }

    /// The most that that worker's trials may use.
    pub fn with_memory(self, bytes: u64) -> Self {
        Self { memory: Some(bytes), ..self }
    }

    /// Lets the checks be ended early.
    pub fn with_interrupt(self, interrupt: Interrupt) -> Self {
        Self { interrupt, ..self }
    }

    /// Runs the checks, and tells `observe` of each as it ends. It is an error only if no temporary file can be made.
    pub fn run(&self, launcher: &Launcher, mut observe: impl FnMut(&Check)) -> Result<SelfTestReport, BackendError> {
        let cannot_write = |error| BackendError::usage(format!("cannot make a temporary file: {error}; check TMPDIR"));
        let folder = tempfile::tempdir().map_err(cannot_write)?;
        let (script, decoy) = (folder.path().join("ballast.py"), folder.path().join("decoy"));
        fs::write(&script, ballast::PYTHON_SOURCE).map_err(cannot_write)?;
        let mut deadlines = Deadlines::default();
        (deadlines.search_end, deadlines.interrupt) = (Some(Instant::now() + TIME_LIMIT), self.interrupt.clone());
        let gpus = batchfit_memory::gpus();
        let device = match self.device {
            Device::Auto if !gpus.is_empty() && self.worker.is_none() => Device::Cuda(0),
            device => device,
        };
        let bench = Bench { launcher, device, python: self.python.clone(), deadlines, script, decoy };

        let mut sheet = Sheet { checks: Vec::new(), subject: String::new(), observe: &mut observe };
        match self.worker.as_deref().and_then(<[_]>::split_first) {
            Some(command) => bench.check_worker(&mut sheet, command, self.shapes.as_ref(), self.memory),
            None => bench.check_own_backends(&mut sheet),
        }
        if sheet.checks.iter().all(|check| check.outcome == CheckOutcome::Skipped) {
            sheet.subject = device.to_string();
            sheet.check("device", "a backend reaches it", || Ok(Finding::judged(false, "none does")));
        }
        let system = [std::env::consts::OS, std::env::consts::ARCH].join(" ");
        let machine = [system].into_iter().chain(gpus.into_iter().map(|gpu| gpu.name)).collect::<Vec<_>>().join(", ");
        let passed = !self.interrupt.is_raised() && sheet.checks.iter().all(|it| it.outcome != CheckOutcome::Failed);
        Ok(SelfTestReport {
            schema: 1,
            version: env!("CARGO_PKG_VERSION").into(),
            machine,
            passed,
            checks: sheet.checks,
        })
    }
}
