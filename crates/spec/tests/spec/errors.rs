use batchfit_spec::{DType, ShapeSpec, Signature, SpecError};

use crate::parsed;
use crate::signatures::language_model;

fn drawn(errors: impl IntoIterator<Item = SpecError>) -> String {
    let draw = |error: SpecError| {
        let width = |text: &str| text.chars().count();
        let place = error.span().map_or(String::new(), |span| {
            let (indent, marks) = (width(&error.text()[..span.start]), width(&error.text()[span]).max(1));
            format!("  {}\n  {}{}\n", error.text(), " ".repeat(indent), "^".repeat(marks))
        });
        format!("error: {error}\n{place}help: {}\n", error.help().unwrap())
    };
    errors.into_iter().map(draw).collect::<Vec<_>>().join("\n")
}

fn refused(texts: &[&str]) -> String {
    drawn(texts.iter().map(|text| ShapeSpec::parse(text).expect_err(text)))
}

#[test]
fn syntax() {
    insta::assert_snapshot!(refused(&[
        "",
        "-1, 64",
        "(-1, 64",
        "(-1, 64]",
        "(-1 64)",
        "(-1, '8')",
        "[]",
        "(n, 4, n=-1",
        "[(-1, 2), 3]",
        "[3, (-1, 2)]",
        "(n), 7=n",
        "(n), int",
        "(n), n=",
        "(n, m), m=2 n=-1",
        "(-1, 1e99)",
        "(-1, 1,024)",
    ]));
}

#[test]
fn meaning() {
    insta::assert_snapshot!(refused(&[
        "(2, 3)",
        "(-4, 3)",
        "(-1, 0)",
        "(-1, 2.5)",
        "(-1, 9223372036854775808)",
        "(n, 3)",
        "(batch, lenght), length=9, batch=-1",
        "(n, -2), n=-1",
        "(n, m), n=-1, m=-1",
        "(n, m), m=2, n=-1, m=3",
        "(n, m), m=-3n, n=-1",
        "(n, n/(2-2)), n=-1",
        "(n, p), p=q, q=r+n, r=2q, n=-1",
        "(n, m), m=m, n=-1",
        "(m), m=2, n=-1",
    ]));
}

#[test]
fn dicts() {
    insta::assert_snapshot!(refused(&[
        "{}",
        "{'x': '(-1)'}",
        r#"{"x": 3}"#,
        r#"{"x": "(-1)}"#,
        r#"{"x": "(-1)"} b=-1"#,
        r#"{"x": "(-1)", "x": "(-1)"}"#,
        r#"{"": "(-1)"}"#,
        r#"{"x": "(-1), flaot16"}"#,
        r#"{"x": "(-1) int"}"#,
        r##"{"x": "(n)", "#constraint": "n=-1"}"##,
        r##"{"é": "(d, n)", "#constraints": "n=-1"}"##,
        r##"{"x": "(n,\td)", "#constraints": "n=-1"}"##,
    ]));
}

#[test]
fn resolving_and_building() {
    insta::assert_snapshot!(drawn([
        parsed("(-1)").resolve(0).unwrap_err(),
        parsed("(n, 8/(n-3)), n=-1").resolve(3).unwrap_err(),
        parsed("(m), m=n*n*n*n*n, n=-1").resolve(1 << 30).unwrap_err(),
        ShapeSpec::tuple((-1, f64::NAN)).unwrap_err(),
        ShapeSpec::tuple((-1, "a, b")).unwrap_err(),
        ShapeSpec::builder().tensor(("n", "m")).search("n").build().unwrap_err(),
        ShapeSpec::builder().tensor([-1]).input("y", [-1]).build().unwrap_err(),
    ]));
}

#[test]
fn axes() {
    let model = language_model();
    let search = |axis, fixed: &[(&str, u64)]| {
        let fixed: Vec<_> = fixed.iter().map(|&(name, length)| (name.to_owned(), length)).collect();
        model.search(axis, &fixed).unwrap_err()
    };
    insta::assert_snapshot!(drawn([
        search(Some("seq_length"), &[]),
        search(None, &[("width", 3)]),
        search(None, &[("batch", 3)]),
        search(None, &[("seq_len", 0)]),
        search(None, &[("seq_len", 513)]),
        search(None, &[("seq_len", 3), ("seq-len", 4)]),
        Signature::new().search(None, &[]).unwrap_err(),
        Signature::new().with_input("x", DType::F32, ["n", "frames"]).search(None, &[]).unwrap_err(),
        Signature::new().with_input("x", DType::F32, ["n", "-1"]).search(None, &[]).unwrap_err(),
        model.adopt(parsed("(-1, 600)")).unwrap_err(),
        model.adopt(parsed("(-1, 2), (-1, 2), (-1), (-1)")).unwrap_err(),
    ]));
}
