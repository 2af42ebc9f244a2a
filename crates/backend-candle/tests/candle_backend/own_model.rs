//! A user's own model and loss.

use std::cell::RefCell;
use std::rc::Rc;

use batchfit_backend::{
    DType, Device, ErrorKind, Fill, Input, Mode, Optimizer, Outcome, Precision, StepSettings, Trial, TrialBackend,
};
use batchfit_backend_candle::{CandleBackend, Inputs};
use candle_core::{Error, Tensor, Var};
use candle_nn::{VarBuilder, VarMap, linear, ops};

use crate::{changed_by, loss};

const CPU: candle_core::Device = candle_core::Device::Cpu;

fn trial(width: u64) -> Trial {
    let labels = Input::new("labels", DType::I64, [6]).with_fill(Fill::Ids { below: 3 });
    Trial::new(6).with_inputs(vec![Input::new("x", DType::F32, [6, width]), labels])
}

fn classifier(settings: &StepSettings) -> Result<CandleBackend, batchfit_backend::BackendError> {
    CandleBackend::new(settings, |weights| {
        let first = linear(4, 8, weights.pp("layer.1"))?;
        let second = linear(8, 3, weights.pp("layer.10"))?;
        Ok(move |inputs: &Inputs| {
            candle_nn::loss::cross_entropy(&inputs[0].apply(&first)?.tanh()?.apply(&second)?, inputs.get("labels")?)
        })
    })
}

fn default_classifier() -> CandleBackend {
    classifier(&StepSettings::new()).unwrap()
}

fn without_weights(forward: fn(&Inputs) -> candle_core::Result<Tensor>) -> CandleBackend {
    CandleBackend::new(&StepSettings::new(), move |_| Ok(forward)).unwrap()
}

#[test]
fn the_loss_falls_under_each_optimizer() {
    for optimizer in [Optimizer::AdamW, Optimizer::Sgd] {
        let mut backend = classifier(&StepSettings::new().with_optimizer(optimizer)).unwrap();
        let first = loss(&mut backend, &trial(4).with_steps(1));
        assert!(loss(&mut backend, &trial(4).with_steps(10)) < first, "{optimizer}");
    }
}

#[test]
fn it_describes_itself() {
    let description = default_classifier().with_model("mlp").describe().unwrap();
    assert_eq!(description.framework.as_deref(), Some("candle 0.11"));
    assert_eq!(description.device.as_deref(), Some("cpu"));
    assert_eq!(description.model.as_deref(), Some("mlp"));
    assert_eq!(description.parameters, Some(4 * 8 + 8 + 8 * 3 + 3));
    assert!(description.memory.is_empty());
}

#[test]
fn a_cut_graph_is_refused_until_its_variables_are_frozen() {
    let mut backend = CandleBackend::new(&StepSettings::new(), |weights| {
        let (scores, head) = (linear(4, 8, weights.pp("scores"))?, linear(8, 3, weights.pp("head"))?);
        Ok(move |inputs: &Inputs| ops::softmax_last_dim(&inputs[0].apply(&scores)?)?.apply(&head))
    })
    .unwrap();
    let message = backend.run(&trial(4)).unwrap_err().to_string();
    for part in ["2 of 4", "scores.bias, scores.weight", "softmax_last_dim", "layer_norm_slow", "frozen"] {
        assert!(message.contains(part), "{message}");
    }
    assert_eq!(changed_by(&mut backend.with_frozen(["scores"]), &trial(4)), ["head.bias", "head.weight"]);
}

#[test]
fn a_frozen_prefix_is_made_of_whole_parts_and_must_match() {
    let mut backend = default_classifier().with_frozen(["layer.1"]);
    assert_eq!(changed_by(&mut backend, &trial(4)), ["layer.10.bias", "layer.10.weight"]);
    assert_eq!(default_classifier().with_frozen(["lay"]).describe().unwrap_err().kind(), ErrorKind::Usage);
    let error = default_classifier().with_frozen(["layer."]).run(&trial(4)).unwrap_err();
    assert!(error.to_string().contains("no variable to train"), "{error}");
}

#[test]
fn running_statistics_need_no_gradient() {
    let mut backend = CandleBackend::new(&StepSettings::new(), |weights| {
        let norm = candle_nn::batch_norm(4, 1e-5, weights.pp("norm"))?;
        Ok(move |inputs: &Inputs| inputs[0].apply_t(&norm, inputs.is_training())?.exp())
    })
    .unwrap();
    assert_eq!(changed_by(&mut backend, &trial(4)).len(), 4);
    assert!(changed_by(&mut backend, &trial(4).with_mode(Mode::Infer)).is_empty());
    assert_eq!(backend.describe().unwrap().parameters, Some(8));
}

#[test]
fn inference_keeps_no_graph_and_shares_the_trained_weights() {
    let seen = Rc::new(RefCell::new(Vec::new()));
    let record = Rc::clone(&seen);
    let mut backend = CandleBackend::new(&StepSettings::new(), move |weights| {
        let (layer, record) = (linear(4, 3, weights)?, Rc::clone(&record));
        Ok(move |inputs: &Inputs| {
            let output = inputs[0].apply(&layer)?;
            record.borrow_mut().push((inputs.is_training(), output.track_op()));
            Ok(output)
        })
    })
    .unwrap();
    let [_, inferred, trained] =
        [Mode::Train, Mode::Infer, Mode::Train].map(|mode| loss(&mut backend, &trial(4).with_mode(mode).with_steps(1)));
    assert_eq!(*seen.borrow(), [(true, true), (false, false), (true, true)]);
    assert_eq!(inferred, trained);
}

