//! How a program hears of waits for the hub.

use std::cell::RefCell;
use std::sync::Arc;

thread_local! {
    /// A model is loaded from many places, most of which know nothing of the hub, so this is not an argument of theirs.
    static CURRENT: RefCell<Option<HubObserver>> = const { RefCell::new(None) };
}

/// Both of its functions run on the thread that asked for the model.
#[derive(Clone)]
pub struct HubObserver {
    pub(crate) waiting: Arc<dyn Fn(&str) + Send + Sync>,
    pub(crate) is_interrupted: Arc<dyn Fn() -> bool + Send + Sync>,
}

impl HubObserver {
    /// `waiting` takes a line that says what is waited for, with no address and no token. `is_interrupted` is asked many
    /// times a second, and ends the wait.
    pub fn new(
        waiting: Arc<dyn Fn(&str) + Send + Sync>,
        is_interrupted: impl Fn() -> bool + Send + Sync + 'static,
    ) -> Self {
        Self { waiting, is_interrupted: Arc::new(is_interrupted) }
    }

    /// Observes what `work` asks of the hub on this thread.
    pub fn during<T>(self, work: impl FnOnce() -> T) -> T {
        let outer = CURRENT.replace(Some(self));
        let result = work();
        CURRENT.set(outer);
        result
    }

    pub(crate) fn current() -> Option<Self> {
        CURRENT.with_borrow(Clone::clone)
    }
}
