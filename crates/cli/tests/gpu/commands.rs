//! Commands, which say nothing about where they run.

use crate::machine::{Machine, peak_mib, pool_mib, warns};
use crate::support::{number, trials};

const ON_GPU: &str = "on_gpu.py --size {batch}";

#[test]
fn the_capacity_is_what_others_leave_and_the_peaks_guide() {
    let report = Machine::with_cards(&[8000]).with_neighbour(0, 3000).find("", ON_GPU).json(0);
    assert!(report["largest"] == 50 && report["confirmed"] == true, "{report}");
    assert_eq!((pool_mib(&report, "cuda:0", "capacity_bytes"), peak_mib(&report, "cuda:0")), (5000, Some(5000)));
    assert!(trials(&report).len() <= 7 && warns(&report, "other processes hold 2.9 GiB"), "{report}");
}

#[test]
fn a_budget_answers_for_a_smaller_card_and_spares_the_host() {
    let program = format!("{ON_GPU} --per-sample {{\"0\":40}} --host 250");
    let report = Machine::with_cards(&[8000]).find("--memory 200MiB --reserve 30MiB", &program).json(0);
    assert!(report["largest"] == 4 && report["warnings"] == serde_json::json!([]), "{report}");
    assert!(report.to_string().contains("cuda:0 went over the budget of 170.0 MiB"), "{report}");
}

#[test]
fn the_tightest_gpu_guides_and_an_untouched_one_does_not_matter() {
    let machine = Machine::with_cards(&[8000, 4000, 8000]).with_neighbour(2, 7990);
    let report = machine.find("--reserve 1000MiB", &format!("{ON_GPU} --per-sample {{\"0\":100,\"1\":150}}")).json(0);
    assert!(report["largest"] == 20 && trials(&report).len() <= 7, "{report}");
    assert_eq!(["cuda:0", "cuda:1", "cuda:2"].map(|pool| peak_mib(&report, pool)), [Some(2000), Some(3000), None]);
}

#[test]
fn a_workload_that_touches_no_gpu_is_held_to_the_budget_on_the_host() {
    let machine = Machine::with_cards(&[8000]);
    let report = machine.find("--memory 200MiB", "train.py {batch}").json(0);
    assert!((165..200).contains(&number(&report["largest"])), "{report}");
    assert_eq!(machine.find("--memory 200MiB --min 300", "train.py {batch}").json(1)["stopped"], "nothing_fits");
}

#[test]
fn visible_devices_choose_the_card_by_index_and_by_uuid() {
    for list in ["1", "GPU-c1"] {
        let machine = Machine::with_cards(&[8000, 3000]).with_env("CUDA_VISIBLE_DEVICES", list);
        let report = machine.find("--device cuda:0 --max 2", &format!("{ON_GPU} --per-sample {{\"1\":100}}")).json(0);
        assert_eq!((pool_mib(&report, "cuda:0", "capacity_bytes"), peak_mib(&report, "cuda:0")), (3000, Some(200)));
        machine.find("--device cuda:1", ON_GPU).failed_saying(2, "there is no `cuda:1`: use one of cuda:0");
    }
}

#[test]
fn a_neighbour_that_grows_is_not_counted_under_our_ids_or_the_hosts() {
    for ids in ["ours", "host"] {
        let machine = Machine::with_cards(&[8000]).with_neighbour(0, 500).with_file("ids", ids);
        let report = machine.find("--min 5 --max 5 --no-confirm", &format!("{ON_GPU} --neighbour 2000")).json(0);
        assert_eq!(peak_mib(&report, "cuda:0"), Some(500), "{ids}");
    }
}

#[test]
fn without_a_list_of_processes_the_rise_counts() {
    let machine = Machine::with_cards(&[8000]).with_neighbour(0, 3000).with_file("ids", "none");
    let report = machine.find("--memory 1000MiB", ON_GPU).json(0);
    assert!(report["largest"] == 10 && peak_mib(&report, "cuda:0") == Some(1000), "{report}");
}

