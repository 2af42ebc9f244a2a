//! The same search on every backend and device that this machine has.

use crate::support::{batchfit, budget_with_room, number, trials};

fn meets_a_failure_and_confirms(backend: &str, flags: &str) -> serde_json::Value {
    let flags = format!("find --json --backend {backend} --seq-len 32 --confirm-steps 2 {flags}");
    let report = batchfit(&flags, &[]).json(0);
    let failed = trials(&report).iter().find(|trial| trial["size"] == report["smallest_failed"]).unwrap();
    assert!(failed["outcome"] == "out_of_memory" || failed["outcome"] == "size_limit", "{report}");
    assert!(report["confirmed"] == true, "{report}");
    report
}

#[test]
#[cfg(feature = "candle")]
fn candle_on_the_cpu() {
    assert_eq!(
        meets_a_failure_and_confirms("candle --device cpu", &budget_with_room("candle", 48))["framework"],
        "candle 0.11"
    );
}

#[test]
#[cfg(feature = "tch")]
fn tch_on_the_cpu() {
    let report = meets_a_failure_and_confirms("tch --device cpu", &budget_with_room("tch", 96));
    assert!(report["framework"].as_str().unwrap().starts_with("libtorch 2."));
}

#[test]
#[cfg(all(feature = "tch", target_os = "linux"))]
fn the_binary_finds_libtorch_and_keeps_cuda() {
    let output = crate::support::command("find --backend tch --device cuda:0 --max 2", &[])
        .env_remove("LD_LIBRARY_PATH")
        .output();
    let ran = crate::support::Ran::from(output.unwrap());
    // Only a binary that kept libtorch's CUDA library gets as far as looking for the driver.
    assert!(ran.code == Some(0) || ran.stderr.contains("Found no NVIDIA driver"), "{}", ran.stderr);
}

#[test]
#[cfg(feature = "burn")]
fn burn_on_the_cpu() {
    assert_eq!(
        meets_a_failure_and_confirms("burn --device cpu", &budget_with_room("burn --device cpu", 96))["framework"],
        "burn 0.22"
    );
}

#[test]
#[cfg(all(feature = "burn", target_os = "linux"))]
fn burn_on_wgpu() {
    // Each trial at a new size compiles shaders, so there are few. The first meets the adapter's buffer cap or the budget.
    let flags = "--memory 1GiB --start 16384 --factor-down 4096 --max-trials 2 --headroom 0";
    let report = meets_a_failure_and_confirms("burn --device wgpu", flags);
    let listing = batchfit("devices", &[]).stdout;
    assert_eq!(report["device"], "wgpu");
    assert_eq!(report["warnings"].to_string().contains("software"), listing.contains("a software adapter"), "{report}");
}

#[test]
fn what_is_not_built_in_names_its_feature() {
    for (built_in, flags, feature) in [
        (cfg!(feature = "tch"), "--backend tch", "`--features tch`"),
        (cfg!(feature = "tch"), "--model net.pt --shapes (-1,3)", "`--features tch`"),
        (cfg!(feature = "burn"), "--device wgpu", "`--features burn`"),
        (cfg!(feature = "cuda"), "--backend candle --device cuda:0", "feature `cuda`"),
        (cfg!(feature = "metal"), "--backend candle --device metal", "feature `metal`"),
    ] {
        if !built_in {
            batchfit(&format!("find {flags}"), &[]).failed_saying(2, feature);
        }
    }
}

#[test]
fn the_host_is_listed_with_its_memory_and_backends() {
    let listing = batchfit("devices --json", &[]).json(0);
    let host = &listing["devices"][0];
    assert!(host["device"] == "cpu" && host["free_bytes"].as_u64() <= host["capacity_bytes"].as_u64(), "{listing}");
    let built_in = [cfg!(feature = "candle"), cfg!(feature = "tch"), cfg!(feature = "burn")];
    assert_eq!(host["backends"].as_array().unwrap().len(), built_in.iter().filter(|&&on| on).count());
}

#[test]
fn every_backend_holds_the_gradients_of_a_run_that_accumulates_or_has_ranks() {
    let folder = tempfile::tempdir().unwrap();
    let config = folder.path().join("config.json");
    // Positions take no arithmetic, and their 100 MiB stand out from the libraries' resident code, which varies by 30.
    let fields =
        r#"{"model_type": "gpt2", "vocab_size": 64, "n_embd": 256, "n_layer": 1, "n_head": 2, "n_positions": 100000}"#;
    std::fs::write(&config, fields).unwrap();
    for backend in batchfit::Backend::built_in() {
        let peak = |flags: &str| {
            let search = format!("find --json --backend {backend} --device cpu --memory 2GiB --no-confirm");
            let step = "--seq-len 8 --optimizer sgd --min 4 --max 4";
            let report = batchfit(&format!("{search} {step} {flags} --model"), &[config.to_str().unwrap()]).json(0);
            (number(&trials(&report)[0]["peak_bytes"]), 4 * number(&report["parameters"]))
        };
        let (alone, gradients) = peak("");
        for flags in ["--effective-batch 16", "--gpus 2"] {
            assert!(peak(flags).0 > alone + gradients / 2, "{backend} {flags}");
        }
    }
}

#[test]
#[cfg(all(feature = "tch", feature = "burn"))]
#[ignore = "long"]
fn every_backend_passes_the_selftest_on_the_cpu() {
    let report = batchfit("selftest --json --device cpu --python no-such-python", &[]).json(0);
    assert!(["tch: search", "burn: search"].iter().all(|name| report.to_string().contains(name)), "{report}");
}

#[test]
#[cfg(feature = "burn")]
#[ignore = "long"]
fn wgpu_passes_the_selftest() {
    assert!(batchfit("selftest --json --device wgpu", &[]).json(0).to_string().contains("burn: search"));
}
