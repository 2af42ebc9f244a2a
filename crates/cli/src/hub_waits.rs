//! Says what the hub keeps a command waiting for, and lets Ctrl-C end the wait.

use std::cell::RefCell;
use std::process;

use batchfit::Interrupt;
use batchfit_model::HubObserver;

use crate::error::{Error, Status};
use crate::{caller, output, signals};

thread_local! {
    static INTERRUPT: RefCell<Option<Interrupt>> = const { RefCell::new(None) };
}

/// Lasts as long as a command. It holds the interrupt of any command that this one runs inside.
pub(crate) struct Watch(Option<Interrupt>);

/// `catches_ctrl_c` is for a command that does so before it reads its model. The signal itself ends any other.
pub(crate) fn watch(catches_ctrl_c: bool) -> Result<Watch, Error> {
    HubObserver { waiting: |line| output::progress(line), is_interrupted }.install();
    let interrupt = if catches_ctrl_c || caller::current().is_some() { Some(signals::interrupt()?) } else { None };
    Ok(Watch(INTERRUPT.replace(interrupt)))
}

impl Drop for Watch {
    fn drop(&mut self) {
        INTERRUPT.set(self.0.take());
    }
}

fn is_interrupted() -> bool {
    let is_raised = INTERRUPT.with_borrow(Clone::clone).is_some_and(|interrupt| interrupt.is_raised());
    if is_raised && caller::current().is_none() {
        // Without a model there is no result to report, and returning would wait for the request in flight.
        process::exit(Status::Interrupted as i32);
    }
    is_raised
}
