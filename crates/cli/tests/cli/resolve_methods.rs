//! `batchfit resolve` for whole methods, several GPUs, and the sizes that each tool accepts.

use std::fs;

use serde_json::{Value, json};

use crate::resolve::{Config, estimated, resolved};
use crate::support::{batchfit, number};

const GIB: f64 = (1_u64 << 30) as f64;
const AXOLOTL: &str = "base_model: llama-3.1-8b\nmicro_batch_size: auto\n";
const LORA: &str = "adapter: lora\nlora_r: 16\nlora_target_linear: true\n";
const SMALL: &str = "model_name_or_path: smollm2-135m\nper_device_train_batch_size: auto\ndtype: bfloat16\n";
const EXPERTS: &str = r#"{"model_type": "qwen3_moe", "num_hidden_layers": 48, "head_dim": 128, "dtype": "bfloat16"}"#;

fn size(text: &str, flags: &str) -> u64 {
    number(&resolved(text, flags)["batch_size"])
}

/// Whether or not it fits.
fn estimate_at(config: &Config, batch: u64, flags: &str) -> Value {
    let ran = config.resolve(&format!("--json --gpu a100-80gb --min {batch} --max {batch} {flags}"));
    serde_json::from_str::<Value>(&ran.stdout).unwrap()["training"]["estimate"].clone()
}

/// The references are peaks of the tools' own steps on fake tensors.
#[test]
fn a_methods_peak_is_within_five_percent_of_its_trace() {
    let experts = "base_model: ./experts.json\nmicro_batch_size: auto\nsequence_len: 1024\ngradient_checkpointing: true\n\
                   adapter: lora\nlora_r: 32\nlora_target_modules: [q_proj, k_proj, v_proj, o_proj]\n\
                   lora_target_parameters: [mlp.experts.gate_up_proj, mlp.experts.down_proj]\n";
    let dpo = "model_name_or_path: llama-3.1-8b\nper_device_train_batch_size: auto\ncutoff_len: 1024\nbf16: true\nstage: dpo\n";
    let dora = format!("{AXOLOTL}{LORA}peft_use_dora: true\n");
    for (text, batch, traced, trained) in
        [(experts, 5, 80.9, 1_285_029_888), (dpo, 15, 81.9, 20_971_520), (&dora, 9, 75.4, 43_319_296)]
    {
        let config = Config::new(text);
        fs::write(config.path.with_file_name("experts.json"), EXPERTS).unwrap();
        let estimate = estimate_at(&config, batch, "");
        let peak = number(&estimate["peak_bytes"]) as f64 / GIB;
        assert!((peak / traced - 1.0).abs() < 0.05, "{peak} for {traced}");
        assert_eq!(estimate["trainable_parameters"], trained);
    }
}

#[test]
fn an_unknown_key_is_named_and_nothing_is_written_until_it_is_declared_harmless() {
    let text = format!("{SMALL}max_length: 64\nnext_release: true\n");
    let config = Config::new(&text);
    config.resolve("--gpu t4 --write").failed_saying(2, "line 5: `next_release` is not a key");
    assert_eq!(config.text(), text);
    let report = config.resolve("--gpu t4 --write --json --harmless next_release").json(0);
    assert_eq!(report["accounted"][4], json!({"key": "next_release", "effect": "declared_harmless"}));
    assert_eq!(config.text(), text.replace("auto", &report["batch_size"].to_string()));
}

#[test]
fn grpo_gets_whole_groups_beside_vllm() {
    let grpo = format!("{SMALL}max_completion_length: 256\nnum_generations: 12\nuse_vllm: true\n");
    let report = resolved(&grpo, "--gpu t4");
    let (held, card) =
        (&report["training"]["estimate"]["breakdown"]["kv_cache"], &report["training"]["estimate"]["capacity_bytes"]);
    assert!((number(held) as f64 / number(card) as f64 - 0.3).abs() < 1e-6, "{report}");
    let (beside, alone) = (number(&report["batch_size"]), size(&format!("{grpo}vllm_mode: server\n"), "--gpu t4"));
    assert!(beside % 12 == 0 && alone % 12 == 0 && (1..alone).contains(&beside), "{beside} and {alone}");

    assert_eq!(size(&format!("{grpo}gradient_accumulation_steps: 2\n"), "--gpu t4 --gpus 2 --max 8"), 6);
    assert_eq!(size(&format!("{grpo}generation_batch_size: 36\n"), "--gpu t4 --max 17"), 12);
    assert_eq!(
        resolved(&format!("{grpo}per_device_eval_batch_size: auto\n"), "--gpu h100 --max 30")["eval_batch_size"],
        24
    );
    Config::new(&grpo)
        .resolve("--gpu t4 --effective-batch 64")
        .failed_saying(2, "a multiple of 12 (`num_generations`)");
    Config::new(&grpo).resolve("--gpu t4 --model llama-3.1-8b").failed_saying(2, "`vllm_gpu_memory_utilization`");
}

#[test]
fn without_vllm_a_whole_step_of_completions_has_to_fit_at_once() {
    let grpo = |steps: u64| format!("{SMALL}max_completion_length: 256\ngradient_accumulation_steps: {steps}\n");
    let (each_step, many_steps) = (size(&grpo(1), "--gpu t4"), size(&grpo(32), "--gpu t4"));
    let most = estimated("smollm2-135m --mode generate --seq-len 1024 --new-tokens 256 --precision bf16 --gpu t4");
    assert!(many_steps < each_step && (most / 2..=most).contains(&(many_steps * 32)), "{many_steps} for {most}");
    Config::new(&grpo(4096)).resolve("--gpu t4").failed_saying(1, "generation does not fit beside training");
}

