//! Every key is counted, takes no memory, only saves some, or is refused.

use batchfit_config::{Effect, Overrides};

use crate::{AXOLOTL, LLAMA_FACTORY, SCRIPT, SOUP, TRL, V1, read, read_given};

fn declaring(names: &[&str]) -> Overrides {
    Overrides { harmless: names.iter().map(ToString::to_string).collect(), ..Overrides::default() }
}

#[test]
fn a_key_that_no_table_has_is_refused_until_it_is_declared_harmless() {
    for (start, more, path) in [
        (TRL, "next_release: true", "next_release"),
        (TRL, "next_release: false", "next_release"),
        (SCRIPT, "model_args: {next_release: 3}", "model_args.next_release"),
        (SCRIPT, "gradient_checkpointing_kwargs: {context_fn: mine}", "gradient_checkpointing_kwargs.context_fn"),
        (LLAMA_FACTORY, "next_release: [1]", "next_release"),
        (V1, "peft_config: {name: lora, next_release: 1}", "peft_config.next_release"),
        (AXOLOTL, "trl: {next_release: 1}", "trl.next_release"),
        (AXOLOTL, "fsdp_config: {next_release: 1}", "fsdp_config.next_release"),
        (AXOLOTL, "deepspeed: {zero_optimization: {next_release: 1}}", "deepspeed.zero_optimization.next_release"),
        (AXOLOTL, "x: &x {next_release: 1}\n<<: *x", "next_release"),
        (SOUP, "training: {lora: {next_release: 1}}", "training.lora.next_release"),
    ] {
        let text = format!("{start}{more}");
        let error = read_given(&text, &Overrides::default()).unwrap_err().to_string();
        assert!(error.contains("may take memory") && error.contains("--harmless"), "{error}");
        for name in [path, path.rsplit('.').next().unwrap()] {
            let keys = read_given(&text, &declaring(&[name])).unwrap().keys;
            assert!(
                keys.iter().any(|key| key.key == path && key.effect == Effect::DeclaredHarmless),
                "{more}: {keys:?}"
            );
        }
    }
}

#[test]
fn all_unknown_keys_are_named_at_once_and_a_typo_gets_its_word() {
    let error =
        read_given(&format!("{AXOLOTL}sequence_lenn: 9\nother: 1"), &Overrides::default()).unwrap_err().to_string();
    assert!(error.contains("line 3: `sequence_lenn`") && error.contains("did you mean `sequence_len`"), "{error}");
    assert!(error.contains("--harmless sequence_lenn,other;"), "{error}");
}

#[test]
fn a_key_that_is_known_to_take_memory_can_be_declared_too_but_one_that_is_counted_stays_so() {
    let text = format!("{AXOLOTL}plugins: [mine.Logger]\nsequence_len: 4096");
    assert_eq!(read_given(&text, &declaring(&["plugins", "sequence_len"])).unwrap().run.seq_len, Some(4096));
}

#[test]
fn each_key_that_has_a_value_is_listed_with_its_effect() {
    let reading = read(&format!("{AXOLOTL}seed: 1\ntiled_mlp: true\nliger_rope: false\nunset_and_unknown:"));
    let listed: Vec<_> = reading.keys.iter().map(|key| (key.key.as_str(), key.effect)).collect();
    let expected = [
        ("base_model", Effect::Counted),
        ("micro_batch_size", Effect::Counted),
        ("seed", Effect::NoMemory),
        ("tiled_mlp", Effect::Saves),
        ("liger_rope", Effect::NoMemory),
    ];
    assert_eq!(listed, expected);
    assert_eq!(reading.warnings, ["what is saved by `tiled_mlp` is not counted, so a larger batch may fit"]);
}
