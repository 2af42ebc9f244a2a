//! `batchfit selftest`, where batchfit works and where it does not. python/tests/test_card.py runs it with PyTorch.

use serde_json::Value;

use crate::machine::Machine;
use crate::support::{PYTHON, Ran, batchfit, command};

/// The names of the checks that had this outcome.
fn checks<'a>(report: &'a Value, outcome: &str) -> Vec<&'a str> {
    let all = report["checks"].as_array().unwrap().iter();
    all.filter(|check| check["outcome"] == outcome).map(|check| check["name"].as_str().unwrap()).collect()
}

#[test]
fn the_cpu_passes_and_an_absent_python_is_skipped() {
    let report = batchfit("selftest --json --device cpu --python no-such-python", &[]).json(0);
    assert!(checks(&report, "passed").len() >= 7 && checks(&report, "skipped") == ["pytorch: start"], "{report}");
}

#[test]
fn an_absent_device_is_a_failure() {
    let ran = Machine::with_cards(&[]).batchfit("selftest --device cuda:0 --python no-such-python");
    assert!(ran.code == Some(1) && ran.stdout.contains("cuda:0: device  FAILED"), "{}", ran.stdout);
}

#[test]
fn a_broken_meter_fails() {
    let folder = tempfile::tempdir().unwrap();
    let (source, library) =
        (concat!(env!("CARGO_MANIFEST_DIR"), "/tests/gpu/stuck_meter.c"), folder.path().join("stuck.so"));
    let compiled = std::process::Command::new("cc").args(["-shared", "-fPIC", source, "-o"]).arg(&library).status();
    assert!(compiled.unwrap().success());
    let mut selftest = command("selftest --json --device cpu --python no-such-python", &[]);
    let report = Ran::from(selftest.env("LD_PRELOAD", library).output().unwrap()).json(1);
    assert!(checks(&report, "failed").contains(&"host: allocation"), "{report}");
}

#[test]
fn a_third_partys_worker_passes_unless_its_readings_are_wrong() {
    let selftest =
        |behaviour| batchfit(&format!("selftest --json --worker -- {PYTHON} worker.py 1000 {behaviour}"), &[]);
    let report = selftest("").json(0);
    assert!(checks(&report, "passed").len() == 8, "{report}");
    assert!(checks(&selftest("stuck").json(1), "failed").contains(&"worker: allocation"));
}
