//! Made-up devices, and a loop that runs a policy on one.

use std::time::Duration;

use batchfit_backend::{Description, Failure, Measurement, Outcome, Pool, Purpose, Trial};
use batchfit_search::{Policy, Report, Search};

const CAPACITY: u64 = 1 << 36;

pub(crate) fn gpu() -> Description {
    Description::new().with_pool(Pool::new("gpu", CAPACITY))
}

pub(crate) fn run(search: &Search, description: Description, mut device: impl FnMut(&Trial) -> Outcome) -> Report {
    let mut policy = Policy::new(search, description).unwrap();
    let mut elapsed = Duration::ZERO;
    while let Some(trial) = policy.ask(elapsed).unwrap() {
        assert!(elapsed.as_secs() < 200, "the search does not end");
        policy.tell(&trial, device(&trial), Duration::from_secs(1));
        elapsed += Duration::from_secs(1);
    }
    policy.report()
}

pub(crate) fn fits(share: f64) -> Outcome {
    Outcome::Fits(Measurement::new().with_peak("gpu", (share * CAPACITY as f64) as u64))
}

pub(crate) fn timed(share: f64, seconds: f64) -> Outcome {
    Outcome::Fits(Measurement::new().with_peak("gpu", (share * CAPACITY as f64) as u64).with_step_seconds(seconds))
}

pub(crate) fn full() -> Outcome {
    Outcome::OutOfMemory(Failure::new("full"))
}

pub(crate) fn linear(limit: u64) -> impl Fn(&Trial) -> Outcome {
    move |trial| if trial.size <= limit { fits(0.2 + 0.8 * trial.size as f64 / (limit as f64 + 0.5)) } else { full() }
}

pub(crate) fn sizes(report: &Report) -> Vec<u64> {
    report.trials.iter().filter(|trial| trial.purpose == Purpose::Search).map(|trial| trial.size).collect()
}

pub(crate) fn exact() -> Search {
    Search::new().with_tolerance(0.0)
}
