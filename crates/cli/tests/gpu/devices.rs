//! `batchfit devices`.

use crate::machine::{MIB, Machine};
use crate::support::number;

/// The capacity and the free memory of each GPU, in CUDA's order.
fn listed(machine: &Machine) -> Vec<(u64, u64)> {
    let report = machine.batchfit("devices --json").json(0);
    let devices = report["devices"].as_array().unwrap().iter();
    let gpus = devices.filter(|device| device["device"].as_str().unwrap().starts_with("cuda"));
    gpus.enumerate()
        .map(|(index, gpu)| {
            assert!(gpu["device"] == format!("cuda:{index}") && gpu["name"] == "Stand-in 100", "{gpu}");
            (number(&gpu["capacity_bytes"]) / MIB, number(&gpu["free_bytes"]) / MIB)
        })
        .collect()
}

#[test]
fn gpus_are_listed_as_cuda_numbers_them() {
    let machine = || Machine::with_cards(&[8000, 4000]).with_neighbour(1, 1000);
    let under = |list| listed(&machine().with_env("CUDA_VISIBLE_DEVICES", list));
    assert_eq!(listed(&machine()), [(8000, 8000), (4000, 3000)]);
    assert_eq!(under("1,0"), [(4000, 3000), (8000, 8000)]);
    assert_eq!(under("GPU-c1,GPU-c,GPU-c0"), [(4000, 3000)]);
    assert_eq!(under(""), []);
}

#[test]
fn a_mig_instance_has_its_own_memory() {
    let cards = "GPU-whole 8000 100 -1\nMIG-first 1000 100 0\nMIG-second 2000 100 0\n";
    let machine = Machine::with_cards(&[]).with_file("cards", cards);
    assert_eq!(listed(&machine), [(1000, 1000)]);
    assert_eq!(listed(&machine.with_env("CUDA_VISIBLE_DEVICES", "MIG-second")), [(2000, 2000)]);
}
