//! What a program's output and its end say about a size. These programs hold up to 20 samples.

use std::time::Duration;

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
    // A worker's readings do not foresee the failure, so it is run twice.
    assert!(outcomes[..2] == ["fits", "out_of_memory"] && report["largest"] == 20, "{report}");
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
    assert_eq!(scene.notes("ranks").len(), 6);
}

#[test]
fn a_script_that_would_train_for_hours_passes_by_its_output() {
    assert_runs_out_above_20(&mut Scene::command(&format!(r"{BOTH_SIDES} --ok-pattern ^step.3\b"), "trains_on"));
    let mut exits_early = Scene::command("--ok-pattern ^step.3", "ignores_size");
    exits_early.finish().failed_saying(3, "no line matched the ok-pattern");
}

#[test]
fn a_script_that_would_train_for_hours_passes_by_lasting() {
    assert_runs_out_above_20(&mut Scene::command(&format!("{BOTH_SIDES} --ok-after 1s"), "trains_on"));
}

#[test]
fn a_program_that_has_crashed_does_not_pass_by_lasting() {
    let mut scene = Scene::command("--require 64 --ok-after 1s", "crashes_beside_a_thread");
    scene.finish().failed_saying(3, "ValueError: Expected input batch_size");
}

#[test]
fn a_warning_that_a_limit_was_touched_is_no_failure() {
    assert_runs_out_above_20(&mut Scene::command(BOTH_SIDES, "warns_of_a_limit"));
}

#[test]
fn a_suspended_trial_stops_and_its_time_with_it() {
    let cases =
        [("--start 20 --trial-timeout 6s", "TSTP", "fits"), ("--start 21 --ok-after 4s", "STOP", "out_of_memory")];
    let scenes = cases.map(|(flags, signal, _)| {
        let mut scene = Scene::command(&format!("--json --min 20 --max 21 --no-confirm {flags}"), "ticks");
        scene.await_notes("ticks", 1);
        scene.signal_group(signal);
        scene
    });
    std::thread::sleep(Duration::from_secs(7));
    for (mut scene, (.., outcome)) in scenes.into_iter().zip(cases) {
        assert!(scene.notes("ticks").len() < 100, "the trial ran on");
        scene.signal_group("CONT");
        assert_eq!(trials(&scene.finish().json(0))[0]["outcome"], outcome);
    }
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
