//! The loop between a policy and a backend.

use std::time::Duration;

use batchfit_backend::{BackendError, Description, Failure, Interrupt, Measurement, Outcome, Trial, TrialBackend};
use batchfit_search::{Event, Search, SearchError, Stopped, TooMuch};

struct Scripted<F> {
    load: Result<Description, BackendError>,
    run: F,
}

impl<F: FnMut(&Trial) -> Result<Outcome, BackendError>> TrialBackend for Scripted<F> {
    fn describe(&mut self) -> Result<Description, BackendError> {
        self.load.clone()
    }

    fn run(&mut self, trial: &Trial) -> Result<Outcome, BackendError> {
        (self.run)(trial)
    }
}

fn up_to_100(trial: &Trial) -> Result<Outcome, BackendError> {
    Ok(if trial.size <= 100 { Outcome::Fits(Measurement::new()) } else { Outcome::OutOfMemory(Failure::new("full")) })
}

#[test]
fn an_error_ends_the_search_with_its_own_message() {
    let run = |trial: &Trial| if trial.size > 20 { Outcome::from_failure("no such layer") } else { up_to_100(trial) };
    let error = Search::new().run(&mut Scripted { load: Ok(Description::new()), run }).unwrap_err();
    assert!(matches!(error, SearchError::Backend { size: Some(21..), .. }));
    assert_eq!(error.to_string(), "no such layer");
}

#[test]
fn weights_that_do_not_fit_are_a_result() {
    let load = Err(BackendError::loading("CUDA error: out of memory"));
    let report = Search::new().run(&mut Scripted { load, run: up_to_100 }).unwrap();
    assert_eq!(
        (report.stopped, report.too_much, report.trials.len()),
        (Stopped::NothingFits, Some(TooMuch::Weights), 0)
    );
}

#[test]
fn an_interrupt_cuts_a_pause_short_and_keeps_the_best_size() {
    let interrupt = Interrupt::new();
    let search = Search::new().with_start(10).with_interrupt(interrupt.clone()).with_pause(Duration::from_secs(3600));
    let mut backend = Scripted { load: Ok(Description::new()), run: up_to_100 };
    let report = search.run_with(&mut backend, |event| {
        if matches!(event, Event::Tried { largest: Some(10), .. }) {
            interrupt.raise();
        }
    });
    let report = report.unwrap();
    assert_eq!((report.stopped, report.largest, report.trials.len()), (Stopped::Interrupted, Some(10), 1));
}

#[test]
fn trials_get_the_shapes_at_their_size() {
    let run = |trial: &Trial| {
        assert_eq!(trial.inputs[0].shape, [trial.size, 3, 2 * trial.size]);
        up_to_100(trial)
    };
    let search = Search::new().with_shapes("(-1, 3, -2)".parse().unwrap()).with_tolerance(0.0);
    let report = search.run(&mut Scripted { load: Ok(Description::new()), run }).unwrap();
    assert_eq!(report.inputs[0].shape, [90, 3, 180]);
}
