//! `profile` and `plan`.

use std::io::Write;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::{PYTHON, Ran, batchfit, command, number, trials};

fn lengths(row: u64) -> (u64, u64) {
    (5 + row * row % 499, 1 + row * 37 % 101)
}

fn table() -> String {
    (0..600).map(lengths).map(|(source, target)| format!("{source},{target}\n")).collect()
}

pub(crate) fn plan(flags: &str, more: &[&str], input: &str) -> Ran {
    let mut command = command(&format!("plan {flags}"), more);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // A command that refuses its flags reads nothing.
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    child.wait_with_output().unwrap().into()
}

fn batches(report: &Value) -> Vec<Vec<u64>> {
    serde_json::from_value(report["batches"].clone()).unwrap()
}

/// A batch's size, longest source and longest target.
fn shape(batch: &[u64]) -> (u64, u64, u64) {
    batch.iter().map(|&row| lengths(row)).fold((0, 0, 0), |(size, a, b), (s, t)| (size + 1, a.max(s), b.max(t)))
}

#[test]
fn a_workers_profile_gives_batches_that_nearly_fill_it() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("profile.json");
    let file = file.to_str().unwrap();
    let flags = "profile --json --host-memory 1GiB --seq-len 512 --target-len 128 --worker --out";
    let profile = batchfit(flags, &[file, "--", PYTHON, "by_length.py"]).json(0);
    assert!(trials(&profile).len() <= 25 && profile["confirmed"] == true, "{profile}");

    let config = folder.path().join("config.json");
    std::fs::write(&config, "{}").unwrap();
    batchfit(flags, &[config.to_str().unwrap(), "--", PYTHON, "by_length.py"]).failed_saying(2, "is not a profile");
    assert_eq!(std::fs::read_to_string(config).unwrap(), "{}");

    let report = plan("--json --profile", &[file], &table()).json(0);
    let share = |(size, s, t): (u64, u64, u64)| {
        (size * (200_000 * s + 400 * s * s + 600_000 * t + 400 * s * t)) as f64 / (12_u64 << 30) as f64
    };
    let fullest = batches(&report).iter().map(|batch| share(shape(batch))).fold(0.0, f64::max);
    assert!((0.8..0.95).contains(&fullest), "{fullest}");
}

#[test]
#[cfg(feature = "candle")]
fn a_built_in_model_is_profiled() {
    let budget = crate::support::budget_with_room("candle", 24);
    let profile =
        batchfit(&format!("profile --json --backend candle --mode infer --seq-len 32 --steps 1 {budget}"), &[]).json(0);
    let sizes: Vec<_> = profile["curve"].as_array().unwrap().iter().map(|point| number(&point["max_batch"])).collect();
    assert!(trials(&profile).len() <= 25 && sizes.is_sorted_by(|a, b| a > b), "{profile}");
}

#[test]
fn an_estimated_limit_agrees_with_estimate() {
    let run = "--gpu t4 --attention eager";
    let report = plan(&format!("--json --model t5-small {run}"), &[], &table()).json(0);
    let (size, source, target) = shape(&batches(&report)[0]);
    let estimate =
        batchfit(&format!("estimate t5-small --json {run} --seq-len {source} --target-len {target}"), &[]).json(0);
    assert!((size..=size + size / 20 + 1).contains(&number(&estimate["max_batch"])), "{size} {estimate}");
    let beyond_its_positions = plan("--json --model gpt2 --gpu a100-80gb", &[], "1000,24\n1000,25\n").json(1);
    assert_eq!(
        beyond_its_positions["too_long"].as_array().map(|long| (long.len(), &long[0]["row"])),
        Some((1, &json!(1)))
    );
}

#[test]
fn a_rank_resumes_where_the_whole_plan_says() {
    let flags = "- --json --base-batch 4 --world-size 3 --seed 5 --epoch 2";
    let whole = plan(flags, &[], &table()).json(0);
    let resumed = plan(flags, &["--rank", "1", "--start-step", "4"], &table()).json(0);
    assert_eq!(batches(&whole).len() as u64, 3 * number(&whole["steps"]));
    assert_eq!(batches(&resumed), batches(&whole).into_iter().skip(4 * 3 + 1).step_by(3).collect::<Vec<_>>());
}

#[test]
#[cfg(unix)]
fn plans_and_profiles_read_well() {
    let profile = batchfit("profile --host-memory 1GiB --seq-len 256 --worker --", &[PYTHON, "by_length.py"]);
    let plans = ["--base-batch 4", "--max-tokens 580 --too-long truncate", "--max-tokens 4096 --pack --world-size 2"];
    insta::assert_snapshot!(
        profile.transcript() + &plans.map(|flags| plan(flags, &[], &table()).transcript()).concat()
    );
}

#[test]
#[cfg(unix)]
fn help() {
    insta::assert_snapshot!(batchfit("plan --help", &[]).stdout);
}

#[test]
fn bad_input_names_its_cause() {
    let cases = [
        ("", "5\n", 2, "--base-batch"),
        ("--base-batch 2 --max-tokens 9", "5\n", 2, "cannot be used with"),
        ("--base-batch 2 --gpu t4", "5\n", 2, "cannot be used with"),
        ("--base-batch 2", "5\nfive\n", 2, "line 2"),
        ("--base-batch 2 missing.csv", "", 2, "missing.csv"),
        ("--base-batch 2 --rank 1", "5\n", 2, "below --world-size"),
        ("--base-batch 2 --start-step 2", "5\n", 2, "beyond"),
        ("--base-batch 2 --tokenizer worker.py", "5\n", 2, "not a tokenizer"),
        ("--profile worker.py", "5\n", 2, "not a profile"),
        ("--model resnet-50 --gpu t4", "5\n", 2, "reads no text"),
        ("--max-tokens 8", "5\n9\n", 1, "row 1 (9 tokens)"),
    ];
    for (flags, input, code, words) in cases {
        plan(flags, &[], input).failed_saying(code, words);
    }
    batchfit("profile --host-memory 1GiB --worker --", &[PYTHON, "worker.py", "100"])
        .failed_saying(0, "hardly depends");
    batchfit("profile -- true", &[]).failed_saying(2, "--worker");
    batchfit("profile --out missing/profile.json", &[]).failed_saying(2, "cannot write");
    batchfit("profile --host-memory 1GiB --worker --", &[PYTHON, "worker.py", "0"]).failed_saying(1, "nothing fits");
}
