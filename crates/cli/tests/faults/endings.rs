//! Searches that are ended from outside. `Scene::finish` checks that no process is left.

use crate::scene::{Scene, eventually, send};
use crate::support::trials;

/// Size 20 passes, and the next trial hangs with three ranks.
fn hanging(start: fn(&str, &str) -> Scene, flags: &str) -> Scene {
    let mut scene = start(&format!("--start 20 {flags}"), "hangs_with_ranks");
    scene.await_notes("ranks", 3);
    assert_eq!(scene.survivors().len(), 4);
    scene
}

#[test]
fn ctrl_c_prints_the_best_size_so_far() {
    for start in [Scene::command, Scene::worker] {
        let mut scene = hanging(start, "");
        scene.signal_group("INT");
        let ran = scene.finish();
        let largest = ran.stdout.lines().find(|line| line.contains("largest")).unwrap_or_default();
        assert!(ran.code == Some(130) && largest.contains(" 20 "), "{:?}\n{}", ran.code, ran.stdout);
        assert!(ran.stdout.contains("the best size so far"), "{}", ran.stdout);

        let mut scene = hanging(start, "--json");
        scene.signal_group("INT");
        let report = scene.finish().json(130);
        assert!(report["largest"] == 20 && report["stopped"] == "interrupted", "{report}");
        assert!(report["smallest_failed"].is_null(), "{report}");
    }
}

#[test]
fn a_closed_terminal_or_a_request_to_end_keeps_the_trials() {
    // Tests that run under nohup would pass its deafness on.
    let is_deaf = std::process::Command::new("sh").args(["-c", "kill -s HUP $$"]).status().unwrap().success();
    for signal in ["TERM", if is_deaf { "INT" } else { "HUP" }] {
        let page = tempfile::NamedTempFile::new().unwrap();
        let mut scene = hanging(Scene::command, &format!("--json --report {}", page.path().display()));
        scene.signal(signal);
        assert_eq!(trials(&scene.finish().json(130))[0]["size"], 20);
        assert!(std::fs::read_to_string(page.path()).unwrap().contains("that passed is 20"));
    }
}

#[test]
fn a_long_wait_says_what_it_is_for() {
    let waits = [
        (Scene::command("--start 21", "hangs_with_ranks"), "the trial at size 21"),
        (Scene::worker("", "loads_forever"), "the model to load"),
    ];
    for (mut scene, what) in waits {
        assert!(eventually(|| scene.read("stderr").contains(&format!("Waiting for {what}"))));
        scene.signal("TERM");
        assert_eq!(scene.finish().code, Some(130));
    }
}

#[test]
fn a_scheduler_that_signals_every_process_still_gets_the_best_size() {
    for start in [Scene::command, Scene::worker] {
        let mut scene = hanging(start, "--json");
        let processes = scene.survivors();
        // Stopped meanwhile, batchfit learns of both at once.
        scene.signal("STOP");
        scene.signal("TERM");
        processes.into_iter().for_each(|pid| send("TERM", pid.cast_signed()));
        scene.signal("CONT");
        assert_eq!(scene.finish().json(130)["largest"], 20);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn nothing_outlives_a_parent_that_is_killed() {
    for start in [Scene::command, Scene::worker] {
        for (kill, signal) in [
            (Scene::signal as fn(&mut Scene, &str), "KILL"),
            (Scene::signal_group, "KILL"),
            // Not HUP, which is ignored if the tests run under nohup.
            (Scene::signal_group, "USR1"),
        ] {
            let mut scene = hanging(start, "");
            kill(&mut scene, signal);
            assert_eq!(scene.finish().code, None);
        }
    }
}

#[test]
#[cfg(target_os = "linux")]
fn ranks_that_the_parent_never_saw_do_not_outlive_it() {
    let mut scene = Scene::command("", "starts_ranks_behind_its_back");
    scene.await_notes("ranks", 3);
    scene.signal("KILL");
    assert_eq!((scene.finish().code, scene.notes("ranks").len()), (None, 3));
}

#[test]
fn the_time_limit_ends_whatever_is_running() {
    let flags = "--json --time-limit 2s --start 21";
    let scenes = [
        Scene::command(flags, "hangs_with_ranks"),
        Scene::worker(flags, "hangs_with_ranks"),
        Scene::worker(flags, "loads_forever"),
        Scene::command(flags, "floods_forever"),
        Scene::worker(flags, "floods_forever"),
    ];
    for mut scene in scenes {
        let report = scene.finish().json(1);
        assert_eq!(report["stopped"], "time_limit");
        assert!(trials(&report).iter().all(|trial| trial["outcome"] == "cancelled"), "{report}");
    }
}
