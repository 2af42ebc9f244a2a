//! What the keys of Axolotl 0.19 and of its own plugins do to memory, with those that its examples have kept from before.

use crate::layout::accounting::Table;
use crate::layout::uncounted::When::{Evaluating, InUse, Mentions, Unless, WithAdapters};
use crate::layout::uncounted::{GROUPED_EXPERTS, NO_CUDA_GRAPHS, SAME_MODEL, Uncounted};

/// Plugins that are counted, or only save memory, log, or run after training.
const KNOWN_PLUGINS: [&str; 8] = [
    "CutCrossEntropyPlugin",
    "LigerPlugin",
    "KDPlugin",
    "DiffusionPlugin",
    "KernelsPlugin",
    "SpectrumPlugin",
    "SwanLabPlugin",
    "LMEvalPlugin",
];

#[rustfmt::skip]
pub(super) const TABLE: Table = Table {
    counted: "
        base_model base_model_config revision_of_model micro_batch_size eval_batch_size batch_size gradient_accumulation_steps
        sequence_len eval_sequence_len pad_to_multiple_of skip_prepare_dataset val_set_size test_datasets
        sample_packing multipack_real_batches batch_flattening pretraining_dataset streaming
        adapter lora_model_dir lora_r lora_dropout lora_target_modules lora_target_parameters lora_target_linear
        lora_modules_to_save peft_use_dora load_in_4bit load_in_8bit gptq quantize_moe_experts llama4_linearized_experts
        bf16 fp16 bfloat16 float16 float32 fp8 qat use_onebitllms nvfp4_merge_aware optimizer optim_args
        gradient_checkpointing gradient_checkpointing_kwargs.every_n_layers selective_checkpointing
        attn_implementation flash_attention flex_attention xformers_attention sage_attention sdp_attention eager_attention
        gemma4_hybrid_attn_impl plugins cut_cross_entropy liger_fused_linear_cross_entropy use_eaft label_smoothing_factor
        kd_trainer rl rl_beta rl_adapter_ref_model reward_model processor_type is_multimodal image_size processor_kwargs.max_pixels
        deepspeed fsdp fsdp_config dp_shard_size dp_replicate_size accelerator_config.gradient_accumulation_kwargs
        accelerator_config.gradient_accumulation_kwargs.sync_each_batch
        trl.beta trl.max_completion_length trl.num_generations trl.generation_batch_size trl.use_vllm trl.vllm_mode
        trl.reward_funcs trl.generation_kwargs.max_new_tokens trl.generation_kwargs.max_tokens vllm.gpu_memory_utilization",
    saves: "
        activation_offloading layer_offloading gradient_checkpointing_kwargs.offload ple_cpu_offload lora_on_cpu
        tensor_parallel_size context_parallel_size sequence_parallel_degree max_memory gpu_memory_limit
        unfrozen_parameters freeze_mm_modules lisa_n_layers spectrum_top_fraction peft_layers_to_transform
        embeddings_skip_upcast bnb_config_kwargs.bnb_4bit_use_double_quant precompute_ref_log_probs auto_find_batch_size
        chunked_cross_entropy tiled_mlp flash_attn_cross_entropy flash_attn_fuse_mlp flash_attn_rms_norm fused_attn_kernel
        large_head_attention flash_attn_d512 sdpa_varlen lora_mlp_kernel lora_qkv_kernel lora_o_kernel lora_embedding_kernel
        liger_rope liger_rms_norm liger_rms_norm_gated liger_layer_norm liger_swiglu liger_glu_activation liger_cross_entropy
        dpo_use_liger_kernel trl.use_liger_loss trl.vllm_enable_sleep_mode
        use_kernels use_scattermoe use_sonicmoe use_dsv4_kernels use_glm_dsa_kernels expert_backend nonexpert_quantization
        dsv4_* gemma4_*_nonexpert moe_grouped_backend moe_dequant_chunk_size moe_bnb_fast",
    no_memory: "
        strict debug seed device device_map world_size local_rank output_dir resume_from_checkpoint
        auto_resume_from_checkpoints dynamic_checkpoint save_* saves_per_epoch hub_* hf_use_auth_token push_dataset_to_hub
        model_type type_of_model cls_model_config trust_remote_code base_model_ignore_patterns is_*_derived_model num_labels
        experimental_skip_move_to_device low_cpu_mem_usage qlora_sharded_model_loading reinit_weights torchdistx_path
        model_quantization_config model_quantization_config_kwargs rope_scaling quantization torch_dtype full_finetune
        tokenizer_* special_tokens tokens added_tokens_overrides eot_tokens fix_untrained_tokens
        resize_token_embeddings_to_32x mean_resizing_embeddings shrink_embeddings
        chat_template chat_template_jinja chat_template_kwargs default_system_message role_boundaries image_resize_algorithm
        processor_kwargs.min_pixels
        datasets dataset_* shuffle_merged_datasets shuffle_before_merging_datasets num_dataset_shards_to_save dataloader_*
        remove_unused_columns train_on_inputs group_by_length curriculum_sampling excess_length_strategy min_sample_len
        max_prompt_len pad_to_sequence_len eval_sample_packing sample_packing_* max_packed_sequence_len pretrain_multipack_*
        pretraining_sample_concatenation streaming_multipack_buffer_size use_pose pose_* total_num_tokens
        total_supervised_tokens is_preprocess preprocess_iterable
        num_epochs max_steps learning_rate lr_* embedding_lr* loraplus_* cosine_* eta_min warmup_steps warmup_ratio
        weight_decay max_grad_norm adam_* dion_* qgalore_* optim_target_modules jagged_restart_* relora* neftune_noise_alpha
        lora_alpha lora_alpha_pattern lora_fan_in_fan_out peft.loftq_config peft_use_rslora peft_init_lora_weights
        peft_layers_pattern peft_ensure_weight_tying peft_autocast_adapter_dtype merge_lora merge_method gptq_*
        bnb_config_kwargs.bnb_4bit_quant_* bnb_config_kwargs.bnb_4bit_compute_dtype bnb_config_kwargs.llm_int8_threshold
        lisa_step_interval lisa_layers_attribute spectrum_model_name
        tf32 fp8_* nvfp4_merge_aware_start_step
        torch_compile torch_compile_backend flex_attn_compile_kwargs flash_optimum scaling_softmax*
        gradient_checkpointing_kwargs.use_reentrant chunked_cross_entropy_num_chunks tiled_mlp_* eaft_*
        liger_use_token_scaling liger_kernel_impl gc_steps gc_collect_steps torch_empty_cache_steps
        ddp ddp_* fsdp_version fsdp_final_state_dict_type heads_k_stride ring_attn_func use_ray ray_* resources_per_worker
        accelerator_config.dispatch_batches accelerator_config.even_batches accelerator_config.split_batches
        accelerator_config.gradient_accumulation_kwargs.adjust_scheduler
        accelerator_config.gradient_accumulation_kwargs.sync_with_dataloader
        eval_steps evals_per_epoch eval_strategy evaluation_strategy eval_causal_lm_metrics eval_max_new_tokens
        eval_table_size bench_* early_stopping_patience load_best_model_at_end metric_for_best_model greater_is_better
        lm_eval_* generate_samples num_generation_samples generation_*
        logging_steps loss_watchdog_* profiler_steps* include_tokens_per_second include_tkps use_tensorboard
        use_wandb wandb_* use_mlflow mlflow_* hf_mlflow_log_artifacts use_comet comet_* use_trackio trackio_* use_swanlab
        swanlab_* use_otel_metrics otel_* gradio_*
        dpo_beta dpo_label_smoothing dpo_loss_type dpo_loss_weights orpo_alpha simpo_gamma cpo_alpha kto_*_weight
        process_reward_model center_rewards_coefficient kd_* diffusion
        trl.vllm_server_* trl.vllm_guided_decoding_regex trl.vllm_importance_sampling_* trl.vllm_sync_interval
        trl.vllm_lora_sync trl.reward_weights trl.reward_num_workers trl.log_* trl.num_completions_to_print
        trl.importance_sampling_level trl.sync_ref_model trl.ref_model_* trl.scale_rewards trl.temperature trl.top_p trl.top_k
        trl.min_p trl.repetition_penalty trl.generation_kwargs.stop* trl.chat_template_kwargs trl.num_iterations trl.epsilon*
        trl.loss_type trl.mask_truncated_completions trl.entropy_* trl.use_adaptive_entropy trl.multi_objective_aggregation
        trl.off_policy_mask_threshold trl.use_bias_correction_kl trl.skip_zero_advantage_batches
        vllm.device vllm.*_parallel_size vllm.dtype vllm.max_model_len vllm.enable_* vllm.host vllm.port vllm.reasoning_parser
        vllm.enforce_eager vllm.serve_module vllm.worker_extension_cls",
    refused: &[
        Uncounted("training whole layers beside the adapters", WithAdapters, &["unfrozen_parameters", "lisa_n_layers"]),
        Uncounted("training tokens beside the adapters", WithAdapters, &["peft_trainable_token_indices"]),
        Uncounted("a rank for each layer", WithAdapters, &["lora_rank_pattern"]),
        Uncounted("repeating layers", WithAdapters, &["peft_layer_replication"]),
        Uncounted("leaving layers unquantised", WithAdapters, &[
            "bnb_config_kwargs.llm_int8_skip_modules", "bnb_config_kwargs.llm_int8_has_fp16_weight",
        ]),
        Uncounted("a trainer or a plugin of its own", Unless(&KNOWN_PLUGINS), &["plugins", "trainer_cls"]),
        Uncounted("audio", Mentions(&["VoxtralProcessor"]), &["processor_type"]),
        Uncounted("keeping norms in fp32", InUse, &["fp32_norms", "fp32_norm_classes"]),
        Uncounted("a changed model", SAME_MODEL, &[
            "model_config", "overrides_of_model_config", "model_kwargs", "overrides_of_model_kwargs",
        ]),
        Uncounted("a copy of an expert for each token", GROUPED_EXPERTS, &["experts_implementation"]),
        Uncounted("CUDA graphs", NO_CUDA_GRAPHS, &["torch_compile_mode"]),
        Uncounted("a compiler that fills free memory", InUse, &["deepcompile", "torch_compile_options"]),
        Uncounted("pairs that are joined or weighted", InUse, &["dpo_padding_free", "dpo_use_weighting"]),
        Uncounted("generating beside the step, or in a way of its own", InUse, &[
            "trl.rollout_func", "trl.use_data_producer", "trl.async_prefetch", "trl.replay_buffer_size",
        ]),
        Uncounted("generation during evaluation", Evaluating, &["do_causal_lm_eval", "do_bench_eval"]),
    ],
};
