//! What is read from each tool's configs, and what is assumed.

use batchfit_config::{BatchSize, Layout, ModelKind, Overrides, Reading, Source};
use batchfit_run::{Attention, Precision, Run};

use crate::{AXOLOTL, LLAMA_FACTORY, SCRIPT, SOUP, TRL, V1, document, for_model, read, read_with, summary};

#[track_caller]
fn check(text: &str, layout: Layout, expected: &str) -> Reading {
    let (found, reading) = (document("config", text).sizes(None).unwrap().layout, read(text));
    assert!(found == layout && summary(&reading).contains(expected), "{found}: {}", summary(&reading));
    reading
}

/// `expected` is in the summary of each of these configs, which have `start` in common.
#[track_caller]
fn check_each(start: &str, cases: &[(&str, &str)]) {
    for (more, expected) in cases {
        let found = summary(&read(&format!("{start}{more}")));
        assert!(found.contains(expected), "{more}: {found}");
    }
}

#[test]
fn soup_defaults_to_qlora() {
    let expected = "model=llama-3.1-8b seq_len=1024 lora_rank=16 lora_targets=queries and values? \
                    lora_dropout=0.05? precision=int4? optimizer=adamw? checkpointing=true attention=sdpa? \
                    accumulation=4? task=sft";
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
    assert!(partial.warnings[0].contains("is counted as none"));
}

#[test]
fn transformers_and_trl() {
    let expected = "model=mistral-7b seq_len=512 lora_rank=32 lora_targets=q_proj,k_proj lora_dropout=0.05? \
                    precision=bf16 optimizer=adamw-8bit checkpointing=true? fused_loss=true? attention=sdpa accumulation=2";
    check(include_str!("fixtures/trl.yaml"), Layout::Transformers, expected);
    let json = r#"{"model_name_or_path": "o/m", "model_revision": "v2", "max_source_length": "2_048",
        "max_target_length": 64.0, "fp16": true, "per_device_train_batch_size": "auto", "lora_r": 8, "use_peft": false}"#;
    check(json, Layout::Transformers, "model=o/m@v2 seq_len=2048 target_len=64 lora_rank=0 precision=amp-fp16 ");
    let sections = "[model_args]\nmodel_name = 'm'\nload_in_4bit = true\n[lora]\nr = 4\n\
                    [args]\nper_device_train_batch_size = 'auto'\n";
    check(
        sections,
        Layout::Transformers,
        "model=m lora_rank=4 lora_targets=queries and values? lora_dropout=0.05? precision=int4 ",
    );
}

#[test]
fn llama_factory_defaults_to_lora_with_checkpointing() {
    let expected = "model=qwen2.5-7b seq_len=768 lora_rank=8? lora_targets=all-linear lora_dropout=0? \
                    precision=int4 no_upcast=true? optimizer=adamw-fused? checkpointing=true? attention=sdpa? accumulation=1?";
    check(include_str!("fixtures/llama_factory.yaml"), Layout::LlamaFactory, expected);
    let full = "model_name_or_path: m\nfinetuning_type: full\nbf16: True\nflash_attn: disabled\n\
                disable_gradient_checkpointing: yes\nper_device_train_batch_size: auto\n";
    check(
        full,
        Layout::LlamaFactory,
        "lora_rank=0 precision=amp-bf16 optimizer=adamw-fused? checkpointing=false attention=eager",
    );
}

#[test]
fn axolotl_has_adapters_only_where_it_names_them() {
    let text = include_str!("fixtures/axolotl.yml");
    check(text, Layout::Axolotl, "seq_len=256 lora_rank=0? precision=bf16 optimizer=adamw checkpointing=true");
    let qlora = text.replace("adapter:", "adapter: qlora\nlora_target_linear: true");
    check(
        &qlora,
        Layout::Axolotl,
        "lora_rank=8 lora_targets=all-linear lora_dropout=0? precision=int4 no_upcast=true?",
    );
    assert!(document("a.yml", text).sizes(None).unwrap().evaluation.is_none());
}

