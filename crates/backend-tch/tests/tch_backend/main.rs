//! The tch backend on real libtorch, with tiny models.

mod own_model;
mod torchscript;
mod transformer;

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use batchfit_backend::{BackendError, Device, ErrorKind, Outcome, StepSettings, Trial, TrialBackend};
use batchfit_backend_tch::TchBackend;
use tch::Tensor;

/// The allocator's counts belong to the whole process, so tests take turns.
fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn cpu() -> StepSettings {
    StepSettings::new().with_device(Device::Cpu)
}

/// Runs a trial that must pass, and gives its finite loss.
#[track_caller]
fn loss(backend: &mut TchBackend, trial: &Trial) -> f32 {
    let outcome = backend.run(trial);
    assert!(matches!(outcome, Ok(Outcome::Fits(_))), "{backend:?}: {outcome:?}");
    let loss = backend.last_loss().unwrap();
    assert!(loss.is_finite(), "{backend:?}: {loss}");
    loss
}

#[track_caller]
fn peak(backend: &mut TchBackend, trial: &Trial) -> u64 {
    backend.run(trial).unwrap().measurement().unwrap().peak_bytes("host").unwrap()
}

/// The variables that `trial` changes.
fn changed_by(backend: &mut TchBackend, trial: &Trial) -> Vec<String> {
    let before: BTreeMap<String, Tensor> =
        backend.variables().map(|(name, values)| (name.to_owned(), values.detach().copy())).collect();
    loss(backend, trial);
    backend.variables().filter(|(name, after)| !before[*name].equal(after)).map(|(name, _)| name.to_owned()).collect()
}

/// Checks an error's kind and words, and that it has no backtrace.
#[track_caller]
fn refused<T: std::fmt::Debug>(result: Result<T, BackendError>, kind: ErrorKind, words: &[&str]) {
    let error = result.unwrap_err();
    let text = error.to_string();
    assert_eq!(error.kind(), kind, "{text}");
    assert!(words.iter().all(|words| text.contains(words)), "{words:?} in {text}");
    assert!(!["frame #", "Exception raised", "Traceback", "unwrap"].iter().any(|noise| text.contains(noise)), "{text}");
}
