//! `find --worker`.

use serde_json::json;

use crate::support::{find_python, trials};

#[test]
fn the_report_has_the_documented_keys() {
    let report = find_python("--worker --json --tolerance 0", &["worker.py", "1919"]).json(0);
    let expected = json!({"schema": 1, "largest": 1919, "smallest_failed": 1920, "recommended": 1727,
        "confirmed": true, "stopped": "converged", "limited_by": "memory"});
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&report[key], value, "{key}");
    }
    let (first, last) = (&trials(&report)[0], trials(&report).last().unwrap());
    assert_eq!((&first["purpose"], &first["outcome"]), (&json!("search"), &json!("fits")));
    assert!(first["peak_bytes"].is_u64() && first["seconds"].is_f64());
    assert_eq!((&last["purpose"], &last["size"]), (&json!("confirm"), &json!(1727)));
}

#[test]
fn a_search_reads_well() {
    insta::assert_snapshot!(find_python("--worker --start 8", &["worker.py", "100"]).transcript());
}

#[test]
fn a_search_for_throughput_reads_well() {
    let ran = find_python("--worker --objective throughput --effective-batch 2048 --gpus 2", &["worker.py", "1000"]);
    insta::assert_snapshot!(ran.transcript());
}

#[test]
fn a_request_carries_the_mode_the_steps_and_the_inputs() {
    let ran = find_python("--worker --mode infer --steps 3 --start 5 --shapes (-1,128)", &["worker.py", "9", "echo"]);
    let request = r#"{"type":"trial","id":1,"size":5,"mode":"infer","steps":3,"inputs":[{"name":"x","dtype":"f32","shape":[5,128]"#;
    ran.failed_saying(3, request);
}

#[test]
fn a_budget_and_a_reserve_answer_for_a_smaller_device() {
    // A quarter of the device is fixed, so 10 GiB leaves half of the room for samples.
    let report =
        find_python("--worker --json --tolerance 0 --memory 12GiB --reserve 2GiB", &["worker.py", "1000"]).json(0);
    assert_eq!((&report["largest"], &report["memory"][0]["capacity_bytes"]), (&json!(500), &json!(10_u64 << 30)));
}

#[test]
fn a_budget_holds_for_a_pool_that_only_a_result_declares() {
    let flags = "--worker --json --tolerance 0 --memory 12GiB --reserve 2GiB";
    assert_eq!(find_python(flags, &["worker.py", "0", "remote"]).json(0)["largest"], 10);
}

#[test]
fn a_required_size_that_runs_out_of_time_is_not_an_interrupt() {
    let report = find_python("--json --require 8 --time-limit 300ms", &["-c", "import time; time.sleep(60)"]).json(1);
    assert_eq!(report["stopped"], "time_limit");
}

#[test]
fn a_worker_that_cannot_recover_is_started_again() {
    let report =
        find_python("--worker --json --tolerance 0 --start 400", &["worker.py", "37", "cannot-recover"]).json(0);
    assert_eq!((&report["largest"], &report["confirmed"]), (&json!(37), &json!(true)));
}

#[test]
fn a_model_bug_ends_the_search_in_the_models_own_words() {
    let ran = find_python("--worker --json", &["worker.py", "100", "bug"]);
    ran.failed_saying(3, "KeyError: 'the model has no layer 7'");
    let kept = ran.json(3);
    assert!(kept["stopped"] == "failed" && kept["largest"] == 4 && kept["recommended"].is_null(), "{kept}");
    assert!(kept["error"].as_str().unwrap().contains("no layer 7"), "{kept}");
}

#[test]
fn programs_that_do_not_speak_this_protocol_are_named() {
    find_python("--worker", &["-c", "print('hello')"]).failed_saying(3, "before it sent `ready`");
    find_python("--worker", &["worker.py", "1", "newer"]).failed_saying(3, "speaks protocol 2");
}

#[test]
fn a_worker_gets_the_settings_that_it_reads_and_is_refused_the_others() {
    let ran = find_python("--worker --precision bf16 --optimizer sgd", &["worker.py", "9", "echo"]);
    ran.failed_saying(3, r#""run":{"precision":"bf16","optimizer":"sgd"}"#);
    find_python("--worker --checkpointing", &["worker.py", "9", "echo"]).failed_saying(2, "--checkpointing would not");
    find_python("--worker --precision bf16", &["worker.py", "9"]).failed_saying(2, "--precision would not reach");
}

#[test]
fn each_batch_in_flight_is_counted_beside_the_loaded_model() {
    let report = find_python("--worker --json --tolerance 0 --concurrency 4", &["worker.py", "1000", "loaded"]).json(0);
    assert_eq!((&report["largest"], &report["concurrency"]), (&json!(250), &json!(4)));
    find_python("--concurrency 2", &["-c", "{batch}"]).failed_saying(2, "--concurrency does not reach");
    find_python("--worker --concurrency 0", &["worker.py", "9"]).failed_saying(2, "at least 1");
}
