//! A scheduler's queue, and its need of time to cancel a job. The `slurm` row of xtask runs a real one.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::support::{Ran, command};

fn find_under(srun: &str, folder: &Path, flags: &str, program: &str) -> Ran {
    let path = folder.join("srun");
    fs::write(&path, format!("#!/bin/sh\n{srun}\n")).unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    let words = format!("find --json --unguarded --host-memory 1GiB {flags} -- {} {program}", path.display());
    command(&words, &[]).current_dir(folder).output().unwrap().into()
}

#[test]
fn time_in_the_queue_is_no_pass() {
    let folder = tempfile::tempdir().unwrap();
    let srun = "echo 'srun: job 7 queued and waiting for resources' >&2; sleep 2\n\
                echo 'srun: job 7 has been allocated resources' >&2; echo 'CUDA out of memory.'; exit 1";
    let report = find_under(srun, folder.path(), "--ok-after 0.5s --require 4", "{batch}").json(1);
    assert_eq!(report["trials"][0]["outcome"], "out_of_memory");
    find_under(srun, folder.path(), "--ok-after 0.5s", "--quiet {batch}").failed_saying(2, "a quiet srun");
}

#[test]
fn a_launcher_gets_the_time_to_cancel_its_job() {
    let folder = tempfile::tempdir().unwrap();
    let srun = "trap 'sleep 1.5; touch cancelled; exit' TERM; echo 'CUDA out of memory.'; sleep 60 & wait";
    find_under(srun, folder.path(), "--require 4", "{batch}").json(1);
    assert!(folder.path().join("cancelled").exists());
}
