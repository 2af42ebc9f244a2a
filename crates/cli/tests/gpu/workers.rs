//! Workers, which may name their device and their pools.

use serde_json::{Value, json};

use crate::machine::{MIB, Machine, peak_mib, pool_mib};
use crate::support::Ran;

fn find(machine: &Machine, flags: &str, ready: &Value, args: &str) -> Ran {
    machine.find(&format!("--worker {flags}"), &format!("on_gpu.py --ready {ready} {args}"))
}

#[test]
fn a_worker_is_metered_whatever_it_declares() {
    let whole_card = json!({"memory": [{"pool": "cuda:0", "capacity_bytes": 8000 * MIB}]});
    for ready in [json!({}), json!({"device": "cuda:0"}), whole_card] {
        let machine = Machine::with_cards(&[8000]).with_neighbour(0, 3000);
        let report = find(&machine, "", &ready, "--loaded 1000 --linger 200").json(0);
        assert!(report["largest"] == 40 && report["confirmed"] == true, "{report}");
        assert_eq!(["capacity_bytes", "loaded_bytes"].map(|key| pool_mib(&report, "cuda:0", key)), [5000, 1000]);
    }
}

#[test]
fn a_context_that_the_framework_leaves_out_costs_nothing_twice() {
    let ready = json!({"memory": [{"pool": "cuda:0", "capacity_bytes": 7500 * MIB, "loaded_bytes": 500 * MIB}]});
    assert_eq!(find(&Machine::with_cards(&[8000]), "", &ready, "--loaded 1000").json(0)["largest"], 70);
}

#[test]
fn a_worker_that_numbers_the_cards_itself_is_followed() {
    let args = r#"--loaded 500 --per-sample {"1":100}"#;
    let report = find(&Machine::with_cards(&[1000, 4000]), "", &json!({"device": "cuda:0"}), args).json(0);
    assert!(report["largest"] == 35 && peak_mib(&report, "cuda:0") == Some(4000), "{report}");
}

#[test]
fn the_budget_is_for_the_gpu_while_a_worker_loads() {
    let (machine, ready) = (Machine::with_cards(&[8000]), json!({"device": "cuda:0"}));
    assert_eq!(find(&machine, "--memory 200MiB", &ready, "--host 300").json(0)["largest"], 2);
    assert_eq!(find(&machine, "--memory 200MiB", &ready, "--loaded 300").json(1)["too_much"], "weights");
}

#[test]
fn a_device_of_unknown_size_takes_a_budget_but_no_reserve_alone() {
    let (machine, args) = (Machine::with_cards(&[]), "--per-sample {}");
    let ready = json!({"device": "wgpu", "memory": [{"pool": "wgpu", "capacity_bytes": u64::MAX}]});
    let report = find(&machine, "--max 1 --memory 3GiB --reserve 1GiB", &ready, args).json(0);
    assert!(pool_mib(&report, "wgpu", "capacity_bytes") == 2048 && report["warnings"] == json!([]), "{report}");
    find(&machine, "--max 1 --reserve 1GiB", &ready, args).failed_saying(2, "nothing can be reserved");
}

#[test]
fn unified_memory_is_one_pool() {
    let ready = json!({"device": "metal", "memory": [{"pool": "host", "capacity_bytes": 600 * MIB}]});
    for (flags, capacity) in [("", 600), ("--reserve 100MiB", 500), ("--device metal --memory 300MiB", 300)] {
        let report = find(&Machine::with_cards(&[]), &format!("--max 1 {flags}"), &ready, "--per-sample {}").json(0);
        assert_eq!(report["memory"].as_array().unwrap().len(), 1);
        assert_eq!(pool_mib(&report, "host", "capacity_bytes"), capacity);
    }
}

#[test]
#[cfg(feature = "candle")]
fn a_model_on_the_cpu_keeps_its_budget_beside_a_gpu() {
    let flags = "find --json --host-memory 1GiB --memory 768MiB --backend candle --min 16384";
    let report = Machine::with_cards(&[8000]).batchfit(flags).json(1);
    assert!(report["memory"].as_array().unwrap().len() == 1 && report["too_much"] == "first_sample", "{report}");
    assert_eq!(pool_mib(&report, "host", "capacity_bytes"), 768);
}

#[test]
fn a_pool_in_the_hosts_memory_shares_its_budget() {
    let pool = json!({"pool": "metal", "capacity_bytes": 900 * MIB, "loaded_bytes": 300 * MIB, "unified": true});
    let (machine, ready) = (Machine::with_cards(&[]), json!({"device": "metal", "memory": [pool]}));
    let report = find(&machine, "--max 1", &ready, "--per-sample {}").json(0);
    assert!(report["memory"].as_array().unwrap().len() == 1 && pool_mib(&report, "host", "capacity_bytes") == 900);
    let too_much = find(&machine, "--max 1 --memory 500MiB", &ready, "--per-sample {} --host 250").json(1);
    assert_eq!(too_much["too_much"], "weights");
}

#[test]
fn one_rank_of_many_leaves_room_for_nccl() {
    let (machine, ready) = (Machine::with_cards(&[4024]), json!({"device": "cuda:0"}));
    for (flags, largest) in
        [("", 40), ("--gpus 8", 30), ("--gpus 8 --reserve 0", 40), ("--gpus 8 --reserve 524MiB", 35)]
    {
        assert_eq!(find(&machine, flags, &ready, "").json(0)["largest"], largest, "{flags}");
    }
}

#[test]
#[cfg(all(feature = "candle", not(feature = "cuda")))]
fn a_build_for_the_cpu_does_not_stand_in_for_the_gpu() {
    let (machine, flags) =
        (Machine::with_cards(&[8000]), "find --backend candle --model tiny-gpt2 --memory 1GiB --require 1");
    machine.batchfit(flags).failed_saying(2, "would measure the CPU");
    assert_eq!(machine.batchfit(&format!("{flags} --device cpu")).code, Some(0));
}
