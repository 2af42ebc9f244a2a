//! batchfit's own cost for a trial.

use std::time::Instant;

use anyhow::Result;
use batchfit_backend::{BackendError, Description, Measurement, Outcome, Trial, TrialBackend};
use batchfit_runner::{Budget, isolate};
use batchfit_search::Search;

const SEARCHES: usize = 100;

struct Idle;

impl TrialBackend for Idle {
    fn describe(&mut self) -> Result<Description, BackendError> {
        Ok(Description::new())
    }

    fn run(&mut self, _trial: &Trial) -> Result<Outcome, BackendError> {
        Ok(Outcome::Fits(Measurement::new()))
    }
}

pub(super) fn run() -> Result<()> {
    let mut worker = isolate("idle", || Ok(Idle)).with_budget(Budget::new().with_memory(1 << 30));
    worker.describe()?;
    let search = Search::new().with_max(1 << 20).with_shapes("(-1, 128)".parse()?).with_confirm(false);
    let began = Instant::now();
    let trials = (0..SEARCHES).map(|_| Ok(search.run(&mut worker)?.trials.len())).sum::<Result<usize>>()?;
    println!("{:.2} ms a trial, over {trials} trials", began.elapsed().as_secs_f64() * 1e3 / trials as f64);
    Ok(())
}
