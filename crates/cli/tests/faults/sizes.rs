//! Models whose failures do not simply begin at one size.

use serde_json::Value;

use crate::scene::Scene;
use crate::support::{number, trials};

fn warns(report: &Value, words: &str) -> bool {
    report["warnings"].as_array().unwrap().iter().any(|warning| warning.as_str().unwrap().contains(words))
}

/// The steps of each confirmation that failed.
fn failed_confirmations(report: &Value) -> Vec<u64> {
    let failed = trials(report).iter().filter(|trial| trial["purpose"] == "confirm" && trial["outcome"] != "fits");
    failed.map(|trial| number(&trial["steps"])).collect()
}

#[test]
fn a_size_that_never_reaches_the_model_stops_at_the_max_with_a_warning() {
    for mut scene in [Scene::command("--json --max 300", "ignores_size"), Scene::worker("--json --max 300", "flat")] {
        let report = scene.finish().json(0);
        assert!(report["stopped"] == "max_size" && report["largest"] == 300, "{report}");
        assert!(warns(&report, "may not reach the model"), "{report}");
    }
}

#[test]
fn batch_norm_at_one_sends_the_search_upward() {
    let report = Scene::command("--json --start 1", "batch_norm").finish().json(0);
    assert!(trials(&report)[0]["outcome"] == "too_small" && report["largest"] == 20, "{report}");
}

#[test]
fn a_kernel_limit_is_told_from_memory() {
    let report = Scene::command("--json --start 60000 --tolerance 0", "kernel_limit").finish().json(0);
    assert!(report["largest"] == 65535 && report["limited_by"] == "size_limit", "{report}");
}

#[test]
fn a_confirmation_steps_down_past_sizes_that_fail_below_the_limit() {
    let report = Scene::worker("--json --start 1000", "hole").finish().json(0);
    assert!(report["confirmed"] == true && (500..800).contains(&number(&report["recommended"])), "{report}");
    assert!(failed_confirmations(&report).len() >= 2 && warns(&report, "failed its confirmation"), "{report}");
}

#[test]
fn a_confirmation_steps_down_from_a_flaky_boundary() {
    let report = Scene::worker("--json", "flaky").finish().json(0);
    assert!(report["confirmed"] == true && (500..=850).contains(&number(&report["recommended"])), "{report}");
    assert!(!failed_confirmations(&report).is_empty(), "{report}");
}

#[test]
fn a_confirmation_meets_memory_that_creeps_quickly() {
    let report = Scene::worker("--json", "creeps_quickly").finish().json(0);
    assert_eq!(failed_confirmations(&report).first(), Some(&8), "{report}");
    // Eight steps take 16% of the device, which leaves room for 787 samples.
    assert!(report["confirmed"] == true && number(&report["recommended"]) <= 787, "{report}");
}

#[test]
fn a_confirmation_runs_longer_when_memory_creeps_slowly() {
    let report = Scene::worker("--json", "creeps_slowly").finish().json(0);
    assert_eq!(failed_confirmations(&report).first(), Some(&32), "{report}");
    // 32 steps take 16% of the device, which leaves room for 787 samples.
    assert!(report["confirmed"] == true && number(&report["recommended"]) <= 787, "{report}");
}

#[test]
fn a_peak_above_the_capacity_is_no_pass() {
    let report = Scene::worker("--json --tolerance 0 --start 4000", "spills").finish().json(0);
    assert!(trials(&report)[0]["outcome"] == "out_of_memory" && report["largest"] == 1000, "{report}");
}
