//! Devices to search: each fits every size up to its limit, and has its own readings on the way there.

use anyhow::{Context, Result};

pub(super) struct Device {
    pub limit: u64,
    /// The share of the memory that a size takes, if the device tells.
    pub reading: Box<dyn Fn(u64) -> Option<f64>>,
}

pub(super) const MADE_UP: [&str; 6] = ["linear", "floor", "quadratic", "stepped", "hidden", "noisy"];
pub(super) const BLIND: &str = "blind";

/// A device with a limit that is log-uniform from 2 to 20,000, and of which 5% to 80% is fixed.
pub(super) fn made_up(curve: &'static str, random: &mut fastrand::Rng) -> Device {
    let limit = (2.0 * 10_000_f64.powf(random.f64())).round() as u64;
    let fixed = 0.05 + 0.75 * random.f64();
    let reading = move |size: u64| {
        let filled = size as f64 / (limit as f64 + 0.5);
        let share = |filled: f64| fixed + (1.0 - fixed) * filled;
        Some(match curve {
            "linear" => share(filled),
            // The optimizer's step sets the peak until the activations outgrow it.
            "floor" => share(filled.max(0.25 + 0.01 * filled)),
            // Attention, when the length is searched.
            "quadratic" => share(0.3 * filled + 0.7 * filled * filled),
            // An allocator that reserves 256 MiB at a time, of 80 GiB.
            "stepped" => (share(filled) * 320.0).ceil() / 320.0,
            // Fragmentation that the readings do not show.
            "hidden" => 0.93 * share(filled),
            "noisy" => (share(filled) + (fastrand::Rng::with_seed(size * 7919 + limit).f64() - 0.5) * 0.008).min(1.0),
            _ => return None,
        })
    };
    Device { limit, reading: Box::new(reading) }
}

/// Each curve of `recorded.jsonl`, under `budgets` budgets between its first and its last peak.
pub(super) fn recorded(budgets: usize, random: &mut fastrand::Rng) -> Result<Vec<(String, Vec<Device>)>> {
    let curve = |line: &str| {
        let row: serde_json::Value = serde_json::from_str(line)?;
        let points: Vec<(f64, f64)> = serde_json::from_value(row["peaks"].clone())?;
        let largest = points.last().context("a curve without points")?.0;
        let device = |_| {
            let (points, boundary) = (points.clone(), 2.0 * (largest / 2.0).powf(random.f64()));
            let capacity = between(&points, boundary);
            let limit = (1..)
                .take_while(|&size| size as f64 <= largest && between(&points, size as f64) <= capacity)
                .count() as u64;
            Device { limit, reading: Box::new(move |size| Some(between(&points, size as f64) / capacity)) }
        };
        let name = row["name"].as_str().context("a curve without a name")?.to_owned();
        Ok((name, (0..budgets).map(device).filter(|device| device.limit > 0).collect()))
    };
    include_str!("recorded.jsonl").lines().map(curve).collect()
}

fn between(points: &[(f64, f64)], size: f64) -> f64 {
    let after = points.partition_point(|point| point.0 < size).clamp(1, points.len() - 1);
    let ((x0, y0), (x1, y1)) = (points[after - 1], points[after]);
    y0 + (y1 - y0) * (size - x0) / (x1 - x0)
}
