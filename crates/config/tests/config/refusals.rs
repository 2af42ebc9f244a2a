//! What is refused, and in which words.

use batchfit_config::{ConfigError, Document, Key, Overrides};

#[track_caller]
fn check(name: &str, text: &str, words: &str) {
    let attempt = || -> Result<Document, ConfigError> {
        let document = Document::parse(name, text.as_bytes())?;
        let sizes = document.sizes(None)?;
        document.read(&sizes, &Overrides { harmless: vec!["x".into()], ..Overrides::default() })?;
        document.with_number(&sizes.batch.unwrap().0, 8, &Key::default())
    };
    let error = attempt().unwrap_err().to_string();
    assert!(error.starts_with(name) && error.contains(words), "{error}");
}

#[test]
fn a_value_that_other_places_share_is_not_changed() {
    let alias = "`training.batch_size` is reached through the YAML alias `*a`";
    check("a.yaml", "base: m\nx: &a auto\ntraining:\n  batch_size: *a\n", &format!("line 4: {alias}"));
    check("a.yaml", "base: m\nx: &a {batch_size: auto}\ntraining: *a\n", alias);
    check("a.yaml", "base: m\nx: &a {batch_size: auto}\ntraining:\n  <<: [*a]\n", alias);
    check("a.yaml", "base: m\ntraining:\n  batch_size: &a auto\nx: *a\n", "change every alias of that anchor");
    check("a.yaml", "base: m\ntraining: &a\n  lr: 1\nx: *a\n", "change every alias of that anchor");
}

#[test]
fn a_value_that_cannot_become_a_plain_number_is_not_changed() {
    check("a.yaml", "base_model: m\nmicro_batch_size: !!str auto\n", "write it as a plain key and value");
    check("a.yaml", "base_model: m\nmicro_batch_size: >-\n  auto\nx: 1\n", "write it as a plain key and value");
    check(
        "a.yaml",
        "micro_batch_size: 4\nbase_model: m\nmicro_batch_size: auto\n",
        "line 3: `micro_batch_size` stands on line 1 too",
    );
}

#[test]
fn a_wrong_value_is_named_with_its_line() {
    for value in ["0", "-2", "1.5", "atuo", "true", "99999999999999999999"] {
        let words = format!("line 2: `micro_batch_size` is `{value}`; it must be auto or a whole number from 1");
        check("a.yaml", &format!("\nmicro_batch_size: {value}\n"), &words);
    }
    check("a.yaml", "base: m\ndata: {max_length: [1]}\n", "`data.max_length` is a list or a table");
    check("a.yaml", "base: m\ntraining: {quantization: 3bit}\n", "`training.quantization` is `3bit`");
    check("a.yaml", "base: m\ntraining: {auto_batch_size_strategy: guess}\n", "auto, static or probe");
}

#[test]
fn an_unknown_layout_suggests_keys() {
    check("a.toml", "[loader]\nbatch = 4\n[fit]\nsize = 'Auto'\n", "--key, such as loader.batch or fit.size");
    let twice = "a: {per_device_train_batch_size: auto}\nb: {per_device_train_batch_size: auto}\n";
    check("a.yaml", twice, "it has several batch sizes");
    check("a.yaml", "base_model: m\nsequence_len: 8\n", "Axolotl config has no `micro_batch_size`");
}

#[test]
fn broken_files_say_where() {
    check("a.yaml", "a: 1\nb: [1\nc: 2\n", "is not valid YAML: line 3");
    check("a.toml", "a = 1\nb = auto\n", "is not valid TOML: line 2");
    check("a.json", "{\"a\": 1,\n \"b\" 2}", "is not valid JSON: line 2");
    check("a.yaml", "# nothing yet\n", "is empty");
    check("a.yaml", "- 1\n", "holds no table");
    check("a.yaml", "a: 1\n---\nb: 2\n", "several YAML documents");
    check("a.yaml", "\0\0\0", "is not UTF-8 text");
    let latin1 = batchfit_config::Document::parse("a.yaml", b"batch: 1 # gr\xf6\xdfe");
    assert!(latin1.unwrap_err().to_string().contains("is not UTF-8 text"));
}

#[test]
fn files_past_a_limit_are_refused() {
    check("a.yaml", &"#".repeat((1 << 20) + 1), "larger than 1 MiB");
    for (name, start) in [("a.yaml", "a: "), ("a.toml", "a = "), ("a.json", "")] {
        check(name, &format!("{start}{}{}", "[".repeat(40), "]".repeat(40)), "nested more than 32 levels");
        check(name, &format!("{start}{}", "[".repeat(200_000)), "");
    }
    check("a.yaml", &"- ".repeat(200_000), "nested more than 32 levels");
    check("a.toml", &format!("{}a = 1", "a.".repeat(200_000)), "");
    let level = |n: usize| format!("k{n}: &k{n} [{}]\n", format!("*k{}, ", n - 1).repeat(10));
    check(
        "a.yaml",
        &format!("k0: &k0 1\n{}", (1..12).map(level).collect::<String>()),
        "aliases that stand for more than",
    );
    check("a.yaml", "a: &a [*a]\n", "an alias inside the value");
}
