use batchfit_spec::{DType, Fill, Input, ShapeSpec};
use serde_json::json;

#[test]
fn dtypes_have_aliases_and_one_spelling() {
    let cases = [
        ("Long", "i64", 8),
        ("int", "i64", 8),
        ("torch.int", "i32", 4),
        ("torch.float16", "f16", 2),
        ("BFloat16", "bf16", 2),
        (" double ", "f64", 8),
        ("np.uint8", "u8", 1),
        ("BOOL", "bool", 1),
    ];
    for (alias, name, bytes) in cases {
        let dtype: DType = alias.parse().unwrap();
        assert_eq!((dtype.to_string(), json!(dtype), dtype.size_bytes()), (name.into(), json!(name), bytes));
        assert_eq!(name.parse(), Ok(dtype));
    }
}

#[test]
fn whole_words_of_a_name_decide_dtype_and_fill() {
    let safe = Fill::Ids { below: 1 };
    let cases = [
        ("decoder_input_ids", DType::I64, safe),
        ("inputIds2", DType::I64, safe),
        ("start_positions", DType::I64, safe),
        ("labels", DType::I64, safe),
        ("label_mask", DType::I64, Fill::Ones),
        ("src_key_padding_mask", DType::I64, Fill::Zeros),
        ("token_type_ids", DType::I64, Fill::Zeros),
        ("POSITION_IDS", DType::I64, Fill::Positions),
        ("pyramids", DType::F32, Fill::Random),
        ("unmasked", DType::F32, Fill::Random),
        ("mask_logits", DType::F32, Fill::Random),
        ("position_embeddings", DType::F32, Fill::Random),
    ];
    for (name, dtype, fill) in cases {
        let inputs = ShapeSpec::builder().input(name, [-1]).build().unwrap().resolve(1).unwrap();
        assert_eq!((inputs[0].dtype, inputs[0].fill), (dtype, fill), "{name}");
    }
    assert_eq!(Input::new("labels", DType::F32, [1]).fill, Fill::Random);
    assert_eq!(Input::new("mask", DType::F32, [1]).fill, Fill::Ones);
}

#[test]
fn json_keeps_a_fill_and_infers_a_missing_one() {
    let input = Input::new("x", DType::I32, [2, 3]).with_fill(Fill::Ids { below: 9 });
    let wire = json!({"name": "x", "dtype": "i32", "shape": [2, 3], "fill": {"ids": {"below": 9}}});
    assert_eq!(json!(input), wire);
    assert_eq!(serde_json::from_value::<Input>(wire).unwrap(), input);
    let bare = json!({"name": "attention_mask", "dtype": "bool", "shape": [2], "unknown": 1});
    assert_eq!(serde_json::from_value::<Input>(bare).unwrap().fill, Fill::Ones);
}

#[test]
fn values_honour_the_fill_and_the_dtype() {
    let values =
        |dtype, shape: &[u64], fill| Input::new("x", dtype, shape).with_fill(fill).values().collect::<Vec<_>>();
    let largest = |dtype, fill| values(dtype, &[5000], fill).into_iter().fold(f64::MIN, f64::max);
    assert_eq!(values(DType::I64, &[2, 3], Fill::Positions), [0.0, 1.0, 2.0, 0.0, 1.0, 2.0]);
    assert_eq!(values(DType::Bool, &[2], Fill::Ones), [1.0, 1.0]);
    assert_eq!(values(DType::F32, &[], Fill::Zeros), [0.0]);
    assert!(values(DType::I64, &[3, 0], Fill::Positions).is_empty());
    assert_eq!(largest(DType::I64, Fill::Ids { below: 7 }), 6.0);
    assert_eq!(largest(DType::I64, Fill::Ids { below: 0 }), 0.0);
    assert_eq!(largest(DType::I8, Fill::Ids { below: u64::MAX }), 127.0);
    assert_eq!(largest(DType::U8, Fill::Positions), 255.0);
    assert_eq!(largest(DType::Bool, Fill::Random), 1.0);

    let random = values(DType::BF16, &[5000], Fill::Random);
    assert_eq!(random, values(DType::BF16, &[5000], Fill::Random));
    assert!(random.iter().all(|value| (0.0..1.0).contains(value)));
    assert!((random.iter().sum::<f64>() / 5000.0 - 0.5).abs() < 0.02);
}

#[test]
fn an_overflowing_shape_has_no_elements() {
    let input = Input::new("x", DType::F32, [1 << 32, 1 << 32]);
    assert_eq!((input.elements(), input.values().next()), (None, None));
}
