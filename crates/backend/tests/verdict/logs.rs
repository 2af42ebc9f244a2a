//! Which of several failures in a log is the cause.

use batchfit_backend::verdict::{self, Cause};

pub(crate) const OOM: &str = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB";
pub(crate) const BUG: &str = "ValueError: labels have the wrong shape";
const MAYBE_OOM: &str = "RuntimeError: Unable to find a valid cuDNN algorithm to run convolution";
pub(crate) const DURING: &str = "\nDuring handling of the above exception, another exception occurred:\n";
const FROM: &str = "\nThe above exception was the direct cause of the following exception:\n";
const KILLED: &str = "E0102 03:04:05 api.py:869] failed (exitcode: -9) local_rank: 1 (pid: 8) of binary: python";
const EXITED: &str = "E0102 03:04:05 api.py:869] failed (exitcode: 1) local_rank: 0 (pid: 7) of binary: python";
const CHILD_FAILED: &str = "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ";
const NCCL: &str = "torch.distributed.DistBackendError: Watchdog caught collective operation timeout";

pub(crate) fn raised_in(function: &str, exception: &str) -> String {
    format!("Traceback (most recent call last):\n  File \"train.py\", line 9, in {function}\n    work()\n{exception}")
}

pub(crate) fn raised(exception: &str) -> String {
    raised_in("<module>", exception)
}

pub(crate) fn on_rank(rank: u32, text: &str) -> String {
    text.lines().map(|line| format!("[rank{rank}]: {line}\n")).collect()
}

#[track_caller]
fn assert_cause(parts: &[&str], cause: Cause, line: &str) {
    let verdict = verdict::read(&parts.join("\n")).unwrap();
    assert!(verdict.cause == cause && verdict.line.ends_with(line), "{verdict:?}");
}

#[test]
fn running_out_wins_over_its_fallout() {
    assert_cause(&[&raised(OOM), &raised(NCCL), EXITED, &raised(CHILD_FAILED)], Cause::OutOfMemory, OOM);
    assert_cause(&[&raised(OOM), DURING, &raised(BUG)], Cause::OutOfMemory, OOM);
    assert_cause(&[&on_rank(0, &raised(NCCL)), &on_rank(1, &raised(OOM))], Cause::OutOfMemory, OOM);
    let poisoned =
        "thread 'main' panicked at src/a.rs:1:1:\ncalled `Result::unwrap()` on an `Err` value: PoisonError { .. }";
    assert_cause(&["thread 'w' panicked at src/b.rs:2:2:", "Out of Memory", poisoned], Cause::OutOfMemory, "Memory");
}

#[test]
fn a_fatal_exception_wins_over_what_follows() {
    assert_cause(&[&raised(BUG), KILLED, &raised(CHILD_FAILED)], Cause::Error, BUG);
    assert_cause(&[&raised(BUG), "step 5 loss 1.0", EXITED, KILLED], Cause::Error, BUG);
    assert_cause(&[&raised_in("main", BUG), DURING, &raised(OOM)], Cause::Error, BUG);
    assert_cause(&[&raised(BUG), "Exception ignored in: <function __del__>", &raised(OOM)], Cause::Error, BUG);
    assert_cause(&[&raised(BUG), "clean-up failed: out of memory"], Cause::Error, BUG);
    assert_cause(&[&on_rank(0, &raised(BUG)), "step 5 loss 1.0", &on_rank(1, &raised(OOM))], Cause::Error, BUG);
    assert_cause(&["thread 'main' panicked at src/a.rs:1:1:", "bad label", "Killed"], Cause::Error, "bad label");
    assert_cause(&[&raised("data.Corrupt: shard 3"), KILLED], Cause::Error, "shard 3");
}

#[test]
fn a_handled_exception_masks_nothing() {
    assert_cause(&[&raised(BUG), "step 1 loss 2.0", &raised(OOM)], Cause::OutOfMemory, OOM);
    assert_cause(&["ERROR:root:upload failed", &raised(BUG), &raised(OOM)], Cause::OutOfMemory, OOM);
    assert_cause(&[&raised_in("load_cache", BUG), &raised(OOM)], Cause::OutOfMemory, OOM);
    assert_cause(&[&raised(BUG), DURING, &raised(BUG), "Retrying", &raised(OOM)], Cause::OutOfMemory, OOM);
    assert_cause(&[&raised("StopIteration"), DURING, &raised(OOM)], Cause::OutOfMemory, OOM);
    assert_cause(&["ImportError: no apex, falling back to torch", OOM], Cause::OutOfMemory, OOM);
    assert_cause(&["KeyError: 'cache'", &raised(OOM)], Cause::OutOfMemory, OOM);
    assert_cause(&["ERROR:root:upload failed", &raised(BUG), OOM], Cause::OutOfMemory, OOM);
    assert_cause(&[&raised(BUG), "epoch 2", KILLED], Cause::OutOfMemory, KILLED);
}

#[test]
fn a_wrapper_gives_way_to_the_cause_it_carries() {
    let replica = raised("RuntimeError: Caught RuntimeError in replica 0 on device 0.");
    assert_cause(&[&replica, &format!("Original {}", raised(OOM))], Cause::OutOfMemory, OOM);
    assert_cause(
        &[&raised("RuntimeError: step failed"), "Cuda failure 'out of memory'"],
        Cause::OutOfMemory,
        "memory'",
    );
    assert_cause(&[&raised("RuntimeError: status 2"), FROM, &raised(OOM)], Cause::OutOfMemory, OOM);
}

