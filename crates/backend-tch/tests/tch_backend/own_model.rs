//! Users' own closures and modules, devices, and peaks.

use batchfit_backend::{
    DType, Device, ErrorKind, Input, Mode, Optimizer, Outcome, Precision, StepSettings, Trial, TrialBackend,
};
use batchfit_backend_tch::{Inputs, TchBackend, devices};
use tch::{Kind, Tensor, nn};

use crate::{alone, changed_by, cpu, loss, peak, refused};

const WIDTH: i64 = 64;
const HIDDEN: i64 = 512;
/// In `f32`, more bytes than any address space has, so that the request fails without touching memory.
const HOPELESS: i64 = 1 << 58;

fn layers(path: &nn::Path<'_>) -> nn::SequentialT {
    nn::seq_t()
        .add(nn::linear(path / "hidden", WIDTH, HIDDEN, Default::default()))
        .add(nn::batch_norm1d(path / "norm", HIDDEN, Default::default()))
        .add_fn(Tensor::tanh)
        .add(nn::linear(path / "output", HIDDEN, 2, Default::default()))
}

fn mlp(settings: &StepSettings) -> TchBackend {
    TchBackend::from_module(settings, layers).unwrap()
}

fn rows(batch: u64) -> Trial {
    Trial::new(batch).with_inputs(vec![Input::new("x", DType::F32, [batch, WIDTH as u64])])
}

#[test]
fn a_module_trains_in_training_only_and_keeps_no_gradient() {
    let _turn = alone();
    let mut backend = mlp(&cpu()).with_model("mlp");
    let description = backend.describe().unwrap();
    assert_eq!(description.parameters, Some(((WIDTH + 1) * HIDDEN + 2 * HIDDEN + (HIDDEN + 1) * 2) as u64));
    assert_eq!((description.device.as_deref(), description.model.as_deref()), (Some("cpu"), Some("mlp")));
    assert!(description.framework.unwrap().starts_with("libtorch 2."));
    assert_eq!(changed_by(&mut backend, &rows(4).with_mode(Mode::Infer)), [""; 0]);
    assert_eq!(changed_by(&mut backend, &rows(4)).len(), 6);
    assert!(backend.variables().all(|(_, variable)| !variable.grad().defined()));
}

#[test]
fn weights_and_inputs_follow_the_precision() {
    let _turn = alone();
    for (precision, kind) in [(Precision::Fp16, Kind::Half), (Precision::Bf16, Kind::BFloat16)] {
        let mut backend = mlp(&cpu().with_precision(precision));
        assert!(backend.variables().all(|(_, variable)| variable.kind() == kind));
        loss(&mut backend, &rows(4));
        loss(&mut backend, &rows(4).with_mode(Mode::Infer));
    }
}

#[test]
fn inputs_hold_the_values_of_their_fills() {
    let _turn = alone();
    let mut backend = TchBackend::new(&cpu(), |_| |inputs: &Inputs| inputs.get("wanted")?.f_sum(Kind::Double)).unwrap();
    for dtype in [DType::F32, DType::F64, DType::I64, DType::I8, DType::Bool] {
        let input = Input::new("wanted", dtype, [3, 7001]);
        let sum = input.values().sum::<f64>() as f32;
        assert_eq!(loss(&mut backend, &Trial::new(3).with_mode(Mode::Infer).with_inputs(vec![input])), sum);
    }
    refused(backend.run(&rows(1).with_mode(Mode::Infer)), ErrorKind::Workload, &["`wanted`", "the inputs are `x`"]);
}

#[test]
fn peaks_grow_with_the_batch_and_start_anew_in_each_trial() {
    let _turn = alone();
    let mut backend = mlp(&cpu());
    let [small, large, small_again] = [256, 1280, 256].map(|batch| peak(&mut backend, &rows(batch)));
    assert_eq!(small, small_again);
    // Backward needs the inputs of both the norm and the last layer.
    assert!(large - small >= 1024 * 2 * HIDDEN as u64 * 4, "{small} {large}");
    assert!(peak(&mut backend, &rows(1280).with_mode(Mode::Infer)) < large);
}

#[test]
fn adamw_holds_two_more_values_for_each_weight_than_sgd() {
    let _turn = alone();
    let rise = |optimizer| {
        let mut backend = mlp(&cpu().with_optimizer(optimizer));
        peak(&mut backend, &rows(512)) - peak(&mut backend, &rows(1).with_mode(Mode::Infer))
    };
    let parameters = mlp(&cpu()).describe().unwrap().parameters.unwrap();
    assert_eq!(rise(Optimizer::AdamW) - rise(Optimizer::Sgd), 2 * 4 * parameters);
}

