//! `batchfit tune`, by estimates. Its trials in PyTorch are tested with the Python package.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Ran, batchfit, number};

fn tuned(words: &str, code: i32) -> Value {
    batchfit(&format!("tune --json {words}"), &[]).json(code)
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn words(value: &Value) -> Vec<&str> {
    list(value).iter().map(|word| word.as_str().unwrap()).collect()
}

fn estimate_of(model: &str, option: &Value) -> Value {
    batchfit(&format!("estimate --json {model}"), &words(&option["flags"])).json(0)
}

#[test]
fn every_option_fits_by_its_own_flags_keeps_the_effective_batch_and_is_slower_than_the_last() {
    let cases = [
        ("gpt2", "--gpu t4 --effective-batch 96 --attention eager", 96),
        ("smollm2-135m", "--memory 6GiB --batch 8 --accumulation 3 --gpus 2 --keep optimizer,sharding", 48),
        ("bert-base", "--gpu l4 --batch 256 --allow bf16,lora --keep attention,optimizer", 256),
        ("--params 350M --layers 8", "--gpu 4090 --batch 64 --keep attention,optimizer,fused-loss", 64),
    ];
    for (model, flags, effective_batch) in cases {
        let tuning = tuned(&format!("{model} {flags}"), 0);
        let (options, gpus) = (list(&tuning["options"]), tuning["run"]["gpus"].as_u64().unwrap_or(1));
        assert!(options.len() > 1, "{model}");
        assert!(options.is_sorted_by_key(|option| -option["samples_per_second"].as_f64().unwrap()), "{model}");
        for option in options {
            // The flags of a parameter count are among the option's.
            let estimate = estimate_of(if model.starts_with("--") { "" } else { model }, option);
            assert_eq!((&estimate["verdict"], &estimate["step_seconds"]), (&json!("fits"), &option["step_seconds"]));
            assert_eq!(number(&option["batch"]) * number(&option["accumulation"]) * gpus, effective_batch, "{option}");
            assert_eq!(option["measured"], false);
        }
    }
}

#[test]
fn only_what_is_allowed_changes_the_result_and_each_option_says_what_it_gives_up() {
    let given = "smollm2-135m --gpu t4 --batch 16 --precision fp32 --keep attention,checkpointing,fused-loss";
    for option in list(&tuned(given, 0)["options"]) {
        assert_eq!((&option["run"]["precision"], &option["gives_up"]), (&json!("fp32"), &json!([])));
    }
    let tuning = tuned(&format!("{given} --allow fp16"), 0);
    assert_eq!(tuning["options"][0]["run"]["precision"], "amp-fp16");
    for option in list(&tuning["options"]) {
        assert_eq!(option["run"]["precision"] == "fp32", list(&option["gives_up"]).is_empty(), "{option}");
    }
}

#[test]
fn batch_norm_keeps_its_micro_batch() {
    let tuning = tuned("resnet-50 --gpu t4 --batch 32 --accumulation 4", 0);
    assert!(list(&tuning["options"]).iter().all(|option| option["batch"] == 32 && option["accumulation"] == 4));
}

#[test]
fn where_nothing_fits_each_remedy_gives_options() {
    let given = "llama-3.1-8b --gpu 4090 --batch 8 --keep attention,optimizer";
    let tuning = tuned(given, 1);
    let remedies: Vec<_> = list(&tuning["remedies"]).iter().map(|remedy| words(&remedy["flags"])).collect();
    assert_eq!(remedies.iter().map(|flags| flags[0]).collect::<Vec<_>>(), ["--allow", "--gpu", "--gpus"]);
    assert_eq!(remedies[0][1], "lora");
    for (flags, remedy) in remedies.iter().zip(list(&tuning["remedies"])) {
        assert_eq!(estimate_of("llama-3.1-8b", &remedy["option"])["verdict"], "fits");
        assert_eq!(tuned(&format!("{given} {}", flags.join(" ")), 0)["effective_batch"], 8);
    }
}

#[test]
fn the_winner_is_written_in_each_tools_keys_and_is_then_the_run_of_the_file() {
    let batch = "per_device_train_batch_size: 1  # mine\ngradient_accumulation_steps: 16\n";
    let configs = [
        (format!("model_name_or_path: smollm2-135m\nmax_length: 512\ngradient_checkpointing: true\n{batch}"), "gradient_checkpointing: false"),
        (format!("model_name_or_path: smollm2-135m\nstage: sft\nfinetuning_type: full\ncutoff_len: 512\n{batch}"), "disable_gradient_checkpointing: true"),
        ("base_model: smollm2-135m\nsequence_len: 512\ngradient_checkpointing: true\nmicro_batch_size: 1  # mine\ngradient_accumulation_steps: 16\n".to_owned(), "micro_batch_size: 16  # mine"),
        ("base: smollm2-135m\ntask: sft\ndata:\n  max_length: 512\ntraining:\n  batch_size: 1  # mine\n  gradient_accumulation_steps: 16\n".to_owned(), "  batch_size: 16  # mine"),
    ];
    for (text, expected) in configs {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("run.yaml");
        fs::write(&path, &text).unwrap();
        let tune =
            |flags: &str| batchfit(&format!("tune --json --gpu h100 {flags}"), &[path.to_str().unwrap()]).json(0);
        assert_eq!((&tune("")["written"], fs::read_to_string(&path).unwrap()), (&json!(false), text));

        let (first, written, again) = (tune("--write"), fs::read_to_string(&path).unwrap(), tune("--write"));
        assert!(first["written"] == true && written.contains(expected) && written.contains("  # mine"), "{written}");
        assert_eq!((&again["edits"], &again["effective_batch"]), (&json!([]), &json!(16)), "{written}");
        assert_eq!(again["options"][0]["run"], first["options"][0]["run"]);
    }
}

fn written(text: &str, flags: &str) -> (Ran, String) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run.yaml");
    fs::write(&path, text).unwrap();
    (batchfit(&format!("tune --json --write {flags}"), &[path.to_str().unwrap()]), fs::read_to_string(&path).unwrap())
}

