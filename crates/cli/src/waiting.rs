//! Says what a command waits for once that has taken a few seconds, in logs and notebooks where no live line shows it.

use std::cell::RefCell;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use crate::{caller, output};

const FIRST_NOTICE: Duration = Duration::from_secs(5);
/// How many times longer it has waited at each further notice, so that an hour's wait takes few lines.
const SPACING: u32 = 4;

thread_local! {
    static CURRENT: RefCell<Weak<Mutex<Wait>>> = const { RefCell::new(Weak::new()) };
}

struct Wait {
    what: String,
    began: Instant,
    next_notice: Duration,
}

/// Lasts as long as the wait.
pub(crate) struct Waiting {
    _wait: Arc<Mutex<Wait>>,
}

impl Waiting {
    /// `what` follows "waiting for".
    pub(crate) fn begin(what: String) -> Self {
        let wait = Arc::new(Mutex::new(Wait { what, began: Instant::now(), next_notice: FIRST_NOTICE }));
        let watched = Arc::downgrade(&wait);
        if caller::current().is_some() {
            // A caller takes its lines only on its own thread.
            CURRENT.set(watched);
        } else {
            let _ = std::thread::Builder::new().spawn(move || {
                while tell_if_due(&watched).is_some() {
                    std::thread::sleep(FIRST_NOTICE / 10);
                }
            });
        }
        Self { _wait: wait }
    }
}

/// Tells a caller in this process of its wait. To be called often while it lasts.
pub(crate) fn tell_caller() {
    tell_if_due(&CURRENT.with_borrow(Weak::clone));
}

/// `None` once the wait is over.
fn tell_if_due(wait: &Weak<Mutex<Wait>>) -> Option<()> {
    let wait = wait.upgrade()?;
    let mut wait = wait.lock().unwrap_or_else(PoisonError::into_inner);
    let waited = wait.began.elapsed();
    if waited >= wait.next_notice {
        wait.next_notice = waited * SPACING;
        output::progress(format_args!("Waiting for {} ({} s so far).", wait.what, waited.as_secs()));
    }
    Some(())
}
