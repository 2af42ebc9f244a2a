//! Only the value changes.

use batchfit_config::{ConfigError, Document, Key};

use crate::document;

#[track_caller]
fn check(name: &str, key: &str, marked: &str) {
    check_edit(name, marked, |config| config.with_number(&Key::new(key), 24, &Key::new("t.batch")));
}

/// The same, with `"a b"` for the number.
#[track_caller]
fn check_text(name: &str, key: &str, marked: &str) {
    check_edit(name, &marked.replace("24", "\"a b\""), |config| config.with_text(&Key::new(key), "a b"));
}

/// `marked` has `«old|new»` where the text must change.
#[track_caller]
fn check_edit(name: &str, marked: &str, edit: impl Fn(&Document) -> Result<Document, ConfigError>) {
    let (before, rest) = marked.split_once('«').unwrap();
    let (change, after) = rest.split_once('»').unwrap();
    let (old, new) = change.split_once('|').unwrap();
    for line_end in ["\n", "\r\n"] {
        let with = |value: &str| format!("{before}{value}{after}").replace('\n', line_end);
        let changed = edit(&document(name, &with(old)));
        assert_eq!(changed.as_ref().map(Document::text), Ok(with(new).as_str()), "{marked}");
    }
}

#[test]
fn a_value_is_replaced_in_yaml() {
    let texts = [
        "# größe 🙂: auto\nt:\n  batch:   «auto|24»   # auto\n  other: 'auto'\n",
        "t:\n  batch: «\"auto\"|24» # quoted\n",
        "t:\n  \"batch\": «'Auto'|24»",
        "---\n{é: 1, t: {batch: «auto|24», x: [1, 2]}}\n...\n",
        "t:\n  batch:\n    # on the next line!\n    «auto|24»\nnext: 1\n",
        "t:\n  batch: &unused «auto|24»\n",
        "t:\n  batch:«| 24»\n  next: 1\n",
        "t:\n  batch:«| 24» # later\nnext: 1\n",
        "t: {batch: «null|24»}\n",
        "t.batch: «auto|24»\n",
        "note: |\n  t:\n    batch: auto\nt:\n  batch: «auto|24»\n",
        "shared: &shared {batch: 1, lr: 2}\nt:\n  <<: *shared\n  batch: «auto|24»\n",
    ];
    texts.iter().for_each(|text| check("a.yaml", "t.batch", text));
    check("a.yml", "stages[1].batch", "stages:\n- batch: auto\n- batch: «auto|24»\n");
}

#[test]
fn a_value_is_replaced_in_toml_and_json() {
    check("a.toml", "t.batch", "# é\n[t]\nbatch   = «'auto'|24» # keep\n[u]\nbatch = \"auto\"\n");
    check("a.toml", "t.batch", "t.batch = «\"auto\"|24»\n");
    check("a.toml", "t.0.batch", "[[t]]\nbatch = «\"auto\"|24»\n");
    check("a.JSON", "t.batch", "{\n\t\"é\\ud83d\\ude42\": NaN, // note\n\t\"t\": {\"batch\":«\"auto\"|24»,}\n}");
}

#[test]
fn the_syntax_is_recognised_without_an_ending() {
    for text in ["{\"t\": {\"batch\": «\"auto\"|24»}}", "[t]\nbatch = «\"auto\"|24»\n", "t:\n  batch: «auto|24»\n"]
    {
        check("config", "t.batch", text);
    }
}

#[test]
fn a_missing_key_is_added_in_the_style_of_its_neighbour() {
    let cases = [
        ("a.yaml", "t:\n    lr: 1\n    batch: 8  # note«|\n    steps: 24»\n    z: 1\n"),
        ("a.yaml", "t: {x: 'it''s # a'«|, steps: 24» } # b\n"),
        ("a.yaml", "t:\n  batch: 8«|\n  steps: 24»"),
        ("a.yaml", "t: {batch: 8«|, steps: 24», z: 1}\n"),
        ("a.yaml", "t: {\n  batch: 8«|,\n  steps: 24»\n}\n"),
        ("a.yaml", "base: x«|\nt: {steps: 24}»\n"),
        ("a.toml", "[t]\nbatch = 8 # note«|\nsteps = 24»\n\n[t.inner]\nx = 1\n"),
        ("a.toml", "t.batch=8«|\nt.steps=24»\n"),
        ("a.toml", "t = { batch = 8«|, steps = 24» }\n"),
        ("a.json", "{\n  \"t\": {\n    \"batch\": 8«|,\n    \"steps\": 24»\n  }\n}\n"),
        ("a.json", "{\"t\":{\"batch\":8«|, \"steps\":24»,\"z\":1}}"),
        ("a.json", "{\"base\": \"x\"«|, \"t\": {\"steps\": 24}»}"),
    ];
    cases.iter().for_each(|(name, text)| check(name, "t.steps", text));
    check("a.yaml", "t.0.steps", "t:\n  - batch: 8«|\n    steps: 24»\n");
}