#[test]
fn it_recovers_from_a_failed_allocation() {
    let _turn = alone();
    let mut backend = TchBackend::new(&cpu(), |path| {
        let layers = layers(path);
        move |inputs: &Inputs| {
            let output = inputs[0].apply_t(&layers, true);
            match inputs.size() {
                // Gradients exist by the time of the failure, which is a panic.
                5 => {
                    output.sum(None).backward();
                    Ok(Tensor::empty([HOPELESS], tch::kind::FLOAT_CPU))
                }
                6 => Tensor::f_empty([HOPELESS], tch::kind::FLOAT_CPU),
                _ => Ok(output),
            }
        }
    })
    .unwrap();
    let before = peak(&mut backend, &rows(4));
    for batch in [5, 6, (HOPELESS / WIDTH) as u64] {
        let Ok(Outcome::OutOfMemory(failure)) = backend.run(&rows(batch)) else { panic!("{batch} did not run out") };
        assert!(failure.message.contains("allocate") && !failure.message.contains("frame #"), "{failure:?}");
        assert!(backend.variables().all(|(_, variable)| !variable.grad().defined()));
        assert_eq!(peak(&mut backend, &rows(4)), before);
    }
    assert!(matches!(backend.run(&rows(u64::MAX)), Ok(Outcome::SizeLimit(_))));
}

#[test]
fn weights_that_cannot_be_allocated_are_too_large() {
    let _turn = alone();
    let backend = TchBackend::from_module(&cpu(), |path| nn::embedding(path, HOPELESS, 1, Default::default()));
    refused(backend, ErrorKind::WeightsTooLarge, &["allocate"]);
}

#[test]
fn other_failures_are_errors_in_libtorch_s_words() {
    let _turn = alone();
    let narrow = Trial::new(2).with_inputs(vec![Input::new("x", DType::F32, [2, 3])]);
    refused(mlp(&cpu()).run(&narrow), ErrorKind::Workload, &["shapes cannot be multiplied (2x3 and 64x512)"]);
    refused(mlp(&cpu()).run(&Trial::new(2)), ErrorKind::Workload, &["the trial has no inputs"]);
}

#[test]
fn a_variable_without_a_gradient_is_refused_unless_frozen() {
    let _turn = alone();
    let with_spare = || {
        let build = |path: &nn::Path<'_>| {
            let _ = nn::linear(path / "spare", 2, 2, Default::default());
            layers(path)
        };
        TchBackend::from_module(&cpu(), build).unwrap()
    };
    refused(with_spare().run(&rows(2)), ErrorKind::Workload, &["2 of 8", "spare.bias, spare.weight", "frozen"]);
    let changed = changed_by(&mut with_spare().with_frozen(["spare", "hidden", "norm"]), &rows(2));
    assert_eq!(changed, ["output.bias", "output.weight"]);
    refused(with_spare().with_frozen(["spar"]).describe(), ErrorKind::Usage, &["`spar`"]);
    refused(
        mlp(&cpu()).with_frozen(["hidden", "norm", "output"]).run(&rows(2)),
        ErrorKind::Usage,
        &["no variable to train"],
    );
}

#[test]
fn auto_takes_the_first_accelerator_and_a_missing_device_is_a_usage_error() {
    let _turn = alone();
    let reachable = devices();
    assert_eq!(reachable[0], Device::Cpu);
    let best = reachable.get(1).unwrap_or(&Device::Cpu);
    assert_eq!(mlp(&StepSettings::new()).describe().unwrap().device, Some(best.to_string()));

    let on = |device| TchBackend::from_module(&StepSettings::new().with_device(device), layers);
    refused(on(Device::Wgpu), ErrorKind::Usage, &["`burn`"]);
    refused(on(Device::Cuda(usize::MAX)), ErrorKind::Usage, &["use the device `cpu`"]);
}

/// Only libtorch's CUDA half knows these words, so they prove that the linker kept it.
#[test]
#[cfg(target_os = "linux")]
fn a_cuda_build_of_libtorch_keeps_cuda() {
    let _turn = alone();
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let library = maps.lines().find(|line| line.ends_with("/libtorch_cpu.so")).unwrap();
    let library = std::path::Path::new(&library[library.find('/').unwrap()..]);
    let opened = TchBackend::from_module(&StepSettings::new().with_device(Device::Cuda(0)), layers);
    if !library.with_file_name("libtorch_cuda.so").exists() {
        refused(opened, ErrorKind::Usage, &["has no CUDA"]);
    } else if batchfit_memory::gpus().is_empty() {
        refused(opened, ErrorKind::Usage, &["Found no NVIDIA driver"]);
    } else {
        assert!(opened.unwrap().describe().unwrap().pool("cuda:0").is_some());
    }
}