#[test]
fn a_trial_waits_for_the_memory_of_the_one_before() {
    for ids in ["ours", "host"] {
        let machine = Machine::with_cards(&[2000]).with_file("ids", ids);
        let report = machine.find("--start 16", &format!("{ON_GPU} --linger 400")).json(0);
        assert!(report["largest"] == 20 && report["confirmed"] == true, "{report}");
    }
}

#[test]
fn the_cpu_never_starts_the_driver() {
    let machine = Machine::with_cards(&[8000]);
    machine.find("--device cpu --max 1 --ok-pattern step", "-c print('step')").json(0);
    assert!(!machine.has_file("initialised"));
    machine.find("--max 1 --ok-pattern step", "-c print('step')").json(0);
    assert!(machine.has_file("initialised"));
}

#[test]
fn a_failing_driver_gives_its_reason() {
    let machine = Machine::with_cards(&[8000]).with_file("broken", "");
    machine.find("--device cuda", ON_GPU).failed_saying(2, "mismatch");
    machine.find("--memory 2GiB", ON_GPU).failed_saying(2, "the budget cannot be kept on a GPU");
    assert!(warns(&machine.find("--max 1 --ok-pattern step", "-c print('step')").json(0), "version mismatch"));
}

#[test]
fn a_guess_at_the_order_of_unlike_cards_is_named() {
    let machine = Machine::with_cards(&[]).with_file("cards", "GPU-slow 2000 10 -1\nGPU-fast 8000 90 -1\n");
    let report = machine.find("--max 1 --ok-pattern step", "-c print('step')").json(0);
    assert!(pool_mib(&report, "cuda:0", "capacity_bytes") == 8000 && warns(&report, "PCI_BUS_ID"), "{report}");
    let report = machine
        .with_env("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
        .find("--max 1 --ok-pattern step", "-c print('step')")
        .json(0);
    assert!(pool_mib(&report, "cuda:0", "capacity_bytes") == 2000 && !warns(&report, "PCI_BUS_ID"), "{report}");
}

#[test]
fn memory_that_a_daemon_holds_for_the_trial_counts_towards_the_budget() {
    let program = format!("{ON_GPU} --daemon {}", std::process::id());
    for device in ["auto", "cuda:0"] {
        let report = Machine::with_cards(&[8000]).find(&format!("--memory 850MiB --device {device}"), &program).json(0);
        assert!(report["largest"] == 8 && report.to_string().contains("that the trial did not start"), "{report}");
    }
}

#[test]
fn a_gpu_without_memory_of_its_own_shares_one_budget_with_the_host() {
    let machine = Machine::with_cards(&[100_000]).with_file("unified", "");
    for device in ["auto", "cuda:0"] {
        let report =
            machine.find(&format!("--memory 990MiB --device {device}"), &format!("{ON_GPU} --host 300")).json(0);
        assert!(report["largest"] == 6 && report["memory"].as_array().unwrap().len() == 1, "{report}");
    }
}

#[test]
fn a_driver_that_spills_to_the_host_is_not_let_fill_the_card() {
    let report = Machine::with_cards(&[2000]).with_env("WSL_DISTRO_NAME", "Debian").find("", ON_GPU).json(0);
    assert_eq!(report["largest"], 14);
}

#[test]
fn a_lost_card_does_not_keep_the_others_from_being_watched() {
    let machine = Machine::with_cards(&[8000, 8000]).with_file("lost", "");
    let report = machine.find("--memory 500MiB", &format!("{ON_GPU} --per-sample {{\"1\":100}}")).json(0);
    assert_eq!(report["largest"], 5);
}

#[test]
fn a_budget_is_refused_on_a_gpu_that_cannot_be_read() {
    for (library, maker) in [("libamdhip64.so.7", "AMD"), ("libze_intel_gpu.so.1", "Intel")] {
        let machine = Machine::with_cards(&[]).with_file(library, "code");
        let program = format!("{ON_GPU} --per-sample {{}} --library {library}");
        machine.find("--memory 500MiB --require 2", &program).failed_saying(2, &format!("uses an {maker} GPU"));
        let on_the_host = machine.find(
            "--memory 500MiB --max 2 --device cpu --worker",
            &format!("{program} --ready {{}}").replace("--size {batch}", ""),
        );
        assert_eq!(on_the_host.json(0)["largest"], 2);
    }
}
