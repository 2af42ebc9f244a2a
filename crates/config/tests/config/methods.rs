//! What each tool's trainers hold beside a supervised step, and which sizes they accept.

use batchfit_config::{Demand, Overrides, Program, Reading, Role, Samples, Trainer};
use batchfit_run::Precision;

use crate::{AXOLOTL, LLAMA_FACTORY, SCRIPT, SOUP, TRL, V1, read, read_given};

const BARE: &str = "per_device_train_batch_size: auto\n";

fn demands(reading: &Reading) -> Vec<Demand> {
    reading.rules.iter().map(|rule| rule.demand).collect()
}

#[test]
fn preference_training_counts_pairs_logits_and_a_reference_where_the_tool_has_them() {
    for (start, more, expected) in [
        (AXOLOTL, "rl: dpo", (true, 1, 1)),
        (AXOLOTL, "rl: dpo\nadapter: lora", (true, 1, 0)),
        (AXOLOTL, "rl: dpo\nadapter: lora\nrl_adapter_ref_model: true", (true, 1, 1)),
        (AXOLOTL, "rl: orpo", (true, 2, 0)),
        (AXOLOTL, "rl: simpo", (true, 2, 1)),
        (AXOLOTL, "rl: false", (false, 0, 0)),
        (LLAMA_FACTORY, "stage: dpo\nfinetuning_type: full\npref_loss: simpo", (true, 1, 0)),
        (LLAMA_FACTORY, "stage: dpo\nref_model: large", (true, 1, 1)),
        (V1, "train_dataset: data/dpo_demo.yaml", (true, 3, 1)),
        (SOUP, "task: dpo", (true, 1, 0)),
        (SCRIPT, "loss_type: sigmoid", (true, 0, 1)),
        (SCRIPT, "loss_type: [sft, hinge]", (true, 0, 1)),
        (SCRIPT, "loss_type: sigmoid\nprecompute_ref_log_probs: true", (true, 0, 0)),
        (SCRIPT, "loss_type: sigmoid\ntorch_dtype: bfloat16", (true, 1, 1)),
        (SCRIPT, "loss_type: sigmoid\noutput_dir: runs/cpo", (true, 2, 1)),
        (SCRIPT, "beta: 0", (true, 2, 1)),
        (SCRIPT, "simpo_gamma: 0.5", (true, 2, 0)),
        (SCRIPT, "undesirable_weight: 1.3", (false, 0, 1)),
        (SCRIPT, "max_prompt_length: 64\nuse_peft: true", (true, 2, 0)),
        (SCRIPT, "center_rewards_coefficient: 0.01", (true, 0, 0)),
        (SCRIPT, "output_dir: runs/small-dpo", (true, 1, 1)),
        (SCRIPT, "dataset_name: ours/answers_binarized\npacking: false", (false, 0, 0)),
        (SCRIPT, "datasets: [{path: ours/answers_binarized}]", (true, 2, 1)),
        (AXOLOTL, "rl: grpo\nrl_beta: 0.04", (false, 1, 1)),
        (SCRIPT, "loss_type: dft", (false, 0, 0)),
    ] {
        let method = read(&format!("{start}{more}")).method;
        assert_eq!((method.in_pairs, method.logit_copies, method.frozen.len()), expected, "{more}");
    }
}

#[test]
fn the_caller_can_name_the_trainer_where_the_command_chooses_it() {
    let given = Overrides { trainer: Some(Trainer::Dpo), ..Overrides::default() };
    let (open, named) =
        (read(&format!("{SCRIPT}beta: 0.1")), read_given(&format!("{SCRIPT}beta: 0.1"), &given).unwrap());
    assert!(open.warnings[0].contains("--trainer") && open.program.is_none(), "{open:?}");
    assert_eq!((named.method.logit_copies, named.program), (0, Some(Program::Trl(Trainer::Dpo))));
    assert!(read_given(AXOLOTL, &given).unwrap_err().to_string().contains("drop --trainer"));
}

#[test]
fn grpo_has_its_groups_its_vllm_and_its_further_models() {
    let grpo = |more: &str| read(&format!("{BARE}max_completion_length: 256\n{more}"));
    let share = |more| grpo(more).method.generation.unwrap().vllm_share;
    assert_eq!([share(""), share("use_vllm: true"), share("use_vllm: true\nvllm_mode: server")], [0.0, 0.3, 0.0]);
    assert_eq!([grpo(""), grpo("max_prompt_length: 128")].map(|it| it.run.seq_len), [Some(1280), Some(384)]);

    assert_eq!(demands(&grpo("")), [Demand::Groups(Samples::OfAStep, 8)]);
    assert_eq!(demands(&grpo("normalize_advantages: true")), [Demand::Groups(Samples::OfAStep, 2)]);
    assert_eq!(demands(&grpo("steps_per_generation: 3")), [Demand::Groups(Samples::Batches(3), 8)]);
    assert_eq!(
        demands(&grpo("generation_batch_size: 32")),
        [Demand::Divides(32), Demand::Groups(Samples::InAll(32), 8)]
    );
    assert_eq!(grpo("num_generations_eval: 2").evaluation.rules[0].demand, Demand::Groups(Samples::Batches(1), 2));

    let roles = |more| grpo(more).method.frozen.iter().map(|frozen| frozen.role).collect::<Vec<_>>();
    assert_eq!(roles("reward_funcs: [mine.reward]"), []);
    assert_eq!(roles("beta: 0.04\nreward_model_name_or_path: r"), [Role::Reference, Role::Reward]);
    assert_eq!(roles("teacher_model_name_or_path: large"), [Role::Teacher]);
}

