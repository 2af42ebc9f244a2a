//! What is read from each tool's configs, and what is assumed.

use batchfit_config::{BatchSize, Layout, Reading, Run, Source};

use crate::document;

fn read(name: &str, text: &str, given: &Run) -> (Layout, Reading) {
    let document = document(name, text);
    let sizes = document.sizes(None).unwrap();
    (sizes.layout, document.read(&sizes, given).unwrap())
}

/// The settings that were not left open, with a `?` after those that were assumed.
fn summary(reading: &Reading) -> String {
    let is_set = |name| name != "strategy" || reading.run.strategy.is_some();
    let settings = reading.settings.iter().filter(|setting| is_set(setting.name));
    let words = settings
        .map(|set| format!("{}={}{}", set.name, set.value, if set.source == Source::Assumed { "?" } else { "" }));
    words.collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn check(text: &str, layout: Layout, expected: &str) -> Reading {
    let (found, reading) = read("config", text, &Run::default());
    assert!(found == layout && summary(&reading).contains(expected), "{found}: {}", summary(&reading));
    reading
}

#[test]
fn soup_defaults_to_qlora() {
    let expected = "model=llama-3.1-8b seq_len=1024 lora_rank=16 lora_targets=queries and values? precision=int4? \
                    optimizer=adamw? checkpointing=true attention=sdpa? accumulation=4? task=sft";
    check(include_str!("fixtures/soup.yaml"), Layout::Soup, expected);
    let bare = "base: m\ndata: {train: x}\n";
    check(bare, Layout::Soup, "seq_len=2048? lora_rank=64?");
    assert_eq!(document("a.yaml", bare).sizes(None).unwrap().batch.unwrap().1, BatchSize::Auto);
}

#[test]
fn soups_precision_depends_on_what_is_trained() {
    let soup = |training: &str| format!("base: m\ntraining: {{{training}}}\n");
    check(&soup("quantization: none"), Layout::Soup, "precision=the checkpoint's?");
    check(&soup("quantization: None, lora: {r: 0}"), Layout::Soup, "lora_rank=0 precision=amp-bf16 ");
    check(&soup("quantization: 8bit, optimizer: adamw_bnb_8bit"), Layout::Soup, "precision=int8 optimizer=adamw-8bit ");
    check(&soup("auto_batch_size_strategy: Probe"), Layout::Soup, "strategy=probe");
    let partial = check(&soup("gradient_checkpointing: selective"), Layout::Soup, "checkpointing=false ");
    assert!(partial.warnings[0].contains("`selective` checkpointing is counted as none"));
}

#[test]
fn transformers_and_trl() {
    let expected = "model=mistral-7b seq_len=512 lora_rank=32 lora_targets=q_proj,k_proj precision=bf16 \
                    optimizer=adamw-8bit checkpointing=false? attention=sdpa accumulation=2";
    check(include_str!("fixtures/trl.yaml"), Layout::Transformers, expected);
    let json = r#"{"model_name_or_path": "o/m", "model_revision": "v2", "max_source_length": "2_048",
        "max_target_length": 64.0, "fp16": true, "per_device_train_batch_size": "auto", "lora_r": 8, "use_peft": false}"#;
    check(json, Layout::Transformers, "model=o/m@v2 seq_len=2048 target_len=64 lora_rank=0 precision=amp-fp16 ");
    let sections = "[model_args]\nmodel_name = 'm'\nload_in_4bit = true\n[generation]\nmax_length = 9\n[lora]\nr = 4\n\
                    [args]\nper_device_train_batch_size = 'auto'\n";
    check(
        sections,
        Layout::Transformers,
        "model=m seq_len=1024? lora_rank=4 lora_targets=queries and values? precision=int4 ",
    );
}

#[test]
fn llama_factory_defaults_to_lora_with_checkpointing() {
    let expected = "model=qwen2.5-7b seq_len=768 lora_rank=8? lora_targets=all-linear precision=int4 optimizer=adamw? \
                    checkpointing=true? attention=sdpa? accumulation=1?";
    check(include_str!("fixtures/llama_factory.yaml"), Layout::LlamaFactory, expected);
    let full = "model_name_or_path: m\nfinetuning_type: full\nbf16: True\nflash_attn: disabled\n\
                disable_gradient_checkpointing: yes\nper_device_train_batch_size: auto\n";
    check(
        full,
        Layout::LlamaFactory,
        "lora_rank=0 precision=amp-bf16 optimizer=adamw? checkpointing=false attention=eager",
    );
}

#[test]
fn axolotl_has_adapters_only_where_it_names_them() {
    let text = include_str!("fixtures/axolotl.yml");
    check(text, Layout::Axolotl, "seq_len=256 lora_rank=0? precision=bf16 optimizer=adamw checkpointing=true");
    let qlora = text.replace("adapter:", "adapter: qlora\nlora_target_linear: true");
    check(&qlora, Layout::Axolotl, "lora_rank=8 lora_targets=all-linear precision=int4 ");
    assert!(document("a.yml", text).sizes(None).unwrap().evaluation.is_none());
}

#[test]
fn what_is_given_is_not_read() {
    let text = "base: m\ndata: {max_length: '${length}'}\ntraining: {quantization: none}\n";
    let (_, reading) = read("a.yaml", text, &Run { seq_len: Some(99), lora_rank: Some(0), ..Run::default() });
    assert!(summary(&reading).contains("seq_len=99 lora_rank=0 precision=amp-bf16 "), "{}", summary(&reading));
    assert_eq!(reading.settings[1].source, Source::Given);
}

#[test]
fn values_are_read_through_aliases() {
    let text =
        "long: &long 4096\ncommon: &common {base_model: m, sequence_len: *long}\n<<: *common\nmicro_batch_size: auto\n";
    check(text, Layout::Axolotl, "model=m seq_len=4096 ");
}

#[test]
fn preference_training_counts_pairs_and_what_is_not_modelled_is_said() {
    let task =
        |more: &str| read("a.yaml", &format!("base_model: m\nmicro_batch_size: auto\n{more}"), &Run::default()).1;
    let shape = |reading: Reading| (reading.in_pairs, reading.has_reference_model);
    assert_eq!(shape(task("rl: dpo")), (true, true));
    assert_eq!(shape(task("rl: dpo\nadapter: lora")), (true, false));
    assert_eq!(shape(task("rl: orpo")), (true, false));
    let warnings = task("rl: grpo\noptimizer: muon\ndeepspeed: zero3.json").warnings.join("\n");
    assert!(
        ["`grpo` is counted as supervised", "`muon` is counted as AdamW", "`deepspeed`"]
            .iter()
            .all(|words| warnings.contains(words))
    );
}

#[test]
fn what_may_train_more_weights_than_are_counted_is_warned_of() {
    let trl = "per_device_train_batch_size: auto\nlora_r: 8\n";
    let axolotl = "base_model: m\nmicro_batch_size: auto\nadapter: lora\n";
    for (text, words) in [
        (trl.to_owned(), Some("without `use_peft`")),
        (format!("{trl}use_peft: true"), None),
        (format!("{axolotl}lora_modules_to_save: [lm_head]"), Some("`lora_modules_to_save` are counted as frozen")),
        (format!("{axolotl}lora_modules_to_save: []"), None),
    ] {
        let warnings = read("a.yaml", &text, &Run::default()).1.warnings;
        assert_eq!(warnings.len(), usize::from(words.is_some()), "{warnings:?}");
        assert!(words.is_none_or(|words| warnings[0].contains(words)), "{warnings:?}");
    }
}
