//! Reads panics, because some frameworks report every failure that way.

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use crate::Outcome;

/// The first panic since [`watch`] began that a size caused.
static CAUSED_BY_SIZE: Mutex<Option<Outcome>> = Mutex::new(None);

/// Runs `work`, and turns a panic into its message.
pub(crate) fn catch<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    panic::catch_unwind(AssertUnwindSafe(work)).map_err(|payload| panic_message(&*payload))
}

/// What a panic said.
pub fn panic_message(payload: &(dyn Any + Send)) -> String {
    let text = payload.downcast_ref::<String>().map(String::as_str).or_else(|| payload.downcast_ref::<&str>().copied());
    text.unwrap_or("the workload panicked without a message").to_owned()
}

/// Runs `work`, and also returns the outcome that a panic in any thread meanwhile stands for.
///
/// A thread that runs out of memory takes its message with it: whoever waits for it fails in other words, or not at all.
pub(crate) fn watch<T>(work: impl FnOnce() -> T) -> (T, Option<Outcome>) {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        let previous = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if let Ok(outcome) = Outcome::from_failure(panic_message(info.payload())) {
                noted().get_or_insert(outcome);
            }
            previous(info);
        }));
    });
    noted().take();
    let result = work();
    (result, noted().take())
}

fn noted() -> MutexGuard<'static, Option<Outcome>> {
    CAUSED_BY_SIZE.lock().unwrap_or_else(PoisonError::into_inner)
}
