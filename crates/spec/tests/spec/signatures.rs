use batchfit_spec::{DType, Fill, ShapeSpec, Signature};
use serde_json::json;

use crate::{parsed, resolved};

pub(crate) fn language_model() -> Signature {
    Signature::new()
        .with_input("input_ids", DType::U32, ["batch_size", "seq_len"])
        .with_input("attention_mask", DType::U8, ["batch_size", "seq_len"])
        .with_input("labels", DType::I64, ["batch_size"])
        .with_fill("labels", Fill::Ids { below: 3 })
        .with_vocabulary(1000)
        .with_default_length("seq_len", 128)
        .with_limit("seq_len", 512)
}

fn fills(spec: &ShapeSpec) -> Vec<Fill> {
    spec.resolve(1).unwrap().iter().map(|input| input.fill).collect()
}

#[test]
fn the_batch_is_searched_by_default() {
    let spec = language_model().search(None, &[]).unwrap();
    assert_eq!(resolved(&spec, 4), "input_ids: u32 (4, 128); attention_mask: u8 (4, 128); labels: i64 (4)");
    assert_eq!((spec.axis(), spec.max_size()), (Some("batch_size"), None));
    assert_eq!(fills(&spec), [Fill::Ids { below: 1000 }, Fill::Ones, Fill::Ids { below: 3 }]);
}

#[test]
fn another_axis_is_searched_up_to_its_limit() {
    let spec = language_model().search(Some("seq-len"), &[("batch".into(), 8)]).unwrap();
    assert_eq!(spec.to_string(), "input_ids: u32 (8, seq_len), attention_mask: u8 (8, seq_len), labels: i64 (8)");
    assert_eq!((spec.axis(), spec.max_size()), (Some("seq_len"), Some(512)));
    assert_eq!(language_model().search(Some("seq_len"), &[]).unwrap().resolve(9).unwrap()[0].shape, [1, 9]);
}

#[test]
fn a_limit_caps_a_default_and_admits_its_own_length() {
    let short = language_model().with_limit("seq_len", 64);
    for fixed in [vec![], vec![("seq_len".to_owned(), 64)]] {
        assert_eq!(short.search(None, &fixed).unwrap().resolve(2).unwrap()[0].shape, [2, 64]);
    }
}

#[test]
fn unnamed_tensors_become_the_models_inputs() {
    let spec = language_model().adopt(parsed("[(-1, 16), (-1, 16)]")).unwrap();
    assert_eq!(resolved(&spec, 2), "input_ids: u32 (2, 16); attention_mask: u8 (2, 16); labels: i64 (2)");
    assert_eq!(fills(&spec), [Fill::Ids { below: 1000 }, Fill::Ones, Fill::Ids { below: 3 }]);
    assert_eq!(resolved(&Signature::new().adopt(parsed("(-1, 2)")).unwrap(), 3), "x: f32 (3, 2)");
}

#[test]
fn only_token_ids_take_the_vocabulary() {
    let text = r#"{"labels": "(-1)", "input_ids": "(-1, 4), i32", "decoder_input_ids": [-1], "speaker_ids": [-1]}"#;
    let spec = language_model().adopt(parsed(text)).unwrap();
    assert_eq!(fills(&spec)[..4], [3, 1000, 1000, 1].map(|below| Fill::Ids { below }));
    assert_eq!(spec.resolve(1).unwrap()[1].dtype, DType::I32);
}

#[test]
fn limits_carry_over_to_the_searched_size() {
    let cases = [
        ("(-1, 512)", None),
        ("(8, -1)", Some(512)),
        ("(-1, -3)", Some(170)),
        ("(-1, -0.5)", Some(1025)),
        ("(b, t), t=b*b, b=-1", Some(22)),
        ("(b, 511+b), b=-1", Some(1)),
        ("(2, 3, -1)", Some(512)),
        (r##"{"other": "(seq_len)", "#constraints": "seq_len=2n, n=-1"}"##, Some(256)),
    ];
    for (text, expected) in cases {
        assert_eq!(language_model().adopt(parsed(text)).unwrap().max_size(), expected, "{text}");
    }
}

#[test]
fn a_signature_travels_as_json() {
    let image = Signature::new().with_input("pixels", DType::F32, ["n", "3"]).with_limit("n", 9);
    let wire = json!({"inputs": [{"name": "pixels", "dtype": "f32", "shape": ["n", 3]}], "limits": {"n": 9}});
    assert_eq!(json!(image), wire);
    assert_eq!(serde_json::from_value::<Signature>(json!(language_model())).unwrap(), language_model());
}

#[test]
fn a_malformed_signature_is_an_error_when_used() {
    let input = |shape| json!({"name": "x", "dtype": "f32", "shape": shape});
    let cases = [
        json!({"inputs": [input(json!(["n", 0]))]}),
        json!({"inputs": [input(json!(["n", u64::MAX]))]}),
        json!({"inputs": [input(json!([""]))]}),
        json!({"inputs": [input(json!(["n"])), input(json!(["n"]))]}),
        json!({"inputs": [input(json!(["n"]))], "limits": {"n": 0}}),
    ];
    for wire in cases {
        let signature: Signature = serde_json::from_value(wire).unwrap();
        assert!(signature.search(None, &[]).is_err() && signature.adopt(parsed("(-1)")).is_err(), "{signature:?}");
    }
}

#[test]
fn inputs_that_a_spec_leaves_out_follow_the_others() {
    let translator: Signature = serde_json::from_value(json!({
        "inputs": [
            {"name": "input_ids", "shape": ["batch_size", "seq_len"]},
            {"name": "position_ids", "shape": ["batch_size", "seq_len"], "optional": true},
            {"name": "labels", "shape": ["batch_size", "target_len"]},
        ],
        "follows": {"target_len": "seq_len"},
        "defaults": {"seq_len": 8},
    }))
    .unwrap();
    let shapes = |spec: ShapeSpec| spec.resolve(3).unwrap().iter().map(ToString::to_string).collect::<Vec<_>>();
    let adopted = translator.adopt(parsed("(-1, -2)")).unwrap();
    assert_eq!(shapes(adopted), ["input_ids: i64 (3, 6)", "labels: i64 (3, 6)"]);
    let by_length = translator.search(Some("seq_len"), &[]).unwrap();
    assert_eq!(shapes(by_length), ["input_ids: i64 (1, 3)", "labels: i64 (1, 3)"]);
    let fixed = translator.search(None, &[("target_len".into(), 5)]).unwrap();
    assert_eq!(shapes(fixed), ["input_ids: i64 (3, 8)", "labels: i64 (3, 5)"]);
}
