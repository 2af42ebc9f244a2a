//! Whether a log ends in an exception that the main thread did not catch.

use batchfit_backend::verdict::Reader;

use crate::logs::{BUG, DURING, OOM, on_rank, raised, raised_in};

#[track_caller]
fn check(expected: bool, parts: &[&str]) {
    let log = parts.join("\n");
    for text in [log.clone(), format!("step 1 loss 2.0\n{log}\n\n"), log.replace('\n', "\r\n")] {
        let mut reader = Reader::default();
        text.split('\n').for_each(|line| reader.push_line(line));
        assert_eq!(reader.ends_in_exception(), expected, "{text}");
    }
}

#[test]
fn an_uncaught_python_exception_ends_the_output() {
    check(true, &[&raised(BUG)]);
    check(true, &[&raised(OOM)]);
    check(true, &[OOM, &raised(BUG)]);
    check(true, &[&raised("data.Corrupt: shard 3")]);
    check(true, &[&raised("ValueError: Expected input batch_size (3) to match target batch_size (4)")]);
    check(
        true,
        &[&raised("RuntimeError: Error(s) in loading state_dict:"), "\tMissing key(s): \"a\".\n\nSee the manual."],
    );
    check(true, &[&on_rank(0, &raised(BUG)), &on_rank(1, &raised(BUG))]);
    check(true, &["WARNING: slow disk", &on_rank(3, &format!("{}\nin two lines", raised(BUG)))]);
    check(true, &[&raised_in("load", "KeyError: 3"), DURING, &raised(BUG)]);
    check(true, &["ERROR:root:upload failed", &raised(BUG), "step 2", &raised(BUG)]);
    check(true, &["Error executing job with overrides: []", &raised_in("main", BUG), "Set HYDRA_FULL_ERROR=1"]);
}

#[test]
fn a_traceback_within_a_message_shares_its_fate() {
    let caught = raised("ValueError: Caught ValueError in DataLoader worker process 0.");
    let original = format!("Original {}", raised_in("_worker_loop", BUG));
    check(true, &[&caught, &original]);
    check(false, &["ERROR:root:bad batch", &caught, &original]);
    let spawned = "ProcessRaisedException:\n\n-- Process 0 terminated with the following error:";
    check(true, &[&raised(spawned), &raised_in("_wrap", BUG)]);
}

#[test]
fn rust_and_java_count_only_in_the_main_thread() {
    let note = "note: run with `RUST_BACKTRACE=1` environment variable to display a backtrace";
    check(true, &["thread 'main' panicked at src/a.rs:1:1:", "bad label", note]);
    check(
        true,
        &["thread 'main' (77) panicked at src/a.rs:1:1:", "bad label", &"   3: a::b\n      at ./a.rs:1\n".repeat(40)],
    );
    check(true, &["thread 'main' panicked at 'bad label', src/a.rs:1:1"]);
    check(false, &["thread 'main' panicked at src/a.rs:1:1:"]);
    check(false, &["thread 'loader' panicked at src/a.rs:1:1:", "bad label", note]);
    let frames = "\tat org.example.Train.main(Train.java:9)\n".repeat(40);
    check(true, &["Exception in thread \"main\" java.lang.IllegalStateException: bad label", &frames]);
    check(false, &["Exception in thread \"pool-1\" java.lang.IllegalStateException: bad label", &frames]);
}

#[test]
fn a_traceback_that_is_announced_as_survived_does_not() {
    for announcement in [
        "Exception ignored in: <function __del__>",
        "--- Logging error ---",
        "Exception in thread Thread-1 (load):",
        "Process SpawnProcess-2:",
        "2025-01-02 03:04:05 WARNING upload is late",
        "ERROR:root:no metrics",
    ] {
        check(false, &[announcement, &raised(BUG)]);
        check(false, &[announcement, &raised("KeyError: 3"), DURING, &raised(BUG)]);
    }
    check(false, &[&on_rank(0, &format!("Exception ignored in: <function __del__>\n{}", raised(BUG)))]);
    // An exception that nothing catches passes through the program's first frame.
    check(false, &[&raised_in("load_cache", BUG)]);
}

#[test]
fn nor_does_one_that_is_incomplete_or_followed_by_work() {
    check(false, &[""]);
    check(false, &[BUG]);
    check(false, &[&raised("")]);
    for work in [
        "step 2 loss 1.0",
        " 10%|#  | 1/10",
        "Retrying",
        "INFO ready",
        "Evaluating",
        "[3/50] acc 0.3",
        &"tick\n".repeat(30),
    ] {
        check(false, &[&raised(BUG), work]);
        check(false, &[&raised(OOM), work]);
    }
}
