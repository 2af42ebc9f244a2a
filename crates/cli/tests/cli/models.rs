//! `find` on models that Candle builds.
#![cfg(feature = "candle")]

use crate::support::{batchfit, budget_with_room, number, trials};

#[test]
#[cfg(target_os = "linux")]
fn the_bounds_hold_in_a_fresh_run() {
    let model = "find --json --model tiny-llama --seq-len 128";
    // The resident size differs by a MiB or so between processes, so the budget lies midway between two sizes' peaks.
    let peak = |size: u64| {
        let alone = batchfit(&format!("{model} --memory 1GiB --no-confirm --min {size} --max {size}"), &[]).json(0);
        number(&trials(&alone)[0]["peak_bytes"])
    };
    let workload = &format!("{model} --memory {}", peak(6).midpoint(peak(7)));
    let report = batchfit(workload, &["--tolerance", "0"]).json(0);
    assert!(report["confirmed"] == true && report["framework"] == "candle 0.11" && report["device"] == "cpu");
    assert!(report["largest"] == 6 && report["smallest_failed"] == 7, "{report}");
    let failure = trials(&report).iter().find(|trial| trial["size"] == report["smallest_failed"]).unwrap();
    assert_eq!(failure["outcome"], "out_of_memory");

    let fresh = |size: u64| batchfit(&format!("{workload} --no-confirm --min {size} --max {size}"), &[]).code;
    assert_eq!(fresh(number(&report["largest"])), Some(0));
    assert_eq!(fresh(number(&report["smallest_failed"])), Some(1));
}

#[test]
fn the_length_stops_at_the_position_limit() {
    let report = batchfit("find --json --model tiny-bert --axis seq_len --set batch_size=2 --memory 1GiB", &[]).json(0);
    assert!(report["largest"] == 256 && report["stopped"] == "max_size" && report["limited_by"] == "size_limit");
    assert_eq!(report["inputs"][0]["shape"], serde_json::json!([2, 256]));
}

#[test]
fn inference_takes_less_than_training() {
    let peak = |mode| {
        let flags = format!("find --json --model tiny-bert --memory 1GiB --min 8 --max 8 --no-confirm --mode {mode}");
        number(&trials(&batchfit(&flags, &[]).json(0))[0]["peak_bytes"])
    };
    assert!(peak("infer") + (30 << 20) < peak("train"));
}

#[test]
fn nothing_fitting_blames_the_weights_or_the_first_sample() {
    let weights = batchfit("find --json --model distilgpt2 --memory 128MiB", &[]);
    weights.failed_saying(1, "the weights alone are too much");
    assert_eq!(weights.json(1)["too_much"], "weights");

    let sample = batchfit(
        &format!("find --json --model minilm-l6 --seq-len 8 --start 1 {}", budget_with_room("candle", 170)),
        &[],
    );
    sample.failed_saying(1, "a step on the first sample");
    assert_eq!(sample.json(1)["too_much"], "first_sample");
}

#[test]
fn a_gguf_file_is_opened_before_its_lengths_are_judged() {
    let ran = crate::support::batchfit(
        "find --model absent.gguf --mode generate --seq-len 8 --new-tokens 4 --memory 1GiB",
        &[],
    );
    ran.failed_saying(2, "give a file on this machine");
}
