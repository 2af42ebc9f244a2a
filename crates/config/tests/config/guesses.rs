//! What is refused because a guess could give a size that is too large.

use batchfit_run::{Attention, Optimizer, Precision, Run};

use crate::{AXOLOTL, LLAMA_FACTORY, SCRIPT, SOUP, TRL, V1, read_with};

#[track_caller]
fn check(text: &str, words: &[&str]) {
    let error = read_with(text, Run::new()).expect_err(text).to_string();
    assert!(words.iter().all(|word| error.contains(word)), "{text}\n{error}");
}

/// Each case's last line is refused by its key's name, with the command that measures it.
#[track_caller]
fn check_probe(start: &str, cases: &[&str]) {
    for case in cases {
        let (key, _) = case.lines().last().unwrap().trim().split_once(':').unwrap();
        check(&format!("{start}{case}"), &[&format!("{key}`"), "batchfit resolve config --key ", "{config}"]);
    }
}

#[test]
fn a_value_that_cannot_be_read_names_the_flag_that_settles_it() {
    let run = Run::new;
    for value in ["${x}", "'{{ x }}'", "$X", "$(x)", "???"] {
        for (start, key, flag, given) in [
            (TRL, "gradient_checkpointing", "--checkpointing", run().with_checkpointing(false)),
            (TRL, "max_length", "--seq-len", run().with_seq_len(8)),
            (TRL, "optim", "--optimizer", run().with_optimizer(Optimizer::Sgd)),
            (TRL, "load_in_4bit", "--precision", run().with_precision(Precision::Int4)),
            (TRL, "dtype", "--precision", run().with_precision(Precision::Int4)),
            (TRL, "attn_implementation", "--attention", run().with_attention(Attention::Eager)),
            (TRL, "lora_target_modules", "--lora-targets", run().with_lora_targets(vec!["q".into()])),
            (TRL, "lora_dropout", "--lora-dropout", run().with_lora_dropout(0.1)),
            (SCRIPT, "use_peft", "--lora-rank", run().with_lora_rank(4)),
            (AXOLOTL, "adapter", "--lora-rank", run().with_lora_rank(4)),
            (AXOLOTL, "bf16", "--precision", run().with_precision(Precision::Fp32)),
            (LLAMA_FACTORY, "finetuning_type", "--lora-rank", run().with_lora_rank(0)),
            (LLAMA_FACTORY, "disable_gradient_checkpointing", "--checkpointing", run().with_checkpointing(true)),
        ] {
            let text = format!("{start}{key}: {value}");
            check(&text, &[&format!("`{key}`"), "interpolations are not expanded", flag]);
            read_with(&text, given).unwrap();
        }
    }
    check(&format!("{TRL}model_name_or_path: $MODELS/small"), &["`model_name_or_path`", "--model"]);
    check(&format!("{TRL}lora_target_modules: [q_proj, '${{x}}']"), &["--lora-targets"]);
}

#[test]
fn a_word_that_the_tool_does_not_have_is_not_on() {
    for (start, line, flag) in [
        (TRL, "gradient_checkpointing: offload", "--checkpointing"),
        (TRL, "gradient_checkpointing: {enabled: false}", "--checkpointing"),
        (TRL, "attn_implementation: mine", "--attention"),
        (TRL, "optim: adamw_anyprecision", "--optimizer"),
        (TRL, "optim: adafactor\noptim_args: beta1=0.9", "--optimizer"),
        (AXOLOTL, "gradient_checkpointing: flase", "--checkpointing"),
        (AXOLOTL, "adapter: lora\nload_in_4bit: true", "--precision"),
        (LLAMA_FACTORY, "quantization_bit: 16", "--precision"),
        (LLAMA_FACTORY, "quantization_bit: 4\nquantization_method: awq", "--precision"),
        (SOUP, "training: {optimizer: grokadamw}", "--optimizer"),
    ] {
        check(&format!("{start}{line}"), &[flag]);
    }
}

#[test]
fn what_an_interpolation_may_hide_is_refused() {
    for text in [
        format!("{TRL}use_dora: ${{x}}"),
        format!("{TRL}model_args: ${{x}}"),
        format!("{TRL}model_init_kwargs: '{{\"dtype\": \"float32\"}}'"),
        format!("{SOUP}training:\n  lora: ${{x}}"),
        format!("{AXOLOTL}rl: ${{x}}"),
    ] {
        check(&text, &["written out"]);
    }
}

#[test]
fn a_file_that_inherits_is_refused() {
    check_probe(TRL, &["defaults: [_self_, model: large]", "_base_: ../common.yaml", "extends: common", "base: a.yml"]);
    check(&format!("{AXOLOTL}<<: !include common.yaml"), &["the tag on line 3 takes settings from another file"]);
}

