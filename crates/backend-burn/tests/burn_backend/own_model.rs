//! Users' own modules, on the CPU.

use std::cell::Cell;
use std::rc::Rc;

use batchfit_backend::{DType, Device, ErrorKind, Input, Mode, Optimizer, StepSettings, Trial, TrialBackend};
use batchfit_backend_burn::{BurnBackend, Inputs, adapters};
use burn::module::Module;
use burn::nn::{Linear, LinearConfig};
use burn::optim::AdamConfig;
use burn::tensor::Tensor;
use burn::train::{TrainOutput, TrainStep};

use crate::{float_trial, loss, on_cpu, unchanged_by, values};

#[derive(Debug, Module)]
struct TwoLayers {
    first: Linear,
    second: Linear,
}

impl TwoLayers {
    fn new(device: &burn::tensor::Device) -> Self {
        Self { first: LinearConfig::new(4, 8).init(device), second: LinearConfig::new(8, 2).init(device) }
    }

    fn forward(&self, inputs: &Inputs) -> Tensor<2> {
        self.second.forward(self.first.forward(inputs.float(0)).tanh())
    }
}

fn error_of(forward: impl FnMut(&TwoLayers, &Inputs) -> Tensor<2> + 'static) -> String {
    let error = BurnBackend::new(&on_cpu(), TwoLayers::new, forward).unwrap().run(&float_trial(3, 4)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Workload);
    error.to_string()
}

#[test]
fn it_is_described_and_trained_by_each_optimizer() {
    for optimizer in [Optimizer::AdamW, Optimizer::Sgd] {
        let backend = BurnBackend::new(&on_cpu().with_optimizer(optimizer), TwoLayers::new, TwoLayers::forward);
        let mut backend = backend.unwrap().with_model("two layers");
        let description = backend.describe().unwrap();
        let names = [description.framework, description.device, description.model].map(Option::unwrap);
        assert_eq!(names, ["burn 0.22", "cpu", "two layers"]);
        assert_eq!((description.parameters, description.memory), (Some(58), vec![]));
        assert_eq!(unchanged_by(&mut backend, &float_trial(3, 4)), [""; 0]);
    }
}

#[test]
fn only_training_records_a_graph() {
    let forward = |model: &TwoLayers, inputs: &Inputs| {
        let output = model.forward(inputs);
        assert_eq!((output.is_autodiff(), inputs.is_training()), (inputs.size() == 1, inputs.size() == 1));
        output
    };
    let mut backend = BurnBackend::new(&on_cpu(), TwoLayers::new, forward).unwrap();
    for (size, mode) in [(1, Mode::Train), (2, Mode::Infer), (1, Mode::Train)] {
        loss(&mut backend, &float_trial(size, 4).with_mode(mode));
    }
}

#[test]
fn a_shape_bug_is_an_error_in_burns_words_and_does_no_harm() {
    let forward = |model: &TwoLayers, inputs: &Inputs| inputs.float::<2>("x").matmul(model.first.weight.val());
    let error = BurnBackend::new(&on_cpu(), TwoLayers::new, forward).unwrap().run(&float_trial(3, 5)).unwrap_err();
    assert!(error.kind() == ErrorKind::Workload && error.to_string().contains("Matmul"), "{error}");

    let mut backend = BurnBackend::new(&on_cpu(), TwoLayers::new, TwoLayers::forward).unwrap();
    backend.run(&float_trial(3, 5)).unwrap_err();
    assert!(!backend.needs_restart());
    loss(&mut backend, &float_trial(3, 4));
}

#[test]
fn a_parameter_without_a_gradient_is_refused_unless_it_is_frozen() {
    let cut = error_of(|model, inputs| model.second.forward(model.first.forward(inputs.float(0)).detach()));
    assert!(cut.starts_with("2 of 4 parameters got no gradient") && cut.contains("first.weight, first.bias"), "{cut}");
    assert!(error_of(|_, inputs| inputs.float(0)).starts_with("4 of 4 parameters got no gradient"));

    let partly_frozen = |device: &burn::tensor::Device| {
        let model = TwoLayers::new(device);
        TwoLayers { first: model.first.no_grad(), ..model }
    };
    let mut backend = BurnBackend::new(&on_cpu(), partly_frozen, TwoLayers::forward).unwrap();
    loss(&mut backend, &float_trial(3, 4).with_mode(Mode::Infer));
    assert_eq!(unchanged_by(&mut backend, &float_trial(3, 4)), ["first.bias", "first.weight"]);

    let frozen = BurnBackend::new(&on_cpu(), |device| TwoLayers::new(device).no_grad(), TwoLayers::forward);
    assert!(frozen.unwrap().run(&float_trial(3, 4)).unwrap_err().to_string().contains("no parameter to train"));
}

