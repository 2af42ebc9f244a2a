//! `batchfit estimate`.

use serde_json::Value;

use crate::support::{batchfit, number};

fn estimate(flags: &str, code: i32) -> Value {
    batchfit(&format!("estimate --json {flags}"), &[]).json(code)
}

#[test]
fn estimates_read_well() {
    let runs = [
        "gpt2 --batch 8 --seq-len 512 --gpu t4 --effective-batch 96 --base-lr 1e-4 --base-batch 32",
        "llama-3.1-8b --precision bf16 --gpu 4090",
        "llama-3.1-8b --mode serve --seq-len 8192 --gpu h100",
        "--params 7B --mode generate --precision int4 --memory 12GiB",
    ];
    let transcript = runs.map(|flags| {
        format!("$ batchfit estimate {flags}\n{}", batchfit(&format!("estimate {flags}"), &[]).transcript())
    });
    insta::assert_snapshot!(transcript.join("\n"));
}

#[test]
fn the_breakdown_adds_up() {
    let report = estimate("gpt2 --batch 4 --seq-len 256 --memory 8GiB", 0);
    let parts = report["breakdown"].as_object().unwrap().values().map(number).sum::<u64>();
    assert_eq!(parts, number(&report["peak_bytes"]) + number(&report["overhead_bytes"]));
    assert!(report["schema"] == 1 && report["parameters"] == 124_439_808 && report["kv_cache_bytes"] == 0);
}

#[test]
fn the_largest_batch_fits_and_the_next_does_not() {
    let flags = "gpt2 --seq-len 512 --gpu t4";
    let most = number(&estimate(flags, 0)["max_batch"]);
    assert_eq!(estimate(&format!("{flags} --batch {most}"), 0)["fits"], true);
    assert_eq!(estimate(&format!("{flags} --batch {}", most + 1), 1)["fits"], false);
}

#[test]
fn every_change_that_is_offered_fits_when_its_flags_are_added() {
    for flags in [
        "llama-3.1-8b --gpu 4090",
        "gpt2 --batch 64 --memory 8GiB",
        "llama-3.1-70b --mode generate --gpu l40s",
        "resnet-50 --batch 200 --gpu t4",
        "--params 70B --mode generate --precision bf16 --gpu 4090",
    ] {
        let report = estimate(flags, 1);
        let changes = report["changes"].as_array().unwrap();
        assert!(changes.len() >= 2, "{report}");
        for change in changes {
            let added: Vec<_> = change["flags"].as_array().unwrap().iter().map(|flag| flag.as_str().unwrap()).collect();
            let changed = estimate(&format!("{flags} {}", added.join(" ")), 0);
            assert_eq!(changed["max_batch"], change["max_batch"], "{flags} {added:?}");
        }
    }
}

#[test]
#[cfg(all(target_os = "linux", not(feature = "tch")))]
fn broken_files_are_refused_under_a_memory_cap() {
    let folder = tempfile::tempdir().unwrap();
    let huge = u64::MAX.to_le_bytes();
    let files: [(&str, Vec<u8>); 5] = [
        ("cut.json", br#"{"model_type": "llama", "hidden_si"#.into()),
        ("deep.json", "[".repeat(100_000).into()),
        ("absurd.json", br#"{"model_type": "llama", "num_hidden_layers": 1000000000000}"#.into()),
        ("huge.safetensors", [&huge[..], b"{}"].concat()),
        ("huge.gguf", [b"GGUF\x03\0\0\0", &huge[..], &huge[..]].concat()),
    ];
    for (name, bytes) in files {
        let path = folder.path().join(name);
        std::fs::write(&path, bytes).unwrap();
        let mut shell = std::process::Command::new("sh");
        shell.args(["-c", "ulimit -d 65536; exec \"$0\" estimate \"$1\"", env!("CARGO_BIN_EXE_batchfit")]).arg(path);
        crate::support::Ran::from(shell.output().unwrap()).failed_saying(2, name);
    }
}

#[test]
fn without_pytorch_only_what_needs_a_trace_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("config.json");
    std::fs::write(&path, r#"{"model_type": "qwen3_next"}"#).unwrap();
    let run =
        |flags: &str| batchfit(&format!("estimate --json --python no-such-python {flags}"), &[path.to_str().unwrap()]);
    let served = run("--mode serve").json(0);
    assert!(served["method"] == "graph" && served["parameters"] == 79_674_391_296_u64);
    run("").failed_saying(2, "--approximate");
    run("").failed_saying(2, "no-such-python");
    assert!(run("--approximate").json(0)["approximation"].is_string());
    run("--trace --mode generate --kv-dtype fp8").failed_saying(2, "drop --kv-dtype");
}
