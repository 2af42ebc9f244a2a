//! Ctrl-C, and the other signals that ask a program to end.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use batchfit::Interrupt;
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::error::{Error, Status};

/// The first signal ends the search with its best size so far; a second ends the program at once.
pub(crate) fn interrupt() -> Result<Interrupt, Error> {
    let flag = Arc::new(AtomicBool::new(false));
    let catch = |signal| {
        signal_hook::flag::register_conditional_shutdown(signal, Status::Interrupted as i32, Arc::clone(&flag))?;
        signal_hook::flag::register(signal, Arc::clone(&flag)).map(drop)
    };
    let caught = [SIGINT, SIGTERM].into_iter().try_for_each(catch).and_then(|()| catch_hangup(&flag));
    caught.map_err(|error| Error::bad_input(format!("cannot catch Ctrl-C: {error}")))?;
    Ok(flag.into())
}

pub(crate) fn wait_for(interrupt: &Interrupt) {
    while !interrupt.is_raised() {
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
}

/// A closing terminal sends this twice, so a second means nothing. Under `nohup` it stays ignored.
#[cfg(unix)]
#[allow(unsafe_code)]
fn catch_hangup(flag: &Arc<AtomicBool>) -> std::io::Result<()> {
    // SAFETY: zeroes are a valid `sigaction`. With no new action the call only reads the present one into that live
    // local, which neither std nor signal-hook can do.
    let is_ignored = unsafe {
        let mut present: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &mut present) == 0 && present.sa_sigaction == libc::SIG_IGN
    };
    if is_ignored { Ok(()) } else { signal_hook::flag::register(libc::SIGHUP, Arc::clone(flag)).map(drop) }
}

#[cfg(not(unix))]
fn catch_hangup(_flag: &Arc<AtomicBool>) -> std::io::Result<()> {
    Ok(())
}
