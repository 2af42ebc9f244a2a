//! `batchfit resolve`. Its probes in PyTorch are tested with the Python package.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{PYTHON, Ran, batchfit, command, number};

const SOUP: &str = include_str!("../../../config/tests/config/fixtures/soup.yaml");
const TRL: &str = include_str!("../../../config/tests/config/fixtures/trl.yaml");
const LLAMA_FACTORY: &str = include_str!("../../../config/tests/config/fixtures/llama_factory.yaml");
const AXOLOTL: &str = include_str!("../../../config/tests/config/fixtures/axolotl.yml");
const OWN: &str = "[fit]\nsize = \"auto\"  # keep\n\n[trainer]\naccumulate_grad_batches = 1\n";

pub(crate) struct Config {
    _folder: TempDir,
    pub(crate) path: PathBuf,
}

impl Config {
    pub(crate) fn new(text: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("config");
        fs::write(&path, text).unwrap();
        Self { _folder: folder, path }
    }

    pub(crate) fn resolve(&self, flags: &str) -> Ran {
        let mut command = command("resolve", &[self.path.to_str().unwrap()]);
        command.args(flags.split_whitespace()).env("CUDA_VISIBLE_DEVICES", "").output().unwrap().into()
    }

    pub(crate) fn text(&self) -> String {
        fs::read_to_string(&self.path).unwrap()
    }
}

pub(crate) fn resolved(text: &str, flags: &str) -> Value {
    Config::new(text).resolve(&format!("--json {flags}")).json(0)
}

pub(crate) fn estimated(flags: &str) -> u64 {
    number(&batchfit(&format!("estimate --json {flags}"), &[]).json(0)["max_batch"])
}

#[test]
fn each_tools_config_gets_the_estimate_of_the_run_that_it_describes() {
    let with_flash = format!("{AXOLOTL}flash_attention: true\n");
    let cases = [
        (
            SOUP,
            "llama-3.1-8b --seq-len 1024 --lora-rank 16 --lora-dropout 0.05 --precision int4 --mixed-precision --checkpointing --accumulation 4",
        ),
        (
            TRL,
            "mistral-7b --seq-len 512 --lora-rank 32 --lora-targets q_proj,k_proj --lora-dropout 0.05 --optimizer adamw-8bit --accumulation 2 --mixed-precision --checkpointing --fused-loss",
        ),
        (
            LLAMA_FACTORY,
            "qwen2.5-7b --seq-len 768 --lora-rank 8 --lora-targets all-linear --precision int4 --no-upcast --mixed-precision --checkpointing --optimizer adamw-fused",
        ),
        (&with_flash, "smollm2-135m --seq-len 256 --precision bf16 --mixed-precision --checkpointing"),
    ];
    for (text, flags) in cases {
        let report = resolved(text, "--gpu a100-40gb");
        let expected = json!([1, "static", estimated(&format!("{flags} --gpu a100-40gb"))]);
        assert_eq!(json!([report["schema"], report["strategy"], report["batch_size"]]), expected, "{flags}");
    }
}

#[test]
fn axolotls_fp32_embeddings_get_room() {
    let size = |text: &str| number(&resolved(text, "--gpu a100-40gb")["batch_size"]);
    let (widened, narrow) = (size(AXOLOTL), size(&format!("{AXOLOTL}flash_attention: true\n")));
    assert!((narrow * 9 / 10..narrow).contains(&widened), "{widened} and {narrow}");
}

#[test]
fn it_says_what_it_read_and_assumed() {
    insta::assert_snapshot!(Config::new(SOUP).resolve("--gpu 4090 --seq-len 512 --effective-batch 48").transcript());
}

#[test]
fn only_the_value_changes_however_the_file_is_written() {
    let size = resolved(SOUP, "--memory 24GiB")["batch_size"].to_string();
    for (start, line_end, auto) in [("", "\n", "auto"), ("\u{feff}", "\r\n", "Auto"), ("", "\n", "\"auto\"")] {
        let with =
            |value| format!("{start}{}", SOUP.replace("size: auto", &format!("size: {value}")).replace('\n', line_end));
        let config = Config::new(&with(auto));
        assert_eq!((config.resolve("--memory 24GiB").stdout, config.text()), (with(&size), with(auto)));
        assert_eq!(config.resolve("--memory 24GiB --write --json").json(0)["written"], true);
        assert_eq!(config.text(), with(&size));
    }
}

