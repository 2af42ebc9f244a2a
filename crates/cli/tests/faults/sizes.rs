//! Models whose failures do not simply begin at one size.

use serde_json::Value;

use crate::scene::Scene;
use crate::stage::Stage;
use crate::support::{Ran, number, trials};

fn warns(report: &Value, words: &str) -> bool {
    report["warnings"].as_array().unwrap().iter().any(|warning| warning.as_str().unwrap().contains(words))
}

/// The steps of each confirmation that failed.
fn failed_confirmations(report: &Value) -> Vec<u64> {
    let failed = trials(report).iter().filter(|trial| trial["purpose"] == "confirm" && trial["outcome"] != "fits");
    failed.map(|trial| number(&trial["steps"])).collect()
}

#[test]
fn a_size_that_does_nothing_is_no_answer() {
    for flags in ["--json", "--json --max 300", "--json --require 64"] {
        let ran = Scene::command(flags, "ignores_size").finish();
        ran.failed_saying(3, "nothing shows that a step ran");
        assert!(ran.json(3)["largest"].is_null() && ran.json(3)["stopped"] == "failed");
    }
    Scene::command("--max 300 --ok-after 200ms", "loads_for_long").finish().failed_saying(3, "still loading");
    Scene::worker("", "flat").finish().failed_saying(3, "the size does not reach the program");
    // A worker has made its steps, and those of a small model need not show in its memory.
    let report = Scene::worker("--json --max 300", "flat").finish().json(0);
    assert!(report["largest"] == 300 && warns(&report, "may not reach the model"), "{report}");
}

#[test]
fn a_required_size_is_one_trial_and_a_larger_one_that_fails_is_its_sign() {
    let report = Scene::command("--json --require 16", "batch_norm").finish().json(0);
    assert!(report["confirmed"] == true && report["smallest_failed"].is_null() && trials(&report).len() == 1);
    assert_eq!(report["controls"].as_array().unwrap().last().unwrap()["outcome"], "out_of_memory");
}

#[test]
fn a_program_that_asserts_a_multiple_gets_nothing_else() {
    let report = Scene::command("--json --multiple-of 8 --start 5", "asserts_a_multiple").finish().json(0);
    assert!(report["largest"] == 16 && report["recommended"] == 16, "{report}");
}

#[test]
fn an_illegal_access_is_a_size_limit_once_a_smaller_size_has_passed() {
    for flags in ["--json", "--json --start 100"] {
        let report = Scene::command(flags, "reads_past_its_tensor").finish().json(0);
        assert!(
            report["largest"] == 20 && report["limited_by"] == "size_limit" && warns(&report, "suspected"),
            "{report}"
        );
    }
    Scene::command("--min 21", "reads_past_its_tensor").finish().failed_saying(3, "illegal memory access");
}

#[test]
fn a_confirmation_runs_on_to_meet_the_evaluation() {
    let report = Scene::command("--json --start 20 --max 21 --ok-pattern ^step", "evaluates").finish().json(0);
    assert!(report["confirmed"] == true && number(&report["recommended"]) <= 15, "{report}");
}

#[test]
fn a_worker_that_strands_memory_at_each_failure_is_started_afresh() {
    for start in [1100, 8000] {
        let report = Scene::worker(&format!("--json --tolerance 0 --start {start}"), "strands").finish().json(0);
        assert_eq!(report["largest"], 1000, "{report}");
    }
}

#[test]
fn a_remembered_size_that_now_raises_changes_nothing() {
    let stage = Stage::new();
    let search = |script: &str| {
        let mut search = stage.script(script).search("", &[]);
        Ran::from(search.env("BATCHFIT_CACHE_DIR", stage.beside("cache")).output().unwrap()).json(0)
    };
    assert_eq!(search("step()")["largest"], 20);
    let changed = search("assert SIZE != 20\nstep(SIZE * 2)");
    assert!(changed["largest"] == 10 && changed["cached"] == false, "{changed}");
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
fn memory_that_climbs_with_every_step_is_a_leak() {
    let report = Scene::worker("--json", "creeps_slowly").finish().json(1);
    assert!(report["too_much"] == "leak" && report["recommended"].is_null(), "{report}");
}

#[test]
fn a_peak_above_the_capacity_is_no_pass() {
    let report = Scene::worker("--json --tolerance 0 --start 4000", "spills").finish().json(0);
    assert!(trials(&report)[0]["outcome"] == "out_of_memory" && report["largest"] == 1000, "{report}");
}