#[test]
fn a_second_model_takes_its_weights() {
    let weights = |more: &str| {
        let config = Config::new(&format!("{SMALL}{more}"));
        number(&estimate_at(&config, 8, "")["breakdown"]["weights"]) as f64 / GIB
    };
    let (alone, with_reference) = (weights("packing: false"), weights("loss_type: sigmoid"));
    assert!((with_reference / alone - 2.0).abs() < 0.01, "{with_reference} and {alone}");
    assert!((weights("teacher_model_name_or_path: llama-3.1-8b") - alone - 14.96).abs() < 0.01);
    let missing = Config::new(&format!("{SMALL}teacher_model_name_or_path: no/such-model"));
    missing.resolve("--gpu t4").failed_saying(2, "`teacher_model_name_or_path`");
}

#[test]
fn deepspeed_keeps_twelve_bytes_of_state_for_each_parameter_unless_it_offloads_them() {
    let config =
        Config::new(&format!("{AXOLOTL}gradient_checkpointing: true\nsequence_len: 32768\ndeepspeed: ds.json\n"));
    let state = |more: &str| {
        let json = format!(r#"{{"zero_optimization": {{"stage": 2{more}}}}}"#);
        fs::write(config.path.with_file_name("ds.json"), json).unwrap();
        let estimate = estimate_at(&config, 1, "--gpus 4");
        (number(&estimate["breakdown"]["optimizer"]) as f64 * 4.0 / number(&estimate["parameters"]) as f64).round()
    };
    assert_eq!([state(""), state(r#", "offload_optimizer": {"device": "cpu"}"#)], [12.0, 0.0]);
}

#[test]
fn the_effective_batch_is_made_on_the_gpus_that_get_samples_of_their_own() {
    let split = format!(
        "{AXOLOTL}{LORA}attn_implementation: flash_attention_2\nsample_packing: true\ncontext_parallel_size: 2\n"
    );
    let report = resolved(&split, "--gpu h100 --gpus 4 --effective-batch 16");
    assert_eq!(json!([report["batch_size"], report["accumulation"]["steps"]]), json!([1, 8]));
    let fixed = format!("{}accelerate_config: zero2\n", SMALL.replace("auto", "2"));
    assert_eq!(resolved(&fixed, "--effective-batch 64")["accumulation"]["steps"], 4);
    let sharded = Config::new(&format!("{SMALL}max_length: 64\nfsdp: full_shard\n"));
    sharded.resolve("--gpu t4 --effective-batch 64").failed_saying(2, "give --gpus");

    let v1 = Config::new("model: smollm2-135m\nmicro_batch_size: auto\ncutoff_len: 64\n");
    assert!(v1.resolve("--gpu t4 --max 9 --effective-batch 64").stdout.contains("size: 8\nglobal_batch_size: 64\n"));
}

#[test]
fn a_longer_evaluation_gets_the_smaller_size_or_else_bounds_training() {
    let lora = format!("{AXOLOTL}{LORA}gradient_checkpointing: true\n");
    let longer = format!("{lora}eval_sequence_len: 8192\nval_set_size: 0.1\n");
    let report = resolved(&format!("{longer}eval_batch_size: auto\n"), "--gpu h100");
    let (training, evaluation) = (number(&report["batch_size"]), number(&report["eval_batch_size"]));
    assert!(training == size(&lora, "--gpu h100") && (1..training / 4).contains(&evaluation), "{report}");
    assert_eq!(size(&longer, "--gpu h100"), evaluation);
}

#[test]
fn a_batch_that_is_joined_into_one_row_has_that_rows_mask() {
    let rows = format!("{SMALL}max_length: 1024\npacking: false\n");
    let (apart, joined) = (size(&rows, "--gpu h100"), size(&format!("{rows}padding_free: true\n"), "--gpu h100"));
    let flags = "--gpu h100 --precision bf16 --checkpointing --fused-loss --seq-len";
    let status = |size: u64| batchfit(&format!("estimate smollm2-135m {flags} {}", size * 1024), &[]).code;
    assert!(joined < apart / 2, "{joined} of {apart}");
    assert_eq!([status(joined), status(joined + joined / 8)], [Some(0), Some(1)]);
}

#[test]
fn a_number_of_any_size_gets_an_answer_or_a_message() {
    let lengths =
        ["max_length", "pad_to_multiple_of", "max_completion_length", "lora_r", "gradient_accumulation_steps"];
    let others = [
        "use_peft: true\nbeta: 1\neval_max_length",
        "deepspeed:\n zero_optimization:\n  stage: 3\n  reduce_bucket_size",
    ];
    for key in lengths.iter().chain(&others) {
        for value in [0, 1 << 50, u64::MAX] {
            let text = format!("{SMALL}per_device_eval_batch_size: auto\ndataset_num_proc: 1\n{key}: {value}\n");
            let ran = Config::new(&text).resolve("--gpu t4 --gpus 2");
            assert!(matches!(ran.code, Some(0..=2)), "{text}{}", ran.stderr);
        }
    }
}

#[test]
fn soups_evaluation_makes_the_logits_that_liger_spares_training() {
    let soup = |data: &str| {
        let training = "training: {use_liger: true, gradient_checkpointing: true}";
        size(&format!("base: llama-3.1-8b\ndata: {{train: x{data}}}\n{training}\n"), "--gpu h100")
    };
    assert!(soup("") < soup(", val_split: 0"));
}

#[test]
fn a_generation_batch_that_fits_sets_no_limit_on_a_probe() {
    let config = Config::new(&format!("{SMALL}max_completion_length: 8\n"));
    let flags = "--strategy probe --memory 4GiB --seq-len 16 --effective-batch 8 --python no-such-python";
    config.resolve(flags).failed_saying(2, "cannot start `no-such-python`");
}