#[test]
fn an_existing_var_map_is_trained_in_place() {
    let variables = VarMap::new();
    let original = linear(4, 3, VarBuilder::from_varmap(&variables, candle_core::DType::F32, &CPU)).unwrap();
    let before: Vec<Vec<f32>> = original.weight().to_vec2().unwrap();
    let mut backend = CandleBackend::from_var_map(&StepSettings::new(), &variables, &CPU, |weights| {
        let layer = linear(4, 3, weights)?;
        Ok(move |inputs: &Inputs| inputs[0].apply(&layer))
    })
    .unwrap();
    loss(&mut backend, &trial(4));
    assert_ne!(original.weight().to_vec2::<f32>().unwrap(), before);
}

#[test]
fn a_built_model_trains_but_may_not_infer_with_a_graph() {
    let weight = Var::ones((4, 3), candle_core::DType::F32, &CPU).unwrap();
    let variables = [weight.clone()];
    let mut backend =
        CandleBackend::from_vars(&StepSettings::new(), variables, &CPU, move |inputs| inputs[0].matmul(&weight))
            .unwrap();
    assert_eq!(changed_by(&mut backend, &trial(4)), ["0"]);
    let error = backend.run(&trial(4).with_mode(Mode::Infer)).unwrap_err();
    assert!(error.to_string().contains("autograd graph"), "{error}");
}

#[test]
fn a_shape_bug_is_an_error_in_candles_words() {
    let error = default_classifier().run(&trial(5)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Workload);
    assert_eq!(error.to_string(), "shape mismatch in matmul, lhs: [6, 5], rhs: [4, 8]");
}

#[test]
fn a_backtrace_is_left_out() {
    let mut backend = without_weights(|_| {
        let backtrace = Box::new(std::backtrace::Backtrace::force_capture());
        Err(Error::WithBacktrace { inner: Box::new(Error::Msg("broken".into())), backtrace }.context("in layer 2"))
    });
    assert_eq!(backend.run(&trial(4).with_mode(Mode::Infer)).unwrap_err().to_string(), "in layer 2: broken");
}

#[test]
fn a_missing_input_lists_those_that_exist() {
    for mut backend in
        [without_weights(|inputs| inputs.get("y").cloned()), without_weights(|inputs| Ok(inputs[2].clone()))]
    {
        let error = backend.run(&trial(4).with_mode(Mode::Infer)).unwrap_err();
        assert!(error.to_string().ends_with("the inputs are `x`, `labels`"), "{error}");
    }
}

#[test]
fn inputs_hold_their_values_in_each_dtype() {
    use DType::*;
    let mut backend = without_weights(|inputs| inputs[0].to_dtype(candle_core::DType::F32));
    let positions = |dtype| {
        Trial::new(2)
            .with_mode(Mode::Infer)
            .with_inputs(vec![Input::new("x", dtype, [2, 2]).with_fill(Fill::Positions)])
    };
    for dtype in [F64, F32, F16, BF16, I64, I32, I16, U32, U8, Bool] {
        assert_eq!(loss(&mut backend, &positions(dtype)), 2.0, "{dtype}");
    }
    assert!(backend.run(&positions(I8)).unwrap_err().to_string().contains("no i8 tensors"));
}

#[test]
fn sizes_beyond_any_memory_do_not_abort() {
    assert!(matches!(default_classifier().run(&trial(1 << 60)), Ok(Outcome::OutOfMemory(_))));
    let error = CandleBackend::new(&StepSettings::new(), |weights| {
        let layer = linear(1 << 31, 1 << 31, weights)?;
        Ok(move |inputs: &Inputs| inputs[0].apply(&layer))
    });
    assert_eq!(error.unwrap_err().kind(), ErrorKind::WeightsTooLarge);
}

#[test]
fn float_inputs_follow_the_precision() {
    let mut backend = classifier(&StepSettings::new().with_precision(Precision::Fp16)).unwrap();
    assert!(loss(&mut backend, &trial(4).with_steps(3)) > 0.0);
}

#[test]
fn what_candle_lacks_is_a_usage_error_with_a_next_step() {
    for (settings, advice) in [
        #[cfg(not(feature = "cuda"))]
        (StepSettings::new().with_device(Device::Cuda(0)), "feature `cuda`"),
        #[cfg(not(feature = "metal"))]
        (StepSettings::new().with_device(Device::Metal), "feature `metal`"),
        (StepSettings::new().with_device(Device::Wgpu), "`burn` backend"),
        (StepSettings::new().with_precision(Precision::Bf16), "fp32"),
    ] {
        let error = classifier(&settings).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Usage);
        assert!(error.to_string().contains(advice), "{error}");
    }
}

#[test]
fn auto_is_the_first_reachable_device_and_the_cpu_is_the_last() {
    let devices = batchfit_backend_candle::devices();
    let mut backend = CandleBackend::new(&StepSettings::new(), |_| Ok(|inputs: &Inputs| inputs[0].sum_all())).unwrap();
    assert_eq!(backend.describe().unwrap().device, Some(devices[0].to_string()));
    assert_eq!(devices.last(), Some(&Device::Cpu));
}
