//! Seeded searches with faults injected at random, by `programs/chaos.c` and by signals.

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use serde_json::Value;

use crate::scene::{PROGRAMS, Scene};
use crate::support::{number, trials};

/// More than there are cores, as a search mostly waits.
const AT_ONCE: usize = 6;

#[test]
fn no_search_leaves_a_process_a_file_or_shared_memory_or_reports_a_size_that_did_not_pass() {
    search_with_seeds(0..100);
}

#[test]
#[ignore = "long"]
fn nor_does_any_of_many_more() {
    search_with_seeds(100..500);
}

fn search_with_seeds(Range { start, end }: Range<u64>) {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let program = folder.path().join("chaos").into_os_string().into_string().unwrap();
    let built = Command::new("cc").args([&format!("{PROGRAMS}/chaos.c"), "-o", &program]).status();
    assert!(built.expect("this test needs a C compiler named `cc`").success());

    let next_seed = AtomicU64::new(start);
    let work = || {
        let seeds = std::iter::repeat_with(|| next_seed.fetch_add(1, Ordering::Relaxed));
        let run = |seed| {
            catch_unwind(AssertUnwindSafe(|| search(&program, seed))).unwrap_or_else(|_| {
                next_seed.store(end, Ordering::Relaxed);
                panic!("the search with the seed {seed} failed")
            })
        };
        seeds.take_while(|&seed| seed < end).map(run).collect::<Vec<_>>()
    };
    let threads = thread::scope(|scope| [(); AT_ONCE].map(|()| scope.spawn(work)).map(|thread| thread.join()));

    let mut endings = BTreeMap::new();
    for (scene, code) in threads.into_iter().flat_map(Result::unwrap) {
        // A process may note itself only after its search has ended.
        assert_eq!(scene.survivors(), [0; 0]);
        *endings.entry(code).or_insert(0) += 1;
    }
    println!("exit codes: {endings:?}");
    assert!([Some(0), Some(1), Some(3), Some(130)].iter().all(|code| endings.contains_key(code)), "{endings:?}");
}

fn search(program: &str, seed: u64) -> (Scene, Option<i32>) {
    let mut rng = Rng::with_seed(seed);
    let (is_worker, limit, start) = (rng.bool(), rng.u64(0..20), rng.u64(1..=16));
    // Only a search with a deadline can get past a silent hang.
    let deadline = rng.choice(["", "", "--trial-timeout 400ms", "--time-limit 600ms"]).unwrap();
    let kind = if is_worker { "--worker" } else { "" };
    let confirm = if rng.u8(..4) == 0 { "--no-confirm" } else { "" };
    let multiple = rng.choice([1, 1, 2, 4]).unwrap();
    let flags =
        format!("--json --max 16 --start {start} --multiple-of {multiple} --tolerance 20% {kind} {deadline} {confirm}");
    let args = [seed, limit, is_worker.into(), (!deadline.is_empty()).into()].map(|number| number.to_string());
    let mut scene = Scene::start(&flags, &[program], &args.each_ref().map(String::as_str));

    // Elsewhere, a rank that is only milliseconds old survives a parent that is killed.
    let signals: &[_] = if cfg!(target_os = "linux") { &["INT", "TERM", "KILL", "HUP"] } else { &["INT", "TERM"] };
    let signal = rng.choice(signals).filter(|_| rng.u8(..4) == 0);
    if let Some(signal) = signal {
        scene.await_notes("began", rng.usize(1..4));
        if rng.u8(..4) == 0 {
            scene.signal_group("STOP");
            thread::sleep(Duration::from_millis(rng.u64(..300)));
            scene.signal_group("CONT");
        }
        if rng.bool() { scene.signal(signal) } else { scene.signal_group(signal) }
    }

    let ran = scene.finish();
    assert_eq!(scene.notes("met_leftovers"), [0; 0]);
    assert!(scene.notes("began").iter().all(|size| size % multiple == 0));
    match ran.code {
        None => assert!(signal.is_some(), "{}", ran.stderr),
        Some(3) => {
            let causes = ["did not send `ready`", "nothing shows that a step ran"];
            let is_explained = !scene.notes("errors").is_empty() || causes.iter().any(|it| ran.stderr.contains(it));
            assert!(is_explained, "{}", ran.stderr);
            if !ran.stdout.is_empty() {
                check_report(&ran.json(3), &scene, 3);
            }
        }
        Some(code @ (0 | 1 | 130)) => check_report(&ran.json(code), &scene, code),
        Some(code) => panic!("exit code {code}\n{}", ran.stderr),
    }
    (scene, ran.code)
}

fn check_report(report: &Value, scene: &Scene, code: i32) {
    let mut passed = scene.notes("passed");
    for size in ["largest", "recommended"].iter().filter_map(|key| report[key].as_u64()) {
        assert!(passed.contains(&size), "{size} is not among {passed:?}\n{report}");
    }
    if report["confirmed"] == true {
        assert!(scene.notes("passed_long").contains(&number(&report["recommended"])), "{report}");
    }
    // Each pass in the report uses up one of the program's, so a size that passed once cannot count twice.
    for trial in trials(report).iter().filter(|trial| trial["outcome"] == "fits") {
        let at = passed.iter().position(|&size| trial["size"] == size);
        passed.remove(at.unwrap_or_else(|| panic!("{trial} did not pass\n{report}")));
    }
    assert!(code > 1 || (code == 0) == report["largest"].is_u64(), "{report}");
    assert!(code != 3 || report["recommended"].is_null(), "{report}");
}
