//! What takes memory is counted, bounded from above, or refused.

use std::fs;

use serde_json::{Value, json};

use crate::plans::plan;
use crate::resolve::{Config, estimated, resolved};
use crate::support::{Ran, batchfit, find_python, number};

const GIB: f64 = (1_u64 << 30) as f64;
const LORA: &str = "model_name_or_path: llama-3.1-8b\nper_device_train_batch_size: auto\nmax_length: 1024\n\
                    dtype: bfloat16\ngradient_checkpointing: true\nuse_peft: true\nlora_r: 16\n";

fn with_model(config: &Value, words: &str) -> Ran {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("config.json");
    fs::write(&file, config.to_string()).unwrap();
    batchfit(words, &[file.to_str().unwrap()])
}

fn mixture() -> Value {
    json!({"model_type": "qwen3_moe", "num_hidden_layers": 48, "num_experts": 128, "moe_intermediate_size": 768})
}

#[test]
fn attention_gets_a_mask_unless_the_rows_are_full() {
    let peak = |flags: &str| {
        let estimate = batchfit(&format!("estimate smollm2-135m --json --seq-len 8192 --batch 6 {flags}"), &[]).json(0);
        format!("{:.1}", number(&estimate["peak_bytes"]) as f64 / GIB)
    };
    assert_eq!([peak(""), peak("--unpadded")], ["86.4", "61.8"]);
}

#[test]
fn experts_are_not_quantised_unless_asked() {
    let weights = |flags: &str| {
        let estimate = with_model(&mixture(), &format!("estimate --json --precision int4 {flags}")).json(0);
        number(&estimate["breakdown"]["weights"]) as f64 / GIB
    };
    // peft's upcast doubles them. Axolotl's manual has 127 GiB reserved for the QLoRA of a mixture of this size.
    assert!((108.0..116.0).contains(&weights("--lora-rank 16")));
    for mode in ["--lora-rank 16 --no-upcast", "--mode generate", "--mode serve"] {
        assert!((54.0..58.0).contains(&weights(mode)), "{mode}");
        assert!((15.0..19.0).contains(&weights(&format!("{mode} --quantize-experts"))), "{mode}");
    }
}

#[test]
fn a_format_that_cannot_be_trained_through_is_counted_in_16_bits() {
    let config = json!({"model_type": "gpt_oss", "quantization_config": {"quant_method": "mxfp4"}});
    let estimate = |flags: &str| with_model(&config, &format!("estimate --json {flags}")).json(0)["peak_bytes"].clone();
    assert_eq!(estimate("--lora-rank 8"), estimate("--lora-rank 8 --precision bf16"));
    assert!(number(&estimate("--mode infer")) < number(&estimate("--mode infer --precision bf16")));
}

#[test]
fn adapters_that_are_not_counted_are_refused() {
    let lora = |targets: &str| format!("estimate --lora-rank 8 --lora-targets {targets}");
    batchfit("estimate --lora-rank 8 --modules-to-save mlp gpt2", &[]).failed_saying(2, "is not counted");
    with_model(&mixture(), &format!("{} --dora", lora("all-linear"))).failed_saying(2, "neither DoRA nor dropout");
    batchfit(&lora("(q_proj"), &["smollm2-135m"]).failed_saying(2, "not a regular expression");
    for target in ["embed_tokens", "lm_head", ".*(_proj|_tokens)"] {
        batchfit(&lora(&format!("q_proj,{target}")), &["smollm2-135m"]).failed_saying(2, "is not counted");
    }
    batchfit(&lora("q_proj,c_attn"), &["smollm2-135m"]).failed_saying(0, "LoRA leaves that out");
}

#[test]
fn a_family_that_is_not_known_exactly_needs_leave() {
    let unknown = json!({
        "model_type": "next", "hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2, "vocab_size": 99,
    });
    let resolve = "resolve --batch-size auto --gpu t4 --seq-len 64";
    for (command, model) in [("estimate", ""), (resolve, "--model")] {
        with_model(&unknown, &format!("{command} {model}")).failed_saying(2, "--approximate");
        assert_eq!(with_model(&unknown, &format!("{command} --approximate {model}")).code, Some(0));
    }
    assert!(batchfit("estimate --json --params 7B", &[]).json(0)["approximation"].is_string());
    assert!(
        with_model(&json!({"model_type": "siglip_vision_model"}), "estimate --json").json(0)["approximation"].is_null()
    );
}

#[test]
fn a_config_that_cannot_be_counted_is_refused_and_left_alone() {
    let cases = [
        (LORA.replace("checkpointing: true", "checkpointing: ${ckpt}"), "--checkpointing"),
        (format!("{LORA}lora_modules_to_save: [mlp]\n"), "is not counted"),
        (format!("{LORA}optim: adamw_anyprecision\n"), "--optimizer"),
    ];
    for (text, words) in cases {
        let config = Config::new(&text);
        config.resolve("--gpu a100-80gb --write").failed_saying(2, words);
        assert_eq!(config.text(), text);
    }
}