#[test]
fn what_is_given_is_not_read() {
    let text = "base: m\ndata: {max_length: '${length}'}\ntraining: {quantization: none}\n";
    let reading = read_with(text, Run::new().with_seq_len(99).with_lora_rank(0)).unwrap();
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
fn llama_factorys_v1_trains_all_weights_in_fp32() {
    let expected = "model=m seq_len=256 lora_rank=0? precision=fp32? optimizer=adamw? checkpointing=true? ";
    assert_eq!(check(V1, Layout::LlamaFactoryV1, expected).method.logit_copies, 2);
    let lora = "lora_rank=16 lora_targets=all-linear lora_dropout=0.05? precision=the checkpoint's? ";
    check_each(
        V1,
        &[
            ("peft_config: {name: lora, r: 16, target_modules: all}", lora),
            (
                "peft_config: {name: lora}\nquant_config: {name: bnb, quantization_bit: 4}",
                "precision=int4 no_upcast=true? ",
            ),
            ("dist_config: {name: fsdp2}\ndp_size: 4", "precision=amp-bf16? "),
        ],
    );
    assert_eq!(read(&format!("{V1}global_batch_size: 24")).total_batch, Some(24));
}

#[test]
fn narrow_weights_run_under_autocast_where_the_trainer_has_it() {
    let is_mixed = |start: &str, more: &str| read(&format!("{start}{more}")).run.mixed_precision == Some(true);
    assert!(is_mixed(TRL, "dtype: bfloat16") && is_mixed(AXOLOTL, "") && is_mixed(LLAMA_FACTORY, "bf16: true"));
    assert!(!is_mixed(TRL, "dtype: bfloat16\nbf16: false") && !is_mixed(LLAMA_FACTORY, "pure_bf16: true"));
    assert!(!is_mixed(V1, "peft_config: {name: lora}"));
}

#[test]
fn what_pyyaml_reads_is_read() {
    for more in [
        "lora_target_modules: [\n  \"q_proj\",\n  \"v_proj\",\n]\n",
        "lora_target_modules: 'q_proj,\nv_proj'\n",
        "lora_target_modules: [q_proj,v_proj]# no space\n",
        "lora_target_modules: >-\n  q_proj v_proj",
    ] {
        let run = read(&format!("{AXOLOTL}sequence_len: 0x800\nadapter: lora\n{more}")).run;
        assert!(run.seq_len == Some(2048) && run.lora_targets.unwrap() == ["q_proj", "v_proj"], "{more}");
    }
}

#[test]
fn a_rank_without_its_switch_trains_all_the_weights() {
    let reading = read(&format!("{SCRIPT}lora_r: 8\nlora_modules_to_save: [lm_head]"));
    assert!(reading.run.lora_rank.is_none() && reading.warnings[0].contains("--lora-rank"), "{reading:?}");
    check_each(
        SCRIPT,
        &[
            ("lora_r: 8\nuse_peft: true", "lora_rank=8 lora_targets=queries and values? "),
            ("lora_r: 8\nuse_lora: true", "lora_rank=8 lora_targets=all-linear? "),
            ("lora: {r: 8, enabled: false}", "lora_rank=0 "),
        ],
    );
    check_each(
        SOUP,
        &[
            ("task: classifier", "lora_rank=0 precision=amp-bf16? "),
            ("task: reranker\ntraining: {classifier_lora: true}", "precision=the checkpoint's? "),
            ("training: {lisa_enabled: true, quantization: none}", "lora_rank=0 precision=amp-bf16 "),
        ],
    );
}

#[test]
fn trls_defaults_are_not_a_scripts() {
    let start = "per_device_train_batch_size: auto\n";
    assert_eq!(read(start).run.seq_len, None);
    check_each(
        start,
        &[
            ("dataset_name: x", "lora_rank=0? precision=fp32? "),
            ("packing: true", "seq_len=1024? lora_rank=0? precision=amp-bf16? "),
            ("packing: true\nbf16: false", "precision=fp32? "),
            ("packing: true\nmax_seq_length: 256", "precision=fp32? "),
        ],
    );
}

#[test]
fn of_a_layout_that_is_not_known_nothing_is_assumed() {
    let document = document("a.toml", "defaults = ['x']\n[fit]\nsize = 'auto'\ndtype = 'float32'\n");
    let reading = document.read(&document.sizes(Some("fit.size")).unwrap(), &Overrides::default()).unwrap();
    assert_eq!(reading.run, Run::new());
    assert!(!reading.settings.iter().any(|setting| ["model", "seq_len", "precision"].contains(&setting.name)));
}

#[test]
fn of_keys_that_disagree_the_one_that_takes_more_counts() {
    check_each(
        SCRIPT,
        &[
            ("max_seq_length: 64", "seq_len=256 "),
            ("data_args: {block_size: 512}", "seq_len=512 "),
            ("dtype: bfloat16\nmodel_init_kwargs: {dtype: float32}", "precision=amp-bf16? "),
            ("attn_implementation: sdpa\nmodel_init_kwargs: {attn_implementation: eager}", "attention=eager "),
        ],
    );
}

#[test]
fn checkpointing_counts_only_where_it_covers_every_layer() {
    let (on, off) = ("checkpointing=true", "checkpointing=false");
    check_each(
        SCRIPT,
        &[
            ("activation_checkpointing: true", on),
            ("activation_checkpointing: false\ngradient_checkpointing: true", off),
            ("gradient_checkpointing: true\ngradient_checkpointing_kwargs: {every_n_layers: 2}", "checkpoint_every=2"),
        ],
    );
    check_each(
        AXOLOTL,
        &[
            ("gradient_checkpointing: offload_disk", on),
            ("fsdp_config: {fsdp_activation_checkpointing: true}", on),
            ("gradient_checkpointing: true\nselective_checkpointing: true", off),
        ],
    );
    check_each(SOUP, &[("training: {gradient_checkpointing: full}", on)]);
}

#[test]
fn an_optimizers_arguments_count() {
    check_each(
        SCRIPT,
        &[
            ("optim: sgd", "optimizer=sgd "),
            ("optim: sgd\noptim_args: 'momentum=0.9, nesterov=true'", "optimizer=sgd-momentum "),
            ("optim: rmsprop\noptim_args: centered=true", "optimizer=ademamix "),
            ("optim: paged_adamw_32bit\noptim_args: eps=1e-6", "optimizer=adamw-32bit "),
        ],
    );
    check_each(AXOLOTL, &[("optim_args: {amsgrad: true}", "optimizer=ademamix ")]);
    check_each(LLAMA_FACTORY, &[("optim: adamw_8bit\nuse_muon: true", "optimizer=adamw ")]);
}

#[test]
fn a_regex_is_passed_on_whole() {
    for regex in [r"blocks.\d+.(q|v)_proj", r".*\.q_proj$|.*\.(?:up_proj|(a|b)_proj)$", r".*\.\d{1,2}\.q_proj"] {
        let reading = read(&format!("{AXOLOTL}adapter: lora\nlora_target_modules: '{regex}'"));
        assert_eq!(reading.run.lora_targets.unwrap(), [regex]);
    }
    let both = "adapter: lora\nlora_target_linear: true\nlora_target_modules: [q_proj, lm_head]";
    check_each(AXOLOTL, &[(both, "lora_targets=all-linear,lm_head ")]);
}

#[test]
fn what_saves_memory_is_set_only_where_the_tool_surely_does_it() {
    let run = |start: &str, more: &str| read(&format!("{start}{more}")).run;
    let no_upcast = |start, more: &str| run(start, more).no_upcast == Some(true);
    assert!(no_upcast(TRL, "load_in_4bit: true\ndtype: bfloat16"));
    for more in ["", "dtype: auto", "torch_dtype: bfloat16", "dtype: bfloat16\nbeta: 0.1"] {
        assert!(!no_upcast(TRL, &format!("load_in_4bit: true\n{more}")), "{more}");
    }
    assert!(!no_upcast(LLAMA_FACTORY, "quantization_bit: 4\nupcast_layernorm: true"));
    assert!(!no_upcast(AXOLOTL, "adapter: qlora\nbf16: false") && !no_upcast(SOUP, ""));

    let flash = "attn_implementation: flash_attention_2";
    assert_eq!(run(TRL, &format!("padding_free: true\n{flash}")).unpadded, Some(true));
    assert_eq!(run(TRL, "packing: true").unpadded, None);
    assert_eq!(run(AXOLOTL, "adapter: qlora").quantize_experts, None);
    assert_eq!(run(AXOLOTL, "adapter: qlora\nquantize_moe_experts: true").quantize_experts, Some(true));
}

#[test]
fn padding_lengthens_the_rows() {
    let counted = |text: &str| read(text).run.seq_len.unwrap();
    assert_eq!(counted(&format!("{AXOLOTL}sequence_len: 300")), 320);
    assert_eq!(counted(&format!("{SCRIPT}pad_to_multiple_of: 100")), 300);
    let trl = "per_device_train_batch_size: auto\nuse_peft: true\nmax_length: 300\n";
    assert_eq!([counted(trl), counted(&format!("{trl}pad_to_multiple_of: null"))], [384, 300]);
    assert_eq!(read_with(trl, Run::new().with_seq_len(300)).unwrap().run.seq_len, Some(300));
}

#[test]
fn what_depends_on_the_checkpoint_is_left_to_the_caller() {
    let [in_fp32, in_mxfp4] =
        [ModelKind::Fp32, ModelKind::Mxfp4].map(|kind| move |text: &str| for_model(&read(text), kind));
    let auto = format!("{TRL}dtype: auto");
    assert_eq!([in_mxfp4(&auto).precision, in_fp32(&auto).precision], [Precision::Bf16, Precision::AmpBf16].map(Some));
    assert_eq!(in_fp32(&format!("{LLAMA_FACTORY}fp16: true")).precision, Some(Precision::AmpFp16));
    assert_eq!(in_fp32(&format!("{LLAMA_FACTORY}quantization_bit: 4")), Run::new().with_no_upcast(false));
    assert!(for_model(&read(SOUP), ModelKind::Experts).lora_targets.unwrap().contains(&"o_proj".to_owned()));
    let given = read_with(&auto, Run::new().with_precision(Precision::Fp16)).unwrap();
    assert_eq!([ModelKind::Fp32, ModelKind::Mxfp4].map(|kind| for_model(&given, kind)), [Run::new(), Run::new()]);

    assert_eq!(for_model(&read(LLAMA_FACTORY), ModelKind::Family("gemma2")).attention, Some(Attention::Eager));

    let linear = read(&format!("{AXOLOTL}adapter: lora\nlora_target_linear: true\nlora_dropout: 0.1"));
    assert_eq!(for_model(&linear, ModelKind::Experts).lora_dropout, Some(0.0));
    assert!(!for_model(&linear, ModelKind::OnlyExperts).lora_targets.unwrap().contains(&"all-linear".to_owned()));
}

#[test]
fn a_loss_is_fused_only_for_the_models_and_trainers_that_have_it() {
    let (cce, liger) = ("plugins: [a.CutCrossEntropyPlugin]", "liger_fused_linear_cross_entropy: true");
    let (any, ligers) = (Some(ModelKind::Generative), Some(ModelKind::KnownToLiger));
    for (start, more, expected) in [
        (TRL, "", any),
        (TRL, "loss_type: sigmoid", any),
        (TRL, "beta: 0.1", None),
        (TRL, "label_smoothing_factor: 0.1", None),
        (TRL, "torch_dtype: bfloat16", None),
        (TRL, "torch_dtype: bfloat16\nuse_liger_kernel: true", ligers),
        (SCRIPT, "use_liger_kernel: true\nliger_kernel_config: {fused_linear_cross_entropy: false}", None),
        (AXOLOTL, cce, any),
        (AXOLOTL, &format!("{cce}\ncut_cross_entropy: false"), None),
        (AXOLOTL, &format!("{cce}\nrl: dpo"), None),
        (AXOLOTL, liger, None),
        (AXOLOTL, &format!("{liger}\nplugins: [a.LigerPlugin]"), ligers),
        (LLAMA_FACTORY, "enable_liger_kernel: true", ligers),
        (LLAMA_FACTORY, "enable_liger_kernel: true\nstage: dpo", None),
    ] {
        let choices = read(&format!("{start}{more}")).by_model;
        let fused_for = choices.into_iter().find(|(_, run)| run.fused_loss == Some(true)).map(|(kind, _)| kind);
        assert_eq!(fused_for, expected, "{start}{more}");
    }
}

#[test]
fn a_model_that_reads_images_gets_one_unless_the_file_is_for_text() {
    for (start, more, expected) in [
        (LLAMA_FACTORY, "", (1, Some(768))),
        (LLAMA_FACTORY, "image_max_pixels: 262144", (1, Some(512))),
        (AXOLOTL, "", (0, None)),
        (AXOLOTL, "processor_type: AutoProcessor\nimage_size: [300, 400]", (1, Some(400))),
        (TRL, "", (1, None)),
        (TRL, "packing: true", (0, None)),
        (SOUP, "modality: vision", (1, None)),
    ] {
        let run = for_model(&read(&format!("{start}{more}")), ModelKind::VisionLanguage);
        assert_eq!((run.images.unwrap(), run.image_size), expected, "{start}{more}");
    }
}

#[test]
fn weights_that_a_tool_raises_to_fp32_count_so() {
    assert!(read(AXOLOTL).method.has_fp32_embeddings);
    for more in ["adapter: lora", "flash_attention: true", "plugins: [a.b.CutCrossEntropyPlugin]"] {
        assert!(!read(&format!("{AXOLOTL}{more}")).method.has_fp32_embeddings, "{more}");
    }
    check_each(AXOLOTL, &[("bf16:", "precision=fp32 ")]);
    check_each(LLAMA_FACTORY, &[("bf16: true\nupcast_layernorm: true", "precision=amp-bf16 ")]);
}

#[test]
fn ordinary_keys_and_those_that_are_off_pass() {
    let trainer = "learning_rate: 1e-4\nreport_to: [none]\noutput_dir: ${HOME}/out\nneftune_noise_alpha: 5\n\
                   label_smoothing_factor: 0.0\ndeepspeed:\nfsdp: full_shard\nuse_dora: false\n";
    read(&format!("{LLAMA_FACTORY}{trainer}packing: true\ntemplate: mistral\nenable_liger_kernel: true"));
    read(&format!(
        "defaults: [_self_, override hydra/job_logging: disabled]\n{TRL}{trainer}packing: true\n\
         lora_modules_to_save: []\ndataset_name: ${{data}}\nmodel_init_kwargs: {{use_cache: false}}"
    ));
    read(&format!(
        "defaults: &usual {{seed: 1}}\n<<: *usual\n{AXOLOTL}adapter: qlora\nload_in_4bit: true\nsample_packing: true\n\
         lora_model_dir:\nplugins: [a.b.LigerPlugin]\nactivation_offloading: legacy\nbatch_flattening: auto\n\
         eval_sequence_len: 9000\neval_batch_size: 1\nmodel_config: {{rope_theta: 1}}"
    ));
    read(&format!("{SOUP}backend: transformers\nmodality: text\ntraining: {{packing: true, use_flash_attn: true}}"));
}

#[test]
fn dora_and_whole_layers_are_read_in_each_tools_words() {
    for text in [
        format!("{TRL}use_dora: true\nlora_modules_to_save: [embed_tokens, lm_head]"),
        format!("{AXOLOTL}adapter: lora\npeft_use_dora: true\nlora_modules_to_save: [embed_tokens, lm_head]"),
        format!("{LLAMA_FACTORY}use_dora: true\nadditional_target: embed_tokens,lm_head"),
    ] {
        let run = read(&text).run;
        assert!(run.dora == Some(true) && run.modules_to_save.unwrap() == ["embed_tokens", "lm_head"], "{text}");
    }
}
