//! What a program's output and its end say about a size. These programs hold up to 20 samples.

use serde_json::Value;

use crate::scene::Scene;
use crate::support::trials;

/// One trial that should pass, and one that should not.
const BOTH_SIDES: &str = "--json --min 20 --start 20 --max 21 --no-confirm";

/// Returns the trial that failed.
#[track_caller]
fn assert_runs_out_above_20(scene: &mut Scene) -> Value {
    let report = scene.finish().json(0);
    let outcomes: Vec<_> = trials(&report).iter().map(|trial| &trial["outcome"]).collect();
    assert_eq!(outcomes, ["fits", "out_of_memory"], "{report}");
    trials(&report)[1].clone()
}

#[test]
fn a_skipped_batch_is_no_pass_whatever_else_was_handled() {
    for fault in ["skips", "skips_then_handles_an_error", "handles_an_error_then_skips"] {
        assert_runs_out_above_20(&mut Scene::command(BOTH_SIDES, fault));
    }
}

#[test]
fn one_rank_runs_out_while_the_others_hang() {
    let mut scene = Scene::command(BOTH_SIDES, "rank_runs_out");
    assert_eq!(assert_runs_out_above_20(&mut scene)["suspected"], false);
    assert_eq!(scene.notes("ranks").len(), 6);
}

#[test]
fn a_worker_that_hangs_after_a_rank_ran_out_is_ended() {
    let mut scene = Scene::worker(BOTH_SIDES, "rank_runs_out");
    assert_runs_out_above_20(&mut scene);
    assert_eq!(scene.notes("ranks").len(), 3);
}

#[test]
fn a_script_that_would_train_for_hours_passes_by_its_output() {
    assert_runs_out_above_20(&mut Scene::command(&format!(r"{BOTH_SIDES} --ok-pattern ^step.3\b"), "trains_on"));
    let mut exits_early = Scene::command("--ok-pattern ^step.3", "ignores_size");
    exits_early.finish().failed_saying(3, "no line matched the ok-pattern");
}

#[test]
fn a_script_that_would_train_for_hours_passes_by_lasting() {
    let report = Scene::command("--json --max 1 --no-confirm --ok-after 300ms", "trains_on").finish().json(0);
    assert_eq!(report["largest"], 1);
}

#[test]
fn lasting_is_no_pass_after_a_failure_that_is_easy_to_miss() {
    let flags = format!("{BOTH_SIDES} --ok-pattern ^loaded --ok-after 300ms");
    for fault in ["runs_out_in_mid_line", "skips_and_trains_on"] {
        assert_runs_out_above_20(&mut Scene::command(&flags, fault));
    }
}

#[test]
fn a_timeout_alone_is_never_a_pass() {
    let flags = "--json --max 2 --trial-timeout 300ms";
    for mut scene in [Scene::command(flags, "trains_on"), Scene::command(flags, "exits_well_on_sigterm")] {
        let report = scene.finish().json(1);
        assert!(report["largest"].is_null() && report["limited_by"] == "timeout", "{report}");
    }
}

#[test]
fn an_unexplained_sigkill_is_suspected_to_be_out_of_memory() {
    for start in [Scene::command, Scene::worker] {
        assert_eq!(assert_runs_out_above_20(&mut start(BOTH_SIDES, "killed"))["suspected"], true);
    }
}

#[test]
fn a_segfault_is_an_error() {
    for start in [Scene::command, Scene::worker] {
        start(BOTH_SIDES, "segfault").finish().failed_saying(3, "a segmentation fault");
    }
}