#[test]
fn a_number_or_a_string_replaces_a_scalar_of_any_style() {
    let in_yaml = [
        "???",
        "'???'",
        "${x}",
        "${oc.env:OUT,runs}/${now:%H-%M}",
        "\"${x}\"",
        "null",
        "~",
        "''",
        "./a b",
        "one\n    two",
    ];
    let mut cases: Vec<_> =
        in_yaml.iter().map(|old| ("a.yaml", "t.v", format!("t:\n  v: «{old}|24» # note\n  z: 1\n"))).collect();
    let others = [
        ("a.yaml", "v", "v:«| 24»\nz: 1\n"),
        ("a.yaml", "v", "z: 1\nv:«| 24»"),
        ("a.yaml", "t.v", "t: {v: «???|24», z: 1}\n"),
        ("a.yaml", "t.v", "t: {v:«| 24» , z: 1}\n"),
        ("a.yaml", "t[1]", "t: [1, «???|24», 3]\n"),
        ("a.yaml", "t[0]", "t:\n- «null|24»\n- 2\n"),
        ("a.yaml", "t[0]", "t:\n-«| 24»\n- 2\n"),
        ("a.yaml", "t[1]", "t:\n- 1\n-«| 24»\nz: 1\n"),
        ("a.yaml", "t[1].v", "t:\n  - v: 1\n  - v: «${x}|24»\n"),
        ("a.yaml", "t[0].v", "t:\n  - v:«| 24»\n  - v: 1\n"),
        ("a.toml", "v", "v = «'C:\\runs'|24» # note\n"),
        ("a.toml", "v", "v = «\"\"\"\none\ntwo\"\"\"|24»\nz = 1\n"),
        ("a.toml", "t[1]", "t = [1, «\"${x}\"|24»]\n"),
        ("a.json", "v", "{\"v\": «null|24», \"z\": 1}"),
        ("a.json", "t[0].v", "{\"t\": [{\"v\": «\"\"|24»}]}"),
        ("a.json", "t[1]", "{\"t\": [1, «null|24»]}"),
    ];
    cases.extend(others.map(|(name, key, marked)| (name, key, marked.to_owned())));
    for (name, key, marked) in cases {
        check(name, key, &marked);
        check_text(name, key, &marked);
    }
}

#[test]
fn a_missing_key_is_added_with_or_without_a_neighbour() {
    let cases = [
        ("a.yaml", "t.v", "t:\n  lr: 1«|\n  v: 24»\n"),
        ("a.yaml", "v", "# note\n«|v: 24\n»defaults:\n  - base\nt:\n  lr: 1\n"),
        ("a.yaml", "t.0.v", "t:\n  - «|v: 24\n    »inner: [1]\n"),
        ("a.yaml", "t.v", "t: {«|v: 24»}\n"),
        ("a.yaml", "t.v", "t:«| {v: 24}»\nz: 1\n"),
        ("a.toml", "t.v", "[t]\nlr = 1«|\nv = 24»\n"),
        ("a.toml", "v", "«|v = 24\n»[t]\nlr = 1\n"),
        ("a.toml", "t.v", "[t] # note«|\nv = 24»\n[u]\nlr = 1\n"),
        ("a.json", "v", "{\"lr\": 1«|, \"v\": 24»}"),
        ("a.json", "v", "{«|\n  \"v\": 24,»\n  \"t\": {\"lr\": 1}\n}"),
        ("a.json", "t.v", "{\"t\": «null|{\"v\": 24}»}"),
    ];
    for (name, key, marked) in cases {
        check(name, key, marked);
        check_text(name, key, marked);
    }
}

