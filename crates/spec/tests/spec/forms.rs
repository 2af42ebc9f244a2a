use batchfit_spec::{DType, Dim, ShapeSpec};

use crate::{parsed, resolved};

#[test]
fn every_form_resolves() {
    let cases = [
        ("(-1, 3, 224, 224)", 16, "x: f32 (16, 3, 224, 224)"),
        ("[5, -1,]", 2, "x: f32 (5, 2)"),
        ("(-1)", 9, "x: f32 (9)"),
        ("(-1., -4, -2.5e-1, -.01)", 10, "x: f32 (10, 40, 2, 1)"),
        ("(-1, -0.35)", 90, "x: f32 (90, 32)"),
        ("[(-1, 7), (-3,), [2, 2]]", 2, "x0: f32 (2, 7); x1: f32 (6); x2: f32 (2, 2)"),
        ("((-1, 7),)", 2, "x: f32 (2, 7)"),
        ("[(n), (n, 2)], n=-1", 3, "x0: f32 (3); x1: f32 (3, 2)"),
        ("(-1, 2), (-1, k), k=6", 3, "x0: f32 (3, 2); x1: f32 (3, 6)"),
        ("((n+1)*2, (n), 2(n-1)), n=-1", 4, "x: f32 (10, 4, 6)"),
        ("(n+2*3, n-1-1, n/2/2, 1/2n, -n+20), n=-1", 12, "x: f32 (18, 10, 3, 6, 8)"),
        ("(n/3*3, n-100), n=-1", 4, "x: f32 (4, 1)"),
        ("(n, w), w=2h, h=n/2, n=-1", 5, "x: f32 (5, 4)"),
        ("(e, 2e, 2e1*e), e=-1", 3, "x: f32 (3, 6, 60)"),
        ("(n, k), k=2, n=-1, k=2", 3, "x: f32 (3, 2)"),
        ("\u{feff}(β, 2)\r\n(β)\r\nβ = -1,\r\n", 3, "x0: f32 (3, 2); x1: f32 (3)"),
        (
            r##"{"z": "(n, 2), Half", "#constraints": "m=3n,\nn=-1", "labels": "(m)"}"##,
            2,
            "z: f16 (2, 2); labels: i64 (6)",
        ),
        (r#"{"image": [-1, 3], "pixel_mask": "(-2), bool",}"#, 2, "image: f32 (2, 3); pixel_mask: bool (4)"),
    ];
    for (text, size, expected) in cases {
        assert_eq!(resolved(&parsed(text), size), expected, "{text}");
    }
}

#[test]
fn display_leaves_the_searched_size_symbolic() {
    let cases = [
        ("(-1, 4, -1.5)", None, "x: f32 (size, 4, 1.5*size)"),
        ("(b, t, k), (k*b), t=k*b+1, k=2j, j=4, b=-1", Some("b"), "x0: f32 (b, t, 8), x1: f32 (8*b) where t=8*b+1"),
        (r##"{"input_ids": "(b, t)", "#constraints": "b=8, t=-1"}"##, Some("t"), "input_ids: i64 (8, t)"),
    ];
    for (text, axis, expected) in cases {
        let spec = parsed(text);
        assert_eq!((spec.to_string().as_str(), spec.axis(), spec.max_size()), (expected, axis, None));
    }
}

#[test]
fn typed_forms_resolve() {
    assert_eq!(resolved(&ShapeSpec::tuple((-1, 4_usize, -0.7)).unwrap(), 45), "x: f32 (45, 4, 32)");
    let list = ShapeSpec::builder().tensor([-1, 8]).tensor(vec![-2]).build().unwrap();
    assert_eq!(resolved(&list, 3), "x0: f32 (3, 8); x1: f32 (6)");
    let named = ShapeSpec::builder()
        .input("input_ids", ("b", "t"))
        .typed_input("a \"b\"", DType::BF16, ((Dim::symbol("t") + 1) * 2,))
        .search("b")
        .rule("t", Dim::from(20) - (Dim::symbol("b") - 1));
    assert_eq!(resolved(&named.build().unwrap(), 3), "input_ids: i64 (3, 18); a \"b\": bf16 (38)");
}

#[test]
fn long_sums_and_long_chains_of_rules_need_no_deep_stack() {
    let sum = format!("(b{}), b=-1", "+b".repeat(30_000));
    assert_eq!(resolved(&parsed(&sum), 1), "x: f32 (30001)");
    let rules: String = (0..4000).map(|n| format!("a{n}=a{}+1,", n + 1)).collect();
    assert_eq!(resolved(&parsed(&format!("(a0), {rules} a4000=-1")), 1), "x: f32 (4001)");
}

#[test]
fn limits_hold_exactly() {
    let nested = |depth| format!("(-1, {}2{})", "(".repeat(depth), ")".repeat(depth));
    assert!(ShapeSpec::parse(&nested(32)).is_ok());
    for text in [nested(33), "(".repeat(60_000), format!("({}1)", "-".repeat(60_000))] {
        assert!(ShapeSpec::parse(&text).unwrap_err().to_string().contains("more than 32 deep"));
    }
    let padded = |length: usize| format!("(-1){}", " ".repeat(length - 4));
    assert!(ShapeSpec::parse(&padded(65_536)).is_ok());
    assert!(ShapeSpec::parse(&padded(65_537)).unwrap_err().to_string().contains("the limit is 65536"));
    assert!(parsed("(-1, -2)").resolve((1 << 62) - 1).is_ok());
    assert!(parsed("(-1, -2)").resolve(1 << 62).is_err());
}
