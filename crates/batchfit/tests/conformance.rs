//! Every backend faces the same suite, on every built-in family, isolated as users run it.

#![cfg(any(feature = "candle", feature = "tch", feature = "burn"))]

use batchfit::conformance::Suite;
use batchfit::{Backend, Budget, Device, Launcher, Mode, StepSettings, Workload};

fn conforms(backend: Backend, device: Device, models: &[&str]) {
    let launcher = Launcher::register_in_test();
    for (model, mode) in models.iter().map(|&model| (model, Mode::Train)).chain([(models[0], Mode::Infer)]) {
        let workload = Workload::load(model).unwrap().with_backend(backend).with_mode(mode);
        let workload = workload.with_settings(StepSettings::new().with_device(device));
        let mut worker = launcher.worker(&workload, Budget::new().with_host_memory(1 << 30)).unwrap();
        let suite = Suite::new()
            .with_shapes(r#"{"input_ids": [-1, 16]}"#.parse().unwrap())
            .with_wrong_shapes(r#"{"input_ids": [-1, 2, 2, 2]}"#.parse().unwrap())
            .with_sizes(2, 96)
            .with_modes([mode]);
        // Filling the budget is slow, and does not depend on the family.
        let suite = if model == models[0] { suite.with_too_large(1 << 19) } else { suite };
        if let Err(violation) = suite.run(&mut worker) {
            panic!("{model} in {mode}: {violation}");
        }
    }
}

const FAMILIES: &[&str] = &["tiny-gpt2", "tiny-bert", "tiny-llama"];

#[test]
#[cfg(feature = "candle")]
fn candle_on_the_cpu() {
    conforms(Backend::Candle, Device::Cpu, FAMILIES);
}

#[test]
#[cfg(feature = "tch")]
fn tch_on_the_cpu() {
    conforms(Backend::Tch, Device::Cpu, FAMILIES);
}

#[test]
#[cfg(feature = "burn")]
fn burn_on_the_cpu() {
    conforms(Backend::Burn, Device::Cpu, FAMILIES);
}

#[test]
#[cfg(all(feature = "burn", target_os = "linux"))]
fn burn_on_wgpu() {
    conforms(Backend::Burn, Device::Wgpu, &FAMILIES[..1]);
}
