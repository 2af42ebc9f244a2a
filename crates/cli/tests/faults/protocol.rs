//! Workers that strain or break the protocol.

use crate::scene::Scene;

const ONE_TRIAL: &str = "--json --max 1 --no-confirm";

#[test]
#[cfg(target_os = "linux")]
fn a_flood_of_output_takes_bounded_memory() {
    for fault in ["floods_lines", "floods_one_line"] {
        let mut scene = Scene::worker(ONE_TRIAL, fault);
        assert_eq!(scene.finish().json(0)["largest"], 1);
        // Each of the two streams carried 32 MiB.
        let [before, after] = scene.notes("parent_peak_kib")[..] else { panic!("two readings were due") };
        assert!(after.saturating_sub(before) < 24 << 10, "{fault}: from {before} KiB to {after} KiB");
    }
}

#[test]
fn bytes_that_are_not_utf8_and_mentions_of_the_marker_do_no_harm() {
    assert_eq!(Scene::worker("--json --tolerance 0", "babbles").finish().json(0)["largest"], 1000);
    Scene::worker("", "babbles_and_dies").finish().failed_saying(3, "caf\u{fffd}");
}

#[test]
fn sizes_may_be_floats_and_lists_may_be_null() {
    let report = Scene::worker("--json --tolerance 0", "floats").finish().json(0);
    assert!(report["largest"] == 1000 && report["memory"][0]["capacity_bytes"] == 16_u64 << 30, "{report}");
    assert_eq!(Scene::worker("--json --tolerance 0", "nulls").finish().json(0)["largest"], 1000);
}

#[test]
fn a_broken_reply_is_named() {
    for (fault, words) in [
        ("wrong_id", "answered trial 1 with the id 8"),
        ("negative_peak", "-1 is below zero"),
        ("sends_a_repr", "cannot be read (key must be a string"),
        ("sends_words", "): it went well"),
        ("dies_in_mid_line", "exited with code 1 without a result. Its last output:\n@batchfit {\"type\": \"res"),
    ] {
        Scene::worker("", fault).finish().failed_saying(3, words);
    }
}

#[test]
fn a_worker_that_closes_its_stdout_and_hangs_is_named() {
    Scene::worker("", "closes_stdout").finish().failed_saying(3, "closed its stdout without exiting");
}

#[test]
fn a_worker_that_never_reads_cannot_block_the_search() {
    let mut scene = Scene::worker(ONE_TRIAL, "never_reads");
    scene.await_notes("request_waits", 1);
    scene.signal("INT");
    assert_eq!(scene.finish().json(130)["trials"][0]["outcome"], "cancelled");
}