#[test]
fn axolotl_checks_its_groups_on_each_gpu_and_gives_vllm_its_own_share() {
    let trl = "trl: {num_generations: 4, max_completion_length: 64, use_vllm: true, vllm_mode: colocate}";
    let reading = read(&format!("{AXOLOTL}rl: grpo\n{trl}"));
    assert_eq!(demands(&reading), [Demand::GroupsOnEachGpu(Samples::OfAStep, 4)]);
    assert_eq!((reading.run.seq_len, reading.method.generation.unwrap().vllm_share), (Some(576), 0.9));
    assert!(read(&format!("{AXOLOTL}rl: grpo")).method.generation.is_some_and(|generation| !generation.by_vllm));
}

#[test]
fn some_settings_allow_only_some_batches() {
    assert_eq!(
        demands(&read(&format!("{AXOLOTL}sample_packing: true\ncontext_parallel_size: 2"))),
        [Demand::Exactly(1)]
    );
    assert_eq!(demands(&read(&format!("{AXOLOTL}context_parallel_size: 2"))), []);
    assert_eq!(demands(&read(&format!("{SCRIPT}loss_type: kto"))), [Demand::AtLeast(2)]);
    assert_eq!(demands(&read(&format!("{SOUP}task: kto"))), [Demand::AtLeast(2)]);
    assert_eq!(demands(&read(&format!("{LLAMA_FACTORY}neat_packing: true\nflash_attn: fa2"))), [Demand::Exactly(1)]);
    let evaluated = demands(&read(&format!("{AXOLOTL}rl: grpo\nval_set_size: 0.1")));
    assert_eq!(evaluated[1], Demand::Groups(Samples::Batches(1), 8));
}

#[test]
fn packing_joins_rows_under_a_mask_unless_the_kernel_needs_none() {
    let flash = "attn_implementation: flash_attention_2";
    for (start, more, expected) in [
        (TRL, "padding_free: true", true),
        (TRL, &format!("padding_free: true\n{flash}"), false),
        (TRL, "packing: true", false),
        (TRL, "packing: true\nmax_seq_length: 64", true),
        (AXOLOTL, "sample_packing: true", false),
        (AXOLOTL, "sample_packing: true\nmultipack_real_batches: false", true),
        (AXOLOTL, "sample_packing: true\npretraining_dataset: web", true),
        (AXOLOTL, &format!("sample_packing: true\n{flash}"), false),
        (AXOLOTL, &format!("sample_packing: true\n{flash}\ngemma4_hybrid_attn_impl: true"), true),
        (SOUP, "training: {packing: true}", true),
    ] {
        assert_eq!(read(&format!("{start}{more}")).method.joins_rows, expected, "{more}");
    }
}

#[test]
fn evaluation_has_its_own_length_where_its_size_is_worked_out() {
    let evaluation = |more: &str| read(&format!("{AXOLOTL}eval_sequence_len: 1000\n{more}")).evaluation;
    assert_eq!([evaluation(""), evaluation("eval_batch_size: auto")].map(|it| it.seq_len), [None, Some(1024)]);
    assert!(evaluation("val_set_size: 0.1").takes_training_batch);
    assert!(!evaluation("val_set_size: 0.1\neval_batch_size: 1").takes_training_batch);
}

#[test]
fn only_a_vllm_on_the_same_card_limits_the_length() {
    let length =
        |more: &str| read(&format!("{BARE}num_generations: 2\nvllm_max_model_length: 640\n{more}")).run.seq_len;
    assert_eq!(["", "use_vllm: true", "use_vllm: true\nvllm_mode: server"].map(length), [1536, 640, 1536].map(Some));
}

#[test]
fn a_further_model_is_loaded_in_the_files_type_and_never_quantised() {
    let precision = |more: &str| read(&format!("{TRL}teacher_model_name_or_path: t\n{more}")).method.frozen_precision;
    let cases =
        ["load_in_4bit: true", "dtype: bfloat16", "dtype: bfloat16\nteacher_model_init_kwargs: {dtype: float32}"];
    assert_eq!(cases.map(precision), [Precision::Fp32, Precision::Bf16, Precision::Fp32].map(Some));
}
