//! Remembered results, and `--require`.

use std::fs;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{PYTHON, Ran, batchfit, command, find_python, trials};

/// A worker whose limit is in the environment, so that it can change behind the cache's back.
const WORKER: &str = "import os, sys; sys.argv[1:] = [os.environ['LIMIT']]; exec(open('worker.py').read())";
const COMMAND: &str = "import os, sys; int(sys.argv[1]) > int(os.environ['LIMIT']) and sys.exit('CUDA out of memory')";

struct Cache(TempDir);

impl Cache {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn command(&self, words: &str, more: &[&str]) -> Command {
        let mut command = command(words, more);
        command.env("BATCHFIT_CACHE_DIR", self.0.path());
        command
    }

    fn run(&self, words: &str) -> Ran {
        self.command(words, &[]).output().unwrap().into()
    }

    fn search(&self, flags: &str, program: &str, limit: u64) -> Command {
        let words = format!("find --json --host-memory 1GiB {flags} -- {PYTHON} -S -c");
        let mut command = self.command(&words, &[program, "{batch}", "--token=secret"]);
        command.env("LIMIT", limit.to_string());
        command
    }

    fn find(&self, flags: &str, program: &str, limit: u64) -> Value {
        Ran::from(self.search(flags, program, limit).output().unwrap()).json(0)
    }

    fn files(&self) -> Vec<std::path::PathBuf> {
        fs::read_dir(self.0.path().join("results")).unwrap().map(|entry| entry.unwrap().path()).collect()
    }
}

fn searched(report: &Value) -> Vec<&Value> {
    trials(report).iter().filter(|trial| trial["purpose"] == "search").map(|trial| &trial["size"]).collect()
}

fn answer(report: &Value) -> Value {
    json!([report["largest"], report["smallest_failed"], report["recommended"], report["confirmed"]])
}

#[test]
fn a_second_search_tries_only_the_two_bounds() {
    for (flags, program) in [("--worker --shapes (-1,8)", WORKER), ("--start 8", COMMAND)] {
        let cache = Cache::new();
        let [first, second] = [(); 2].map(|()| cache.find(flags, program, 21));
        assert!(searched(&first).len() > 2 && first["cached"] == false);
        // A failure that noisy readings do not foresee is run twice.
        let mut sizes = searched(&second);
        sizes.dedup();
        assert_eq!((json!(sizes), answer(&second)), (json!([21, 22]), answer(&first)));
        assert_eq!(second["cached"], true);
        assert!(!fs::read_to_string(&cache.files()[0]).unwrap().contains("secret"));
    }
}

#[test]
fn a_stale_entry_changes_no_answer() {
    let cache = Cache::new();
    for limit in [500, 40, 900] {
        assert_eq!(cache.find("--worker --tolerance 0", WORKER, limit)["largest"], limit);
    }
    assert_eq!(cache.files().len(), 1);
}

#[test]
fn another_question_has_another_entry_and_no_cache_has_none() {
    let cache = Cache::new();
    for flags in ["", "--memory 12GiB", "--mode infer", "--shapes (-1,8)", "--no-cache"] {
        assert_eq!(cache.find(&format!("--worker {flags}"), WORKER, 50)["cached"], false, "{flags}");
    }
    assert_eq!(cache.files().len(), 4);
    assert_eq!(cache.find("--worker --headroom 30%", WORKER, 50)["cached"], true);
}

#[test]
fn concurrent_runs_leave_one_entry_and_a_damaged_one_is_replaced() {
    let cache = Cache::new();
    let start =
        |()| cache.search("--worker", WORKER, 33).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    for run in [(); 4].map(start) {
        assert_eq!(Ran::from(run.wait_with_output().unwrap()).json(0)["largest"], 33);
    }
    let [file] = cache.files().try_into().unwrap();
    let whole = fs::read_to_string(&file).unwrap();
    for damaged in [&whole[..40], &whole.replace("\"schema\": 1", "\"schema\": 2")] {
        fs::write(&file, damaged).unwrap();
        let report = cache.find("--worker", WORKER, 33);
        assert_eq!(json!([report["largest"], report["cached"]]), json!([33, false]));
    }
    assert_eq!(cache.find("--worker", WORKER, 33)["cached"], true);
}

#[test]
fn a_saved_entry_of_version_1_is_listed_and_cleared() {
    let cache = Cache::new();
    assert_eq!(cache.run("cache list --json").json(0)["entries"], json!([]));
    let results = cache.0.path().join("results");
    fs::create_dir(&results).unwrap();
    fs::write(results.join("0123456789abcdef.json"), include_str!("fixtures/cache-v1.json")).unwrap();
    fs::write(results.join("fedcba9876543210.json"), "{").unwrap();
    fs::write(results.join("mine.json"), "{}").unwrap();
    insta::assert_snapshot!(cache.run("cache list").stdout);
    assert_eq!(cache.run("cache clear --json").json(0)["removed"], 2);
    assert_eq!(cache.files(), [results.join("mine.json")]);
}

#[test]
fn a_required_size_takes_one_trial() {
    for (size, code, outcome) in [(100, 0, "fits"), (101, 1, "out_of_memory")] {
        let report = find_python(&format!("--worker --json --require {size}"), &["worker.py", "100"]).json(code);
        let tried: Vec<_> = trials(&report).iter().map(|trial| json!([trial["size"], trial["outcome"]])).collect();
        assert_eq!(tried, [json!([size, outcome])]);
    }
    let ran = find_python("--worker --require 101", &["worker.py", "100"]);
    assert_eq!(ran.stdout, "101 does not fit  (out of memory: the gpu is full)\nrun  mode=train\n");
    find_python("--worker --require 11", &["worker.py", "100", "bug"]).failed_saying(3, "KeyError");
}

#[test]
fn an_estimate_meets_a_requirement_up_to_its_largest_batch() {
    let estimate = |flags: &str| batchfit(&format!("estimate gpt2 --json --gpu t4 {flags}"), &[]);
    let most = estimate("").json(0)["max_batch"].as_u64().unwrap();
    assert_eq!(estimate(&format!("--require {most}")).json(0)["fits"], true);
    assert_eq!(estimate(&format!("--require {}", most + 1)).json(1)["fits"], false);
    let without_device = command("estimate gpt2 --require 1", &[]).env("CUDA_VISIBLE_DEVICES", "").output().unwrap();
    Ran::from(without_device).failed_saying(2, "give --gpu");
}
