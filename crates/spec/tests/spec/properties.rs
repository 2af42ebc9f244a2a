use batchfit_spec::{Dim, ShapeSpec, SpecError};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

use crate::parsed;
use crate::signatures::language_model;

const TOKENS: &[&str] = &[
    "(",
    ")",
    "[",
    "]",
    "{",
    "}",
    ",",
    " ",
    "=",
    "+",
    "-",
    "*",
    "/",
    "\"",
    ":",
    "\\",
    "\\u00e9",
    "é",
    "\n",
    ".",
    "e",
    "b",
    "t",
    "0",
    "-1",
    "1e38",
    "1e-38",
    "9223372036854775807",
    "b=-1",
    "int",
];
const VALID: &[&str] = &[
    "[(-1, 8), (-2.5, 3)]",
    "(b, t/2), (3(b+t)), t=1.5b, b=-1",
    r##"{"input_ids": "(b, t), int", "y": [4, 2], "#constraints": "t=2b, b=-1"}"##,
];

/// Arbitrary text, runs of the grammar's tokens, and valid specs with a few tokens put in.
fn texts() -> impl Strategy<Value = String> {
    let edits = prop::collection::vec((any::<prop::sample::Index>(), select(TOKENS)), 0..3);
    let edited = (select(VALID), edits).prop_map(|(valid, edits)| {
        let mut text = valid.to_owned();
        for (at, token) in edits {
            text.insert_str(text.floor_char_boundary(at.index(text.len())), token);
        }
        text
    });
    let tokens = prop::collection::vec(select(TOKENS), 0..16).prop_map(|tokens| tokens.concat());
    prop_oneof![1 => any::<String>(), 1 => tokens, 4 => edited]
}

/// The same arithmetic as fully bracketed text and as a typed value.
fn arithmetic() -> impl Strategy<Value = (String, Dim)> {
    let leaf = prop_oneof![
        Just(("b".to_owned(), Dim::symbol("b"))),
        (1..i64::MAX).prop_map(|n| (n.to_string(), n.into())),
        (1..50u32).prop_map(|n| (n.to_string(), n.into())),
        (0..9, 1..9)
            .prop_map(|(whole, tenths)| (format!("{whole}.{tenths}"), (f64::from(whole * 10 + tenths) / 10.0).into())),
    ];
    leaf.prop_recursive(3, 8, 2, |inner| {
        (inner.clone(), select(&['+', '-', '*', '/'][..]), inner).prop_map(
            |((left_text, left), op, (right_text, right))| {
                let typed = match op {
                    '+' => left + right,
                    '-' => left - right,
                    '*' => left * right,
                    _ => left / right,
                };
                (format!("({left_text} {op} {right_text})"), typed)
            },
        )
    })
}

fn is_drawable(error: &SpecError) -> bool {
    !error.to_string().contains('\n') && error.span().is_none_or(|span| error.text().get(span).is_some())
}

fn seeded() -> Config {
    Config { cases: 1000, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_text_gives_valid_shapes_or_a_located_error(text in texts(), size in prop_oneof![1..9u64, any::<u64>()]) {
        if let Err(error) = ShapeSpec::parse(&text) {
            prop_assert!(is_drawable(&error) && (text.is_empty() || error.span().is_some()), "{error:?}");
            return Ok(());
        }
        prop_assert!(!parsed(&text).to_string().contains('\n'));
        match language_model().adopt(parsed(&text)).and_then(|spec| spec.resolve(size)) {
            Ok(inputs) => prop_assert!(inputs.iter().all(|input| !input.shape.contains(&0))),
            Err(error) => prop_assert!(is_drawable(&error), "{error:?}"),
        }
    }

    #[test]
    fn text_and_typed_forms_agree((text, dim) in arithmetic(), size in 1..1000u64) {
        let from_text = ShapeSpec::parse(&format!("(b, t), t={text}, b=-1"));
        let typed = ShapeSpec::builder().tensor(("b", "t")).rule("t", dim).search("b").build();
        let inputs = |spec: Result<ShapeSpec, _>| spec.and_then(|spec| spec.resolve(size)).ok();
        prop_assert_eq!(inputs(from_text), inputs(typed));
    }

    #[test]
    fn rule_order_is_irrelevant(
        rules in Just(vec!["b=-1", "k=3", "t=k*b", "u=t+b", "v=u*t-k"]).prop_shuffle(),
        b in 1..1000u64,
    ) {
        let inputs = parsed(&format!("(t, u, v), {}", rules.join(", "))).resolve(b).unwrap();
        prop_assert_eq!(&inputs[0].shape, &[3 * b, 4 * b, 12 * b * b - 3]);
    }

    #[test]
    fn multiples_round_exactly(hundredths in 1..500u64, size in prop_oneof![1..200u64, 1..1u64 << 54]) {
        let text = format!("(-1, -{}.{:02})", hundredths / 100, hundredths % 100);
        let length = parsed(&text).resolve(size).unwrap()[0].shape[1];
        let (exact, distance) = (hundredths * size, (length * 100).abs_diff(hundredths * size));
        let nearest = distance < 50 || (distance == 50 && length.is_multiple_of(2));
        prop_assert!(length >= 1 && (nearest || (exact <= 50 && length == 1)));
    }
}
