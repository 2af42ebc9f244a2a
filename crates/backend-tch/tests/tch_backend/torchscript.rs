//! TorchScript files, and the files that are mistaken for them. `fixtures/make.py` describes the fixtures.

use std::fs;
use std::path::{Path, PathBuf};

use batchfit_backend::{DType, ErrorKind, Fill, Input, Mode, Outcome, Precision, Trial, TrialBackend};
use batchfit_backend_tch::TchBackend;
use tch::{CModule, Kind, Tensor, nn};
use tempfile::TempDir;

use crate::{alone, changed_by, cpu, loss, peak, refused};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/tch_backend/fixtures").join(name)
}

fn tagger(mode: Mode) -> TchBackend {
    TchBackend::from_torchscript(fixture("tagger.pt"), &cpu(), mode).unwrap()
}

fn ids(batch: u64) -> Trial {
    Trial::new(batch).with_inputs(vec![Input::new("ids", DType::I64, [batch, 3]).with_fill(Fill::Ids { below: 8 })])
}

/// Traces `forward` over two vectors. tch records no parameters, so the file serves inference only.
fn traced(folder: &TempDir, forward: impl Fn(&Tensor, &Tensor) -> Tensor) -> PathBuf {
    let examples = [(); 2].map(|()| Tensor::ones([2], tch::kind::FLOAT_CPU));
    let mut run = |inputs: &[Tensor]| vec![forward(&inputs[0], &inputs[1])];
    let path = folder.path().join("traced.pt");
    CModule::create_by_tracing("Traced", "forward", &examples, &mut run).unwrap().save(&path).unwrap();
    path
}

fn vectors(first: u64, second: u64) -> Trial {
    let ones = |name, length| Input::new(name, DType::F32, [length]).with_fill(Fill::Ones);
    Trial::new(first).with_mode(Mode::Infer).with_inputs(vec![ones("x0", first), ones("x1", second)])
}

#[test]
fn a_traced_module_runs_at_other_sizes_and_its_output_is_summed() {
    let (_turn, folder) = (alone(), TempDir::new().unwrap());
    let path = traced(&folder, |left, right| left.outer(right));
    let mut backend = TchBackend::from_torchscript(&path, &cpu(), Mode::Infer).unwrap();
    assert_eq!(backend.describe().unwrap().model.as_deref(), Some("traced.pt"));
    assert_eq!(loss(&mut backend, &vectors(5, 7)), 35.0);
    refused(backend.run(&Trial::new(1).with_mode(Mode::Infer)), ErrorKind::Usage, &["2 inputs", "--shapes"]);
    refused(TchBackend::from_torchscript(&path, &cpu(), Mode::Train), ErrorKind::Usage, &["no parameter", "infer"]);
}

#[test]
fn a_failed_allocation_inside_the_interpreter_leaks_nothing() {
    let (_turn, folder) = (alone(), TempDir::new().unwrap());
    // The output has the first input's length to the fourth power, and nothing larger than that input comes before it.
    let path = traced(&folder, |side, _| {
        let axes = [[-1, 1, 1, 1], [1, -1, 1, 1], [1, 1, -1, 1], [1, 1, 1, -1]].map(|shape| side.view(shape));
        Tensor::broadcast_tensors(&axes)[0].exp()
    });
    let mut backend = TchBackend::from_torchscript(path, &cpu(), Mode::Infer).unwrap();
    let before = peak(&mut backend, &vectors(3, 1));
    assert!(matches!(backend.run(&vectors(1 << 14, 1)), Ok(Outcome::OutOfMemory(_))));
    assert_eq!(peak(&mut backend, &vectors(3, 1)), before);
}

#[test]
fn a_scripted_module_trains_what_it_uses() {
    let _turn = alone();
    let mut backend = tagger(Mode::Train);
    let description = backend.describe().unwrap();
    assert_eq!((description.parameters, description.warnings.len()), (Some(8 * 4 + 2 * 4 + 5 * 2), 0));
    assert_eq!(changed_by(&mut backend, &ids(4)), ["norm.bias", "norm.weight", "table.weight"]);
    assert_eq!(changed_by(&mut backend, &ids(4).with_mode(Mode::Infer)), [""; 0]);
    refused(
        backend.with_frozen(["norm", "table"]).run(&ids(4)),
        ErrorKind::Workload,
        &["2 of 2 variables got no gradient"],
    );
}