#[test]
fn whole_layers_beside_the_adapters_are_counted() {
    let report = resolved(&format!("{LORA}lora_modules_to_save: [embed_tokens, lm_head]\n"), "--gpu a100-80gb");
    assert!(number(&report["training"]["estimate"]["trainable_parameters"]) > 2 * 128_256 * 4096);
    assert!(number(&report["batch_size"]) < number(&resolved(LORA, "--gpu a100-80gb")["batch_size"]));
}

#[test]
fn a_rank_without_its_switch_trains_all_the_weights() {
    assert!(number(&resolved(LORA, "--gpu a100-80gb")["batch_size"]) > 20);
    Config::new(&LORA.replace("use_peft: true\n", "")).resolve("--gpu a100-80gb").failed_saying(1, "Nothing fits");
}

#[test]
fn an_optimizers_state_is_as_large_as_its_tool_makes_it() {
    let bytes_per_weight = |name: &str| {
        let text = format!("{LORA}optim: {name}\n").replace("use_peft: true\n", "");
        let estimate = &resolved(&text, "--memory 400GiB")["training"]["estimate"];
        number(&estimate["breakdown"]["optimizer"]) / number(&estimate["parameters"])
    };
    assert_eq!(["adamw_torch_fused", "paged_adamw_32bit", "ademamix"].map(bytes_per_weight), [4, 8, 12]);
}

#[test]
fn no_length_precision_or_device_is_assumed() {
    let own = Config::new("[train]\nbatch = \"auto\"\n");
    let resolve = |flags: &str| own.resolve(&format!("--json --key train.batch --model smollm2-135m {flags}"));
    resolve("--gpu a100-80gb").failed_saying(2, "--seq-len");
    resolve("--gpu a100-80gb --seq-len 8192").failed_saying(2, "--precision");
    assert!(
        (1..=4).contains(&number(&resolve("--gpu a100-80gb --seq-len 8192 --precision fp32").json(0)["batch_size"]))
    );
    if !cfg!(target_os = "macos") {
        ["--gpu", "--device cpu"].iter().for_each(|flag| Config::new(LORA).resolve("").failed_saying(2, flag));
    }
}

#[test]
fn a_static_size_for_a_cpu_counts_the_process() {
    let on_cpu = |memory| format!("resolve --batch-size auto --model tiny-gpt2 --device cpu --memory {memory} --json");
    batchfit(&on_cpu("700MiB"), &[]).failed_saying(1, "Nothing fits");
    let size = number(&batchfit(&on_cpu("2GiB"), &[]).json(0)["batch_size"]);
    assert!(size * 3 < estimated("tiny-gpt2 --memory 2GiB"), "{size}");
    batchfit(&format!("{} --backend burn --strategy static", on_cpu("2GiB")), &[])
        .failed_saying(2, "holds for PyTorch");
}

#[test]
fn a_plan_for_several_ranks_counts_their_buckets() {
    let limit = |flags: &str| {
        let plan = plan(&format!("--json --model gpt2 --gpu t4 {flags}"), &[], &"64\n".repeat(9000)).json(0);
        number(&plan["fixed"]["batch_size"])
    };
    assert_eq!(limit("--world-size 8"), estimated("gpt2 --gpu t4 --seq-len 64 --gpus 8"));
    assert!(limit("--world-size 8") < limit(""));
}

#[test]
fn what_a_reader_of_lengths_warns_of_is_in_the_json() {
    let pairs = "prompt,chosen,rejected\n10,20,30\n12,40,9\n";
    let report = plan("--json --max-tokens 8192", &[], pairs).json(0);
    assert!(report["warnings"][0].as_str().unwrap().contains("rejected"), "{report}");
    plan("--max-tokens 64 --too-long truncate", &[], pairs).failed_saying(2, "--too-long skip");
}

#[test]
fn a_limit_on_steps_that_are_not_timed_is_refused() {
    find_python("--max-step-time 1s", &["-c", "assert {batch}"]).failed_saying(2, "--ok-steps");
}

#[test]
#[cfg(feature = "candle")]
fn inference_in_candle_makes_the_logits_of_every_position() {
    let config = json!({
        "model_type": "llama", "vocab_size": 32_000, "hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1,
        "num_attention_heads": 2,
    });
    // One sample's logits are 15.6 MiB.
    let budget = crate::support::budget_with_room("candle", 80);
    let largest = |mode: &str| {
        let flags = format!("find --json --mode {mode} --seq-len 128 --max 16 --no-confirm {budget} --model");
        number(&with_model(&config, &flags).json(0)["largest"])
    };
    assert!((3..=5).contains(&largest("infer")));
    assert_eq!(largest("generate"), 16);
}
