//! How many trials a search takes, and how much work they are.

use std::time::Duration;

use anyhow::{Result, ensure};
use batchfit_backend::{Description, Failure, Measurement, Outcome, Pool};
use batchfit_search::{Policy, Search};

use super::curves::{self, BLIND, Device, MADE_UP};

const DEVICES: usize = 1000;
const CAPACITY: u64 = 80 << 30;

#[derive(Default)]
struct Score {
    trials: f64,
    /// The sum of min(size, limit) over the trials, divided by the limit.
    work: f64,
    exact_trials: f64,
    worst_exact_trials: usize,
}

pub(super) fn run(seed: u64) -> Result<()> {
    let devices = |curve| made_up(curve, seed);
    println!("{:<32}{:>14}{:>12}{:>14}{:>8}", "curve", "trials to 2%", "work to 2%", "exact: mean", "worst");
    for curve in MADE_UP {
        report(curve, devices(curve))?;
    }
    let guided = report("the six with readings", MADE_UP.into_iter().flat_map(devices))?;
    let blind = report(BLIND, devices(BLIND))?;
    for (name, devices) in curves::recorded(DEVICES / 5, &mut fastrand::Rng::with_seed(seed))? {
        report(&name, devices)?;
    }
    let met =
        guided.trials <= 6.0 && guided.work <= 4.5 && guided.exact_trials <= 9.5 && guided.worst_exact_trials <= 25;
    ensure!(met && blind.trials <= 11.0 && blind.work < 8.7, "the policy misses a target of docs/benchmarks.md");
    Ok(())
}

/// To 2%, on the six curves with readings.
pub(super) fn mean_trials() -> Result<f64> {
    Ok(score(MADE_UP.into_iter().flat_map(|curve| made_up(curve, 1)))?.trials)
}

fn made_up(curve: &'static str, seed: u64) -> impl Iterator<Item = Device> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..DEVICES).map(move |_| curves::made_up(curve, &mut random))
}

fn report(name: &str, devices: impl IntoIterator<Item = Device>) -> Result<Score> {
    let mean = score(devices)?;
    println!(
        "{name:<32}{:>14.2}{:>12.2}{:>14.2}{:>8}",
        mean.trials, mean.work, mean.exact_trials, mean.worst_exact_trials
    );
    Ok(mean)
}

fn score(devices: impl IntoIterator<Item = Device>) -> Result<Score> {
    let (mut sum, mut count) = (Score::default(), 0.0);
    for device in devices {
        let (near, exact) = (sizes_tried(&device, 0.02)?, sizes_tried(&device, 0.0)?.len());
        sum.trials += near.len() as f64;
        sum.work += near.iter().map(|&size| size.min(device.limit) as f64).sum::<f64>() / device.limit as f64;
        sum.exact_trials += exact as f64;
        sum.worst_exact_trials = sum.worst_exact_trials.max(exact);
        count += 1.0;
    }
    Ok(Score { trials: sum.trials / count, work: sum.work / count, exact_trials: sum.exact_trials / count, ..sum })
}

fn sizes_tried(device: &Device, tolerance: f64) -> Result<Vec<u64>> {
    let search = Search::new().with_tolerance(tolerance).with_confirm(false);
    let mut policy = Policy::new(&search, Description::new().with_pool(Pool::new("device", CAPACITY)))?;
    while let Some(trial) = policy.ask(Duration::ZERO)? {
        let passed = Outcome::Fits(Measurement::new());
        let outcome = match (device.reading)(trial.size) {
            _ if trial.size > device.limit => Outcome::OutOfMemory(Failure::new("full")),
            Some(share) => passed.with_peak("device", (share * CAPACITY as f64) as u64),
            None => passed,
        };
        policy.tell(&trial, outcome, Duration::ZERO);
    }
    let report = policy.report();
    let near_enough =
        |largest: u64| largest <= device.limit && largest as f64 * (1.0 + tolerance) >= device.limit as f64;
    ensure!(report.largest.is_some_and(near_enough), "{:?} is the wrong answer for {}", report.largest, device.limit);
    Ok(report.trials.iter().map(|trial| trial.size).collect())
}
