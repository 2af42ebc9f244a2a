//! The requests for one file: tries again while the hub is busy, and tells an observer what is waited for.

use std::sync::PoisonError;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant, SystemTime};
use std::{panic, thread};

use ureq::http::{HeaderMap, Response};
use ureq::{Agent, Body};

use super::{Hub, HubId, LISTING};
use crate::ModelError;
use crate::error::excerpt;

/// For each request. Each pause is twice the one before.
const RETRIES: u32 = 3;
pub(super) const FIRST_PAUSE: Duration = Duration::from_secs(1);
/// For all the pauses that one model's files cause.
pub(super) const PATIENCE: Duration = Duration::from_secs(120);
pub(super) const SLOW_AFTER: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(50);

pub(super) struct Fetch<'a> {
    pub(super) hub: &'a Hub,
    pub(super) id: &'a HubId,
    pub(super) file: &'a str,
    agent: Agent,
    /// Whether the cache can answer, in which case the hub is not worth a pause.
    is_cached: &'a (dyn Fn() -> bool + Sync),
    /// Takes a line and the length of the pause that it announces.
    pauses: Sender<(String, Duration)>,
    interrupted: &'a AtomicBool,
}

impl Hub {
    /// Runs `work`. If there is an observer, that happens on another thread, so that this one is free to call it.
    pub(super) fn fetch<T: Send>(
        &self,
        id: &HubId,
        file: &str,
        is_cached: &(dyn Fn() -> bool + Sync),
        work: impl FnOnce(&Fetch) -> Result<T, ModelError> + Send,
    ) -> Result<T, ModelError> {
        self.check_settings(id)?;
        let (pauses, announced) = channel();
        let interrupted = &AtomicBool::new(false);
        let fetch = Fetch { hub: self, id, file, agent: self.agent(), is_cached, pauses, interrupted };
        let Some(observer) = &self.observer else { return work(&fetch) };
        thread::scope(|scope| {
            let worker = thread::Builder::new().spawn_scoped(scope, move || work(&fetch));
            let worker = worker.map_err(|error| self.network_failure(id, error.into()))?;
            let mut slow_at = Some(Instant::now() + self.slow_after);
            loop {
                match announced.recv_timeout(POLL) {
                    Ok((line, pause)) => {
                        (observer.waiting)(&line);
                        slow_at = Some(Instant::now() + pause + self.slow_after);
                    }
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => break,
                }
                if slow_at.take_if(|at| *at <= Instant::now()).is_some() {
                    let (what, taken, limit) = (subject(id, file), self.slow_after, self.timeout);
                    (observer.waiting)(&format!(
                        "Waiting for {what}: the hub has taken {} s so far, and each request may take {} s.",
                        taken.as_secs_f64(),
                        limit.as_secs_f64()
                    ));
                }
                if (observer.is_interrupted)() {
                    interrupted.store(true, Ordering::Relaxed);
                }
            }
            let result = worker.join().unwrap_or_else(|cause| panic::resume_unwind(cause));
            check_interrupt(id, interrupted).and(result)
        })
    }

    /// Spares the model's other files the pauses, once the hub has failed on one.
    fn stop_retrying(&self) {
        *self.patience.lock().unwrap_or_else(PoisonError::into_inner) = Duration::ZERO;
    }

    fn may_pause(&self, pause: Duration) -> bool {
        let mut left = self.patience.lock().unwrap_or_else(PoisonError::into_inner);
        left.checked_sub(pause).map(|rest| *left = rest).is_some()
    }
}

impl Fetch<'_> {
    /// Any response but a 429 or a 5xx.
    pub(super) fn get(&self, path: &str, range: Option<&str>) -> Result<Response<Body>, ModelError> {
        let Self { hub, id, .. } = *self;
        let mut retries = 0;
        loop {
            check_interrupt(id, self.interrupted)?;
            let response = hub.follow(&self.agent, id, path, range)?;
            let status = response.status().as_u16();
            if !matches!(status, 429 | 500..=599) {
                return Ok(response);
            }
            let asked = retry_after(response.headers(), SystemTime::now()).filter(|asked| !asked.is_zero());
            drop(response);
            let pause = asked.unwrap_or_default().max(hub.first_pause * 2u32.pow(retries));
            if retries == RETRIES || (self.is_cached)() || !hub.may_pause(pause) {
                hub.stop_retrying();
                return Err(self.busy(status, asked));
            }
            retries += 1;
            let line = format!(
                "Waiting {} s for {}: the hub answered with HTTP {status} (retry {retries} of {RETRIES}).",
                pause.as_secs_f64(),
                subject(id, self.file)
            );
            let _ = self.pauses.send((line, pause));
            let end = Instant::now() + pause;
            while let Some(left) = end.checked_duration_since(Instant::now()) {
                check_interrupt(id, self.interrupted)?;
                thread::sleep(left.min(POLL));
            }
        }
    }

    fn busy(&self, status: u16, asked: Option<Duration>) -> ModelError {
        let answer = format!("{} answered with HTTP {status}", self.hub.shown_endpoint());
        let problem = match asked {
            Some(wait) => format!("{answer} and asked for a wait of {} s. Try again after that", wait.as_secs()),
            None => format!("{answer}. Try again later"),
        };
        ModelError::Unreachable { model: self.id.to_string(), problem }
    }
}

fn check_interrupt(id: &HubId, interrupted: &AtomicBool) -> Result<(), ModelError> {
    if interrupted.load(Ordering::Relaxed) { Err(ModelError::Interrupted { model: id.to_string() }) } else { Ok(()) }
}

fn subject(id: &HubId, file: &str) -> String {
    if file == LISTING { format!("the list of files of {id}") } else { format!("{} of {id}", excerpt(file)) }
}

/// In whole seconds. A date counts from the response's own `Date`, since the two clocks may differ.
fn retry_after(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let text = |name: &str| Some(headers.get(name)?.to_str().ok()?.trim());
    let date = |name: &str| httpdate::parse_http_date(text(name)?).ok();
    let seconds = text("retry-after")?.parse().ok().or_else(|| {
        let wait = date("retry-after")?.duration_since(date("date").unwrap_or(now)).ok()?;
        Some(wait.as_secs_f64().ceil() as u64)
    });
    seconds.map(Duration::from_secs)
}