#[test]
fn a_string_is_quoted_for_each_syntax() {
    let strings = [
        (r#"C:\new "runs"\it's"#, r#""C:\\new \"runs\"\\it's""#),
        (" größe 🙂 # a: b, {c} ", "\" größe 🙂 # a: b, {c} \""),
        ("a\n\t\u{7f}\u{85}\u{2028}", r#""a\u000A\u0009\u007F\u0085\u2028""#),
        ("null", "\"null\""),
        ("", "\"\""),
    ];
    for (name, text) in [("a.yaml", "v: 1\n"), ("a.toml", "v = 1\n"), ("a.json", "{\"v\": 1}")] {
        for (string, literal) in strings {
            let changed = document(name, text).with_text(&Key::new("v"), string).unwrap();
            assert_eq!(changed.text(), text.replace('1', literal));
        }
    }
}

#[test]
fn a_string_is_refused_where_more_than_one_value_would_change() {
    for text in
        ["v: |\n  runs\nz: 1\n", "v: >-\nz: 1\n", "v: !!str runs\n", "v: [1]\n", "v: {a: 1}\n", "v: &a runs\nz: *a\n"]
    {
        let error = document("a.yaml", text).with_text(&Key::new("v"), "out").unwrap_err().to_string();
        assert!(error.contains("`v`") && error.contains("; write"), "{error}");
    }
}

#[test]
fn the_encoding_and_its_mark_stay() {
    let encodings: [fn(&str) -> Vec<u8>; 3] = [
        |text| format!("\u{feff}{text}").into_bytes(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ];
    for (encode, (name, text)) in encodings.iter().flat_map(|encode| {
        [("a.yaml", "batch: 'auto' # größe\r\n"), ("a.toml", "batch = 'auto' # größe\n")].map(|case| (encode, case))
    }) {
        let changed = Document::parse(name, &encode(text)).unwrap().with_number(&Key::new("batch"), 7, &Key::default());
        assert_eq!(changed.unwrap().to_bytes(), encode(&text.replace("'auto'", "7")));
    }
}

#[test]
fn damaged_configs_never_panic_and_an_edit_removes_only_the_value() {
    const PIECES: [&str; 20] = [
        "{", "}", "[", "]", ":", ": ", ",", "\n", "\r", "\t", "  ", "- ", "'", "\"", "&a ", "*a", "#", "é", "!!str ",
        "|\n",
    ];
    let originals = [
        ("a.yaml", "x: &a 1\nt:\n  lr: 2 # é\n  batch: auto\n  list: [1, {a: 2}]\n"),
        ("a.yaml", "t:\n  note: 'it''s' # a\n  batch: \"auto\" # b\nu: {batch: 'auto' , c: \"\\\"\"}\n"),
        ("a.toml", "x = 1\n[t]\nlr = 2 # é\nbatch = \"auto\"\nlist = [1, {a = 2}]\n"),
        ("a.json", "{\"x\": \"é\",\n \"t\": {\"lr\": 2, \"batch\": \"auto\"}}"),
    ];
    let (mut random, mut edited) = (fastrand::Rng::with_seed(8), 0);
    for (name, original) in originals.iter().cycle().take(6000) {
        let mut text = (*original).to_owned();
        for _ in 0..random.usize(1..4) {
            let [start, end] = [0, random.usize(..4)].map({
                let at = random.usize(..=text.len());
                let text = &text;
                move |length| text.floor_char_boundary(at + length)
            });
            text.replace_range(start..end, PIECES[random.usize(..PIECES.len())]);
        }
        let Ok(damaged) = Document::parse(name, text.as_bytes()) else { continue };
        for key in ["t.batch", "t.steps"] {
            let key = Key::new(key);
            let changed = damaged.batch_size(&key).and_then(|_| damaged.with_number(&key, 97531, &Key::new("t.batch")));
            let Ok(changed) = changed else { continue };
            let (old, new) = (text.as_bytes(), changed.text().as_bytes());
            let start = old.iter().zip(new).take_while(|(a, b)| a == b).count();
            let end = old[start..].iter().rev().zip(new.iter().rev()).take_while(|(a, b)| a == b).count();
            let removed = String::from_utf8_lossy(&old[start..old.len() - end]);
            let word = removed.trim_matches(|c: char| c.is_whitespace() || "'\"".contains(c));
            assert!(["", "auto"].contains(&word), "{text:?} became {:?}", changed.text());
            edited += 1;
        }
    }
    assert!(edited > 1000, "{edited}");
}