#[test]
fn a_number_is_left_alone_without_reading_the_model() {
    let config = Config::new("base_model: no/such-model\nmicro_batch_size: 6\n");
    let report = config.resolve("--json --write").json(0);
    assert_eq!(json!([report["batch_size"], report["strategy"], report["written"]]), json!([6, null, false]));
    assert!(
        config.resolve("--effective-batch 48 --gpus 2").stdout.ends_with("size: 6\ngradient_accumulation_steps: 4\n")
    );
    config.resolve("--effective-batch 64").failed_saying(2, "no accumulation makes an effective batch of 64");
}

#[test]
fn if_nothing_fits_the_file_is_untouched() {
    let config = Config::new(TRL);
    let ran = config.resolve("--memory 12GiB --write");
    ran.failed_saying(1, "--precision int4");
    assert_eq!((ran.stdout.as_str(), config.text().as_str()), ("", TRL));
    let report = config.resolve("--gpu h100 --min 5000 --write --json").json(1);
    assert_eq!(json!([report["batch_size"], report["config"], config.text()]), json!([null, null, TRL]));
}

#[test]
fn sizes_keep_to_what_is_allowed() {
    let size = |flags: &str| number(&resolved(AXOLOTL, &format!("--gpu t4 {flags}"))["batch_size"]);
    let most = size("");
    assert_eq!((size("--multiple-of 16"), size("--max 5"), size("--effective-batch 6")), (most - most % 16, 5, 6));
    assert!(size("--reserve 8GiB") < most && size("--checkpointing=false") < most && size("--headroom 0") > most);
    let report = resolved(AXOLOTL, "--gpu t4 --effective-batch 4000 --gpus 4 --max 30");
    assert!(
        report["config"].as_str().unwrap().contains("size: 25\neval_batch_size:\ngradient_accumulation_steps: 40\n")
    );
    let total = AXOLOTL.replace("gradient_accumulation_steps: 1", "batch_size: 14");
    assert_eq!(resolved(&total, "--gpu t4 --max 13")["batch_size"], 7);
}

#[test]
fn evaluation_lies_between_training_and_bare_inference() {
    let report = resolved(TRL, "--gpu a100-40gb --checkpointing=false");
    let bare = estimated("mistral-7b --mode infer --seq-len 512 --gpu a100-40gb");
    assert!((number(&report["batch_size"]) + 1..bare).contains(&number(&report["eval_batch_size"])), "{report}");
}

#[test]
fn a_preference_pair_is_two_sequences_and_their_logits_in_the_reference_pass() {
    let size = |task| number(&resolved(&SOUP.replace("sft", task), "--gpu h100")["batch_size"]);
    assert!((size("sft") / 3..size("sft") / 2).contains(&size("dpo")));
}