#[test]
fn a_suspicion_yields_to_a_definite_cause_but_not_to_its_own_fallout() {
    assert_cause(&[MAYBE_OOM, OOM], Cause::OutOfMemory, OOM);
    assert_cause(&["WARNING: out of memory, skipping batch", &raised(BUG)], Cause::Error, BUG);
    assert_cause(&[&raised(MAYBE_OOM), FROM, &raised(BUG), EXITED], Cause::OutOfMemory, MAYBE_OOM);
    assert_cause(&[&raised(NCCL), KILLED, &raised(CHILD_FAILED)], Cause::OutOfMemory, KILLED);
}

#[test]
fn source_quoted_in_a_traceback_is_not_a_failure() {
    let log =
        raised(&format!("  File \"a.py\", line 2, in OutOfMemory\n    check(e, \"out of memory\")\n    ^^^^^\n{BUG}"));
    assert_cause(&[&log], Cause::Error, BUG);
    assert_cause(&[&on_rank(12, &log)], Cause::Error, BUG);
}

#[test]
fn in_a_program_that_survived_no_exception_hides_a_failure() {
    let survived = |parts: &[&str]| {
        let mut reader = verdict::Reader::default();
        reader.push_line(&parts.join("\n"));
        reader.verdict_if_survived().map(|verdict| (verdict.cause, verdict.suspected))
    };
    let skipped = "WARNING: out of memory, skipping batch";
    assert_eq!(survived(&[skipped, &raised(BUG)]), Some((Cause::OutOfMemory, true)));
    assert_eq!(survived(&["cuDNN error: CUDNN_STATUS_NOT_SUPPORTED", skipped]), Some((Cause::OutOfMemory, true)));
    assert_eq!(survived(&[skipped, &raised(BUG), &raised(OOM)]), Some((Cause::OutOfMemory, false)));
    assert_eq!(survived(&[&raised(BUG), KILLED]), None);
}

const TOUCHED: &str = "slurmstepd: error: Exceeded step memory limit at some point.";

#[test]
fn a_shortage_that_programs_survive_is_no_failure_in_one_that_did() {
    for line in [
        TOUCHED,
        "slurmstepd: Exceeded job memory limit at some point. Job may have been partially swapped out to disk.",
        "WARNING: the job exceeded its soft memory limit",
        "failed to allocate 7.20G (7730940928 bytes) from device: CUDA_ERROR_OUT_OF_MEMORY: out of memory",
        "cudaMalloc failed: out of memory; freeing cached blocks and retrying",
        "Allocation of 1024 bytes failed, retrying after garbage collection",
        "memory allocation failed, but the retry succeeded",
    ] {
        let mut reader = verdict::Reader::default();
        reader.push_line(line);
        assert_eq!(reader.verdict_if_survived(), None, "{line}");
        assert!(reader.verdict().is_some_and(|verdict| verdict.cause == Cause::OutOfMemory && verdict.suspected));
    }
}

#[test]
fn such_a_shortage_explains_only_a_death_that_nothing_else_does() {
    assert_cause(&[TOUCHED, "srun: error: Timed out waiting for job step"], Cause::OutOfMemory, TOUCHED);
    assert_cause(&[&raised(NCCL), TOUCHED], Cause::OutOfMemory, TOUCHED);
    assert_cause(&[TOUCHED, OOM], Cause::OutOfMemory, OOM);
    assert_cause(&[TOUCHED, &raised(BUG)], Cause::Error, BUG);
    assert_cause(&[&raised(BUG), TOUCHED], Cause::Error, BUG);
    assert_cause(&[EXITED, TOUCHED], Cause::Error, EXITED);
    assert_cause(&[TOUCHED, "capacity overflow"], Cause::SizeLimit, "overflow");
    assert_eq!(verdict::read(&format!("{TOUCHED}\nstep 2 loss 1.0")), None);
    assert_eq!(verdict::read(&format!("{TOUCHED}\ntrain.py: error: no data")), None);
}

#[test]
fn a_list_of_possible_causes_reports_none_of_them() {
    let died = "RuntimeError: The worker died. Possible causes:";
    let list = "  1. The GPU ran out of memory\n  2. It was killed by SIGKILL\n  - CUDA out of memory";
    assert_cause(&[&raised(died), list], Cause::Error, died);
    assert_cause(&[&on_rank(1, &format!("{died}\n{list}"))], Cause::Error, died);
    assert_cause(&["Possible causes:", list, OOM], Cause::OutOfMemory, OOM);
}

#[test]
fn a_kill_is_blamed_on_memory_unless_another_reason_is_given() {
    let joblib = raised("joblib.externals.loky.process_executor.TerminatedWorkerError: A worker was terminated.");
    assert_cause(&[&joblib, "The exit codes of the workers are {SIGKILL(-9)}"], Cause::OutOfMemory, "(-9)}");
    assert_cause(&["=>> PBS: job killed: walltime 70 exceeded limit 60", "Killed"], Cause::Error, "limit 60");
}

#[test]
fn an_exception_that_only_names_running_out_is_an_error() {
    let missing = "AttributeError: module 'torch.cuda' has no attribute 'OutOfMemoryError'";
    assert_cause(&[&raised(missing)], Cause::Error, missing);
    assert_cause(&[&raised(OOM), DURING, &raised(missing)], Cause::OutOfMemory, OOM);
}