#[test]
fn a_length_or_a_rank_that_the_file_does_not_settle_is_asked_for() {
    for (start, more, flag) in [
        (TRL, "max_length: null", "--seq-len"),
        (TRL, "max_length: 0", "--seq-len"),
        (TRL, "dataset_kwargs: {skip_prepare_dataset: true}", "--seq-len"),
        (SCRIPT, "lora_rank: 8", "--lora-rank"),
        (SCRIPT, "use_lora: true", "--lora-rank"),
        (AXOLOTL, "adapter: lora\nlora_model_dir: earlier", "--lora-rank"),
        (LLAMA_FACTORY, "adapter_name_or_path: earlier", "--lora-rank"),
    ] {
        let text = format!("{start}{more}");
        check(&text, &[flag]);
        read_with(&text, Run::new().with_seq_len(8).with_target_len(8).with_lora_rank(8)).unwrap();
    }
}

#[test]
fn what_is_trained_beside_lora_is_refused() {
    check_probe(
        TRL,
        &[
            "lora_target_parameters: [mlp.router.weight]",
            "peft_config:\n  trainable_token_indices: [0]",
            "model:\n  lora:\n    rank_pattern: {q_proj: 512}",
            "peft_config:\n  peft_type: VERA",
            "chat_template_path: other/model",
        ],
    );
    let lora = format!("{AXOLOTL}adapter: lora\n");
    check_probe(&lora, &["unfrozen_parameters: [lm_head]", "peft_layer_replication: [[0, 4]]"]);
    check_probe(AXOLOTL, &["adapter: llama-adapter"]);
    check_probe(LLAMA_FACTORY, &["finetuning_type: oft\noft_rank: 4"]);
    check_probe(SOUP, &["lora:\n  use_vera: true", "training:\n  moe_lora: true"]);
}

#[test]
fn other_ways_to_generate_and_to_distil_are_refused() {
    check_probe(
        TRL,
        &[
            "beta: 0.1\nmax_length: 64\nmax_new_tokens: 64",
            "teacher_model_name_or_path: large\nlmbda: 0.5",
            "num_generations: 8\nuse_transformers_paged: true",
            "use_ema: true",
            "per_device_eval_batch_size: auto\npredict_with_generate: true",
        ],
    );
    check_probe(AXOLOTL, &["rl: ebft", "plugins: [a.b.GrokfastPlugin]", "val_set_size: 0.1\ndo_causal_lm_eval: true"]);
    check_probe(LLAMA_FACTORY, &["pref_loss: orpo\nstage: ppo"]);
    check_probe(SOUP, &["task: distill", "task: grpo", "task: embedding", "backend: mlx"]);
}

#[test]
fn other_memory_that_is_not_counted_is_refused() {
    check_probe(TRL, &["model_init_kwargs: {num_hidden_layers: 99}", "torch_compile_mode: reduce-overhead"]);
    check_probe(
        AXOLOTL,
        &[
            "processor_type: VoxtralProcessor",
            "overrides_of_model_config: {vocab_size: 500000}",
            "experts_implementation: batched_mm",
        ],
    );
    check_probe(LLAMA_FACTORY, &["dataset: mllm_video_demo", "crop_to_patches: true", "use_mca: true"]);
    check_probe(SOUP, &["modality: audio", "training:\n  multipack: true"]);
}

#[test]
fn a_file_that_may_be_another_tools_is_refused() {
    check("micro_batch_size: auto\nseq_length: 8192", &["`base_model` is missing", "--key"]);
    check_probe(AXOLOTL, &["cutoff_len: 8192", "per_device_train_batch_size: 4"]);
    check_probe(V1, &["sequence_len: 8192"]);
    check_probe(LLAMA_FACTORY, &["lora_r: 8"]);
    check_probe("model_name_or_path: m\nper_device_train_batch_size: auto\nstage: sft\n", &["max_length: 8192"]);
    check_probe(TRL, &["cutoff_len: 8192"]);
    check(&format!("{SCRIPT}temperature: 0.7"), &["`max_length` is no key of TRL's grpo", "--trainer"]);
}

#[test]
fn endless_sections_are_refused() {
    let sections: String = (0..100).map(|index| format!("data{index}: {{a: 1}}\n")).collect();
    check(&format!("{TRL}{sections}"), &["over 64 sections"]);
}

#[test]
fn trls_defaults_do_not_stand_in_for_a_scripts_own_names() {
    for line in ["max_len: 8192", "tokenizer_args: {max_length: 8192}", "lora: {rank: 256}", "optimizer_type: ademamix"]
    {
        check(&format!("{TRL}{line}\n"), &["is not a key that batchfit knows"]);
    }
    check("per_device_train_batch_size: auto\nlora_r: 8\nload_in_4bit: true\n", &["`use_peft`"]);
}