#[test]
fn the_configs_model_and_length_are_made_usable() {
    let gated = resolved(&SOUP.replace("llama-3.1-8b", "meta-llama/Meta-Llama-3.1-8B-Instruct"), "--gpu h100");
    assert_eq!(gated["batch_size"], resolved(SOUP, "--gpu h100")["batch_size"]);
    let config = Config::new("base: ./own.json\ndata: {train: x}\n");
    fs::write(config.path.with_file_name("own.json"), r#"{"model_type": "gpt2"}"#).unwrap();
    assert_eq!(config.resolve("--json --gpu t4").json(0)["training"]["estimate"]["seq_len"], 1024);
    Config::new("base: no/such-model\ndata: {train: x}\n").resolve("--gpu t4").failed_saying(2, "--model overrides");
}

#[test]
fn soup_does_not_quantise_on_a_cpu() {
    let precision = |flags| {
        resolved("base: tiny-llama\ndata: {max_length: 8}\n", flags)["training"]["estimate"]["precision"].clone()
    };
    assert_eq!([precision("--device cpu --host-memory 2GiB"), precision("--memory 1GiB")], ["fp32", "int4"]);
}

#[test]
fn any_other_layout_takes_a_key_and_a_model_or_a_program() {
    let config = Config::new(OWN);
    config.resolve("").failed_saying(2, "--key, such as");
    config.resolve("--key fit.size --gpu t4").failed_saying(2, "no model is named");
    assert_eq!(resolved(OWN, "--key fit.size --model gpt2 --gpu t4")["batch_size"], estimated("gpt2 --gpu t4"));
    let probe = format!("--key fit.size --effective-batch 256 --host-memory 1GiB --worker -- {PYTHON} worker.py");
    assert_eq!(config.resolve(&format!("{probe} 100")).stdout, OWN.replace("\"auto\"", "64").replace('1', "4"));
    config.resolve(&format!("--write {probe} 0")).failed_saying(1, "Nothing fits");
    config.resolve(&format!("--write {probe} 100 bug")).failed_saying(3, "KeyError");
    assert_eq!(config.text(), OWN);
}

#[test]
fn without_a_file_it_prints_the_number() {
    let print = |size| batchfit(&format!("resolve --batch-size {size} --model gpt2 --gpu t4"), &[]).stdout;
    assert_eq!([print("auto"), print("3")], [estimated("gpt2 --gpu t4"), 3].map(|size| format!("{size}\n")));
}

#[test]
fn the_strategy_is_the_flags_or_the_files_or_the_devices() {
    let asks_for_a_probe = Config::new(&SOUP.replace("  epochs: 2", "  auto_batch_size_strategy: probe"));
    let reason =
        |config: &Config, flags: &str| config.resolve(&format!("--json {flags}")).json(0)["reason"].to_string();
    assert!(reason(&Config::new(SOUP), "--memory 240GiB --device cpu").contains("the device is a CPU"));
    assert!(reason(&asks_for_a_probe, "--gpu h100").contains("named, not present"));
    assert!(reason(&asks_for_a_probe, "--memory 24GiB --strategy static").contains("it was asked for"));
    asks_for_a_probe.resolve("--gpu h100 --strategy probe").failed_saying(2, "nothing can be probed");
    // Its probe needs Python, whichever Rust frameworks are built in.
    asks_for_a_probe.resolve("--memory 1GiB --python no-such-python").failed_saying(2, "cannot start `no-such-python`");
    assert!(
        reason(&Config::new(SOUP), "--memory 4GiB --device cuda --model gpt2 --python no-such-python")
            .contains("could not probe")
    );
}

#[test]
fn what_cannot_be_written_is_refused_before_any_trial() {
    let config = Config::new("x: &size auto\nfit: {size: *size}\n");
    config.resolve("--key fit.size -- no-such-program").failed_saying(2, "reached through the YAML alias `*size`");
}

#[test]
#[cfg(all(feature = "candle", not(feature = "tch")))]
fn a_named_model_is_probed_in_a_rust_framework() {
    let report = resolved(OWN, "--key fit.size --model tiny-gpt2 --seq-len 8 --strategy probe --memory 256MiB --max 4");
    let search = &report["training"]["report"];
    assert_eq!(json!([report["batch_size"], search["confirmed"]]), json!([search["recommended"], true]));
    assert!(report["warnings"].to_string().contains("no framework was named, so candle was probed"));
}

#[test]
fn flags_hold_whatever_else_the_file_says() {
    let start = "model_name_or_path: gpt2\nmax_length: 64\nper_device_train_batch_size:";
    let with_target = resolved(&format!("{start} auto\nmax_target_length: 128\n"), "--gpu t4 --seq-len 512");
    assert_eq!(with_target["batch_size"], estimated("gpt2 --gpu t4 --seq-len 512"));
    let fixed =
        resolved(&format!("{start} 64\nper_device_eval_batch_size: auto\n"), "--gpu t4 --max 10 --multiple-of 4");
    assert_eq!(json!([fixed["batch_size"], fixed["eval_batch_size"]]), json!([64, 8]));
}