const AXOLOTL: &str = "base_model: gpt2\nsequence_len: 128\nmicro_batch_size: 2\n";
const TRL: &str = "model_name_or_path: gpt2\nper_device_train_batch_size: 2\n";

#[test]
fn what_is_written_trains_the_same_and_is_what_the_tool_accepts() {
    let cases = [
        (format!("{AXOLOTL}gradient_accumulation_steps: 4\ncontext_parallel_size: 2\n"), "micro_batch_size: 8\n"),
        (
            format!("{AXOLOTL}gradient_checkpointing: true\nactivation_offloading: true\n"),
            "gradient_checkpointing: true",
        ),
        (format!("{TRL}gradient_accumulation_steps: 4\nbeta: 0.1\nmax_length: 128\n"), "batch_size: 2\n"),
        (
            format!("{TRL}gradient_accumulation_steps: 4\nnum_generations: 2\nsteps_per_generation: 4\n"),
            "batch_size: 2\n",
        ),
    ];
    for (text, expected) in cases {
        let (ran, after) = written(&text, "--gpu h100 --seq-len 128");
        assert_eq!(ran.json(0)["effective_batch"], if text.contains("accumulation") { 8 } else { 2 });
        assert!(after.contains(expected), "{after}");
    }
}

#[test]
fn a_config_that_could_not_say_what_was_tuned_is_left_alone() {
    let own_steps = "accelerator_config:\n  gradient_accumulation_kwargs:\n    num_steps: 8\n";
    let cases = [
        (format!("{AXOLOTL}batch_size: 8\n"), "--effective-batch 64", "remove `batch_size`"),
        (format!("{TRL}max_length: 128\n"), "--checkpointing", "only the flags have"),
        (format!("{TRL}max_length: 128\n{own_steps}"), "", "num_steps"),
    ];
    for (text, flags, cause) in cases {
        let (ran, after) = written(&text, &format!("--gpu h100 {flags}"));
        ran.failed_saying(2, cause);
        assert_eq!(after, text);
    }
}

#[test]
fn what_cannot_be_tuned_is_refused() {
    batchfit("tune gpt2 --gpu t4 --write", &[]).failed_saying(2, "are for a training config");
    batchfit("tune gpt2 --gpu t4 --allow magic", &[]).failed_saying(2, "lora");
    batchfit("tune gpt2 --gpu t4 --mode serve", &[]).failed_saying(2, "tune the mode generate");
}
