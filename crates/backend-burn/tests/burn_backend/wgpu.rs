//! The device `wgpu`, on whatever adapter there is. Mesa's lavapipe serves where there is no GPU.

use std::cell::OnceCell;
use std::process::Command;
use std::rc::Rc;
use std::sync::{Mutex, MutexGuard, PoisonError};

use batchfit_backend::conformance::Suite;
use batchfit_backend::{Device, ErrorKind, Mode, Outcome, Precision, StepSettings, TrialBackend};
use batchfit_backend_burn::{BurnBackend, Inputs, adapters};
use burn::nn::{Linear, LinearConfig};
use burn::tensor::Tensor;

use crate::{float_trial, loss, tiny, token_trial, unchanged_by};

/// A float matrix of this width and height takes 9 GiB, which is past an adapter's cap on a buffer.
const HUGE: usize = 3 << 14;

fn on_wgpu() -> StepSettings {
    StepSettings::new().with_device(Device::Wgpu)
}

/// Gives one test at a time the adapter, so that each can read its memory.
fn turn() -> MutexGuard<'static, ()> {
    static ADAPTER: Mutex<()> = Mutex::new(());
    let turn = ADAPTER.lock().unwrap_or_else(PoisonError::into_inner);
    assert!(!adapters().is_empty(), "wgpu has no adapter; install lavapipe (mesa-vulkan-drivers)");
    turn
}

/// Whether this process is for the calling test alone. If not, the test is run again in one that is.
fn has_own_process(variables: &[(&str, &str)]) -> bool {
    const MARK: &str = "BURN_TEST_OWN_PROCESS";
    if std::env::var_os(MARK).is_some() {
        return true;
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap()]).env(MARK, "1").envs(variables.iter().copied());
    let output = command.output().unwrap();
    let said = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && said.contains("1 passed"), "{said}");
    false
}

fn layer(device: &burn::tensor::Device) -> Linear {
    LinearConfig::new(4, 4).init(device)
}

fn forward(model: &Linear, inputs: &Inputs) -> Tensor<2> {
    model.forward(inputs.float(0))
}

#[test]
fn a_transformer_trains_and_the_adapter_is_named() {
    let _turn = turn();
    let mut backend = BurnBackend::from_config(&tiny("llama", ""), &on_wgpu(), Mode::Train).unwrap();
    let (description, adapter) = (backend.describe().unwrap(), adapters().remove(0));
    assert_eq!(description.device.as_deref(), Some("wgpu"));
    assert_eq!(description.framework, Some(format!("burn 0.22 ({}, {})", adapter.name, adapter.api)));
    assert_eq!(description.warnings.iter().any(|warning| warning.contains("software")), adapter.is_software);
    assert_eq!(description.pool("wgpu").is_none(), adapter.shares_host_memory);
    assert_eq!(adapter.capacity_bytes.is_some_and(|bytes| bytes > 0), adapter.api == "Vulkan");
    assert_eq!(unchanged_by(&mut backend, &token_trial(Mode::Train, 2, 4).with_steps(1)), [""; 0]);
    loss(&mut backend, &token_trial(Mode::Infer, 2, 4).with_steps(1));
}

#[test]
fn the_buffer_cap_is_a_size_limit_that_leaves_nothing_behind() {
    let _turn = turn();
    let device = Rc::new(OnceCell::new());
    let seen = Rc::clone(&device);
    let forward = move |model: &Linear, inputs: &Inputs| {
        seen.get_or_init(|| inputs.device().clone());
        let output = forward(model, inputs).tanh().sum();
        output + Tensor::<2>::ones([inputs.size() as usize; 2], inputs.device()).sum()
    };
    let mut backend = BurnBackend::new(&on_wgpu(), layer, forward).unwrap();
    loss(&mut backend, &float_trial(2, 4));
    let usage = || device.get().unwrap().memory_pool_usage().unwrap();
    let before = usage();

    // Past the cap: a tensor in the step, one that needs 64-bit indices too, and the input itself.
    for size in [HUGE as u64, 1 << 17, 1 << 40] {
        let outcome = backend.run(&float_trial(size, 4));
        let Ok(Outcome::SizeLimit(failure)) = &outcome else { panic!("{outcome:?}") };
        assert!(!failure.suspected && failure.message.contains("maximum buffer size of "), "{failure:?}");
        assert!(usage().bytes_in_use <= before.bytes_in_use, "{:?} after {before:?}", usage());
        loss(&mut backend, &float_trial(2, 4));
    }
}

#[test]
fn weights_past_the_buffer_cap_are_refused() {
    let _turn = turn();
    // The device's thread goes on failing for a while, which the next test would hear of.
    if !has_own_process(&[]) {
        return;
    }
    let error = BurnBackend::new(&on_wgpu(), |device| LinearConfig::new(HUGE, HUGE).init(device), forward).unwrap_err();
    assert!(error.kind() == ErrorKind::Usage && error.to_string().contains("maximum buffer size"), "{error}");
}

#[test]
fn a_precision_that_the_adapter_lacks_is_refused() {
    let _turn = turn();
    // WGSL has no such type.
    let error = BurnBackend::new(&on_wgpu().with_precision(Precision::Bf16), layer, forward).unwrap_err();
    assert!(error.kind() == ErrorKind::Usage && error.to_string().contains("bf16"), "{error}");
}

#[test]
fn it_conforms() {
    let _turn = turn();
    let suite = Suite::new().with_shapes("(-1, 4)".parse().unwrap()).with_wrong_shapes("(-1, 5)".parse().unwrap());
    suite.with_too_large(1 << 40).run(&mut BurnBackend::new(&on_wgpu(), layer, forward).unwrap()).unwrap();
}

#[test]
fn a_panic_in_the_device_thread_fails_the_trial_and_asks_for_a_restart() {
    let _turn = turn();
    if !has_own_process(&[]) {
        return;
    }
    // wgpu's words for a full GPU, in a thread that the step never hears from.
    let forward = |model: &Linear, inputs: &Inputs| {
        std::thread::spawn(|| panic!("wgpu error: Out of Memory")).join().unwrap_err();
        forward(model, inputs)
    };
    let mut backend = BurnBackend::new(&on_wgpu(), layer, forward).unwrap();
    assert!(!backend.needs_restart());
    assert!(matches!(backend.run(&float_trial(2, 4)), Ok(Outcome::OutOfMemory(_))));
    assert!(backend.needs_restart());
    let error = backend.run(&float_trial(1, 4)).unwrap_err();
    assert!(error.kind() == ErrorKind::Usage && error.to_string().contains("`isolate`"), "{error}");
}

#[test]
#[cfg(target_os = "linux")]
fn no_adapter_is_a_usage_error() {
    let no_drivers = ["VK_DRIVER_FILES", "VK_ICD_FILENAMES", "__EGL_VENDOR_LIBRARY_FILENAMES"];
    if has_own_process(&no_drivers.map(|variable| (variable, "missing.json"))) {
        assert_eq!(adapters(), []);
        let error = BurnBackend::new(&on_wgpu(), layer, forward).unwrap_err();
        assert!(error.kind() == ErrorKind::Usage && error.to_string().contains("no adapter"), "{error}");
    }
}