#[test]
fn a_trace_of_evaluation_is_not_trained() {
    let _turn = alone();
    let load = |mode| TchBackend::from_torchscript(fixture("traced_in_eval.pt"), &cpu(), mode);
    refused(load(Mode::Train), ErrorKind::Usage, &["evaluation mode", "model.train()"]);
    assert!(load(Mode::Infer).is_ok());
}

#[test]
fn a_scripted_module_follows_the_mode() {
    let _turn = alone();
    let mut backend = tagger(Mode::Infer);
    loss(&mut backend, &ids(1).with_mode(Mode::Infer));
    assert!(matches!(backend.run(&ids(1)), Ok(Outcome::TooSmall(_))));
}

#[test]
fn half_precision_casts_float_buffers_and_leaves_integer_ones() {
    let _turn = alone();
    let settings = cpu().with_precision(Precision::Bf16);
    let mut backend = TchBackend::from_torchscript(fixture("tagger.pt"), &settings, Mode::Train).unwrap();
    assert!(backend.variables().all(|(_, variable)| variable.kind() == Kind::BFloat16));
    loss(&mut backend, &ids(4));
}

#[test]
fn inputs_go_by_name_where_the_module_has_the_names() {
    let _turn = alone();
    let (mut backend, mut trial) = (tagger(Mode::Infer), ids(2).with_mode(Mode::Infer));
    let unshifted = loss(&mut backend, &trial);
    trial.inputs.insert(0, Input::new("shift", DType::F32, [2, 4]));
    assert_ne!(loss(&mut backend, &trial), unshifted);
    trial.inputs.push(Input::new("extra", DType::F32, [2]));
    refused(backend.run(&trial), ErrorKind::Usage, &["1 to 2 inputs (`ids`, `shift`)", "give 3"]);
}

#[test]
fn errors_keep_their_cause_and_say_how_to_give_integers() {
    let _turn = alone();
    let floats = Trial::new(2).with_inputs(vec![Input::new("x", DType::F32, [2, 3])]);
    refused(
        tagger(Mode::Train).run(&floats),
        ErrorKind::Usage,
        &["scalar types: Long", "`x` is f32", "(-1, 128), i64"],
    );
    let mut trial = ids(2);
    trial.inputs.push(Input::new("shift", DType::F32, [2, 5]));
    refused(tagger(Mode::Train).run(&trial), ErrorKind::Workload, &["must match the size", "torch.add("]);
}

#[test]
fn other_files_say_what_to_do() {
    let (_turn, folder) = (alone(), TempDir::new().unwrap());
    let written = |name: &str, bytes: &[u8]| {
        fs::write(folder.path().join(name), bytes).unwrap();
        folder.path().join(name)
    };
    let store = nn::VarStore::new(tch::Device::Cpu);
    let _ = store.root().zeros("weight", &[2]);
    let saved = |name: &str| {
        store.save(folder.path().join(name)).unwrap();
        folder.path().join(name)
    };
    let script = fs::read(fixture("tagger.pt")).unwrap();
    for (path, words) in [
        (fixture("export.pt2"), ["torch.export", "torch.jit.trace"]),
        (fixture("state_dict.pt"), ["state dict", "torch.jit.trace"]),
        (written("old.pth", b"\x80\x02\x8a\x0a"), ["state dict", "torch.jit.trace"]),
        (saved("model.safetensors"), ["safetensors file", "config.json"]),
        (saved("model.ot"), ["no `forward`", "TchBackend::new"]),
        (written("cut.pt", &script[..script.len() / 2]), ["damaged", "torch.jit.trace"]),
        (written("empty.pt", b""), ["not a TorchScript file", "torch.jit.trace"]),
        (folder.path().join("missing.pt"), ["cannot read", "missing.pt"]),
        (folder.path().to_owned(), ["not a file", "TorchScript"]),
    ] {
        refused(TchBackend::from_torchscript(path, &cpu(), Mode::Train), ErrorKind::Usage, &words);
    }
}