#[test]
fn inputs_of_each_kind_arrive_by_name_and_position() {
    let forward = |model: &TwoLayers, inputs: &Inputs| {
        assert_eq!(inputs.int::<1>("labels").dims(), [3]);
        assert_eq!(inputs.bool::<3>(2).dims(), [3, 1, 2]);
        assert_eq!(inputs.float::<1>("scale").dims(), [1]);
        assert!(inputs.contains("mask") && !inputs.contains(4));
        model.forward(inputs)
    };
    let inputs = vec![
        Input::new("x", DType::F32, [3, 4]),
        Input::new("labels", DType::U8, [3]),
        Input::new("mask", DType::Bool, [3, 1, 2]),
        Input::new("scale", DType::F16, []),
    ];
    loss(&mut BurnBackend::new(&on_cpu(), TwoLayers::new, forward).unwrap(), &Trial::new(3).with_inputs(inputs));
}

#[test]
fn a_wrong_input_says_what_is_there() {
    assert_eq!(error_of(|_, inputs| inputs.float("y")), "there is no input called `y`; the inputs are `x`");
    assert_eq!(
        error_of(|_, inputs| inputs.int(0).float()),
        "the model takes `x` as an integer tensor, but its dtype is f32"
    );
    assert_eq!(
        error_of(|_, inputs| inputs.float::<1>(0).unsqueeze()),
        "the model takes `x` with 1 dimensions, but its shape is [3, 4]"
    );
}

#[test]
fn a_panic_while_building_is_an_error() {
    let error = BurnBackend::new(&on_cpu(), |_| panic!("no weights here"), TwoLayers::forward).unwrap_err();
    assert_eq!((error.kind(), error.to_string().as_str()), (ErrorKind::Workload, "no weights here"));
}

#[test]
fn a_missing_device_names_the_next_step() {
    let refusal = |device| {
        let settings = StepSettings::new().with_device(device);
        let error = BurnBackend::new(&settings, TwoLayers::new, TwoLayers::forward).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Usage);
        error.to_string()
    };
    let next_step = if cfg!(feature = "cuda") { "CUDA_VISIBLE_DEVICES" } else { "the cargo feature `cuda`" };
    assert!(refusal(Device::Cuda(99)).contains(next_step));
    if !cfg!(target_os = "macos") {
        assert!(refusal(Device::Metal).contains("needs a Mac"));
    }
}

#[test]
fn auto_never_picks_a_software_adapter() {
    let has_gpu = adapters().iter().any(|adapter| !adapter.is_software);
    let mut backend = BurnBackend::new(&StepSettings::new(), TwoLayers::new, TwoLayers::forward).unwrap();
    let device = backend.describe().unwrap().device.unwrap();
    assert!(device.starts_with("cuda") || (device != "cpu") == has_gpu, "{device}");
}

impl TrainStep for TwoLayers {
    type Input = Tensor<2>;
    type Output = ();

    /// Leaves the first layer alone, as no loop of batchfit's would.
    fn step(&self, features: Tensor<2>) -> TrainOutput<()> {
        let loss = self.second.forward(self.first.forward(features).detach()).square().mean();
        TrainOutput::new(self, loss.backward(), ())
    }
}

#[test]
fn a_train_step_is_run_with_its_own_optimizer() {
    let backend = || BurnBackend::from_train_step(&on_cpu(), TwoLayers::new, |inputs| inputs.float(0)).unwrap();
    let made = Rc::new(Cell::new(0));
    let counter = Rc::clone(&made);
    let own = backend().with_optimizer(move || {
        counter.set(counter.get() + 1);
        AdamConfig::new().init()
    });
    for mut backend in [backend(), own] {
        let before = values(&backend);
        assert_eq!(backend.run(&float_trial(3, 4)).unwrap().name(), "fits");
        let changed: Vec<_> =
            values(&backend).into_iter().filter(|(name, now)| before[name] != *now).map(|it| it.0).collect();
        assert_eq!(changed, ["second.bias", "second.weight"]);
    }
    assert_eq!(made.get(), 1);
    let error = backend().run(&float_trial(3, 4).with_mode(Mode::Infer)).unwrap_err();
    assert!(error.to_string().contains("always trains"), "{error}");
}
