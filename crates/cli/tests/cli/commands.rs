//! `find -- COMMAND`, on programs that really allocate.
#![cfg(unix)]

use std::process::Command;

use crate::support::{Ran, find_python, number, trials};

#[test]
fn a_script_is_held_to_the_budget() {
    let report = find_python("--json --memory 200MiB", &["train.py", "{batch}"]).json(0);
    assert!((165..200).contains(&number(&report["largest"])), "{report}");
    assert!(report["confirmed"] == true && report["limited_by"] == "memory");
    assert!(trials(&report).iter().filter_map(|trial| trial["peak_bytes"].as_u64()).all(|peak| peak <= 200 << 20));
}

#[test]
fn the_budget_holds_for_the_whole_process_tree() {
    let once = |size| {
        find_python(
            &format!("--json --memory 200MiB --min {size} --max {size} --no-confirm"),
            &["train.py", "{batch}", "3"],
        )
    };
    assert_eq!(once(150).json(0)["largest"], 150);
    assert_eq!(once(300).json(1)["stopped"], "nothing_fits");
}

#[test]
#[cfg(target_os = "linux")]
fn the_default_budget_honours_an_rlimit() {
    let script = "ulimit -d 1280000; exec \"$0\" find --json --max 2 --ok-pattern step -- echo step";
    let ran = Ran::from(Command::new("sh").args(["-c", script, env!("CARGO_BIN_EXE_batchfit")]).output().unwrap());
    assert_eq!(ran.json(0)["memory"][0]["capacity_bytes"], 1000 << 20);
}

#[test]
fn arguments_stay_text() {
    let check = "import sys; assert sys.argv[1:] == ['a b;$(false)*', '--bs=3x3', '{other}'], sys.argv; print('step')";
    let program = ["-c", check, "a b;$(false)*", "--bs={batch}x{batch}", "{other}"];
    assert_eq!(find_python("--json --min 3 --max 3 --ok-pattern step", &program).json(0)["recommended"], 3);
}

#[test]
fn a_failure_in_its_own_words_needs_a_pattern() {
    let program = ["-c", "import sys; int(sys.argv[1]) > 20 and sys.exit('E42: arena')", "{batch}"];
    find_python("", &program).failed_saying(3, "E42: arena");
    assert_eq!(find_python("--json --oom-pattern ^E4[0-9]", &program).json(0)["largest"], 20);
}

#[test]
fn a_deadline_ends_a_running_trial() {
    let program = ["-c", "import sys, time; time.sleep(600 * (int(sys.argv[1]) > 4))", "{batch}"];
    let report = find_python("--json --trial-timeout 3s --start 4 --max 5", &program).json(0);
    assert!(report["largest"] == 4 && report["limited_by"] == "timeout", "{report}");

    let report = find_python("--json --time-limit 300ms --start 5", &program).json(1);
    assert!(report["largest"].is_null() && report["smallest_failed"].is_null() && report["stopped"] == "time_limit");
}
