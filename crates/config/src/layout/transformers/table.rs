//! What the keys of TRL 1.20, of its earlier releases and of common scripts do to memory.

use crate::layout::accounting::Table;
use crate::layout::uncounted::When::{Evaluating, InUse, Mentions, Present, Unless, WithAdapters};
use crate::layout::uncounted::{GROUPED_EXPERTS, SAME_MODEL, Uncounted};

#[rustfmt::skip]
pub(super) const TRL: Table = Table {
    counted: "
        model_name_or_path model_revision dtype torch_dtype attn_implementation load_in_4bit load_in_8bit
        use_peft lora_r lora_dropout lora_target_modules lora_target_parameters lora_modules_to_save lora_task_type use_dora
        max_length max_seq_length pad_to_multiple_of packing packing_strategy padding_free dataset_kwargs.skip_prepare_dataset
        loss_type beta use_weighting precompute_ref_log_probs force_use_ref_model
        max_prompt_length max_completion_length num_generations num_generations_eval generation_batch_size
        steps_per_generation generation_kwargs.max_new_tokens generation_kwargs.max_tokens
        use_vllm vllm_mode vllm_gpu_memory_utilization vllm_max_model_length vllm_tensor_parallel_size
        reward_funcs reward_model_name_or_path teacher_model_name_or_path
        accelerate_config config_file num_processes nproc_per_node nnodes",
    saves: "activation_offloading use_bnb_nested_quant vllm_enable_sleep_mode use_liger_loss use_logits_to_keep reference_free",
    no_memory: "
        trust_remote_code lora_alpha use_rslora bnb_4bit_quant_type bnb_4bit_quant_storage bnb_4bit_compute_dtype
        dataset_name dataset_config dataset_train_split dataset_test_split dataset_streaming dataset_num_proc
        dataset_text_field dataset_kwargs.add_special_tokens dataset_kwargs.append_concat_token datasets streaming
        test_split_size shuffle_dataset ignore_bias_buffers eos_token pad_token truncation_mode eval_packing
        completion_only_loss assistant_only_loss chat_template_kwargs router_aux_loss_coef disable_dropout
        loss_weights ld_alpha f_divergence_type f_alpha_divergence_coef label_smoothing discopop_tau rpo_alpha
        sync_ref_model ref_model_mixup_alpha ref_model_sync_steps model_adapter_name ref_adapter_name
        desirable_weight undesirable_weight cpo_alpha simpo_gamma alpha padding_value label_pad_token_id is_encoder_decoder
        center_rewards_coefficient
        temperature top_p top_k min_p repetition_penalty cache_implementation ds3_gather_for_generation
        generation_kwargs.stop* generation_kwargs.min_* generation_kwargs.*_token_id generation_kwargs.*_penalty
        generation_kwargs.seed generation_kwargs.suppress_tokens
        vllm_model_impl vllm_structured_outputs_regex vllm_guided_decoding_regex vllm_server_* vllm_group_port
        vllm_importance_sampling_* vllm_device vllm_dtype vllm_enable_prefix_caching
        num_iterations epsilon epsilon_high delta sapo_* vespo_* importance_sampling_level reward_weights reward_clip_range
        multi_objective_aggregation scale_rewards normalize_advantages mask_truncated_completions top_entropy_quantile
        entropy_* use_adaptive_entropy off_policy_mask_threshold use_bias_correction_kl
        log_completions* log_multimodal log_unique_prompts num_completions_to_print teacher_model_revision
        defaults hydra env num_machines machine_rank node_rank main_process_* master_* rdzv_*",
    refused: &[
        Uncounted("distillation as in GKD", Present, &["lmbda", "seq_kd"]),
        Uncounted("training on generated text, as in PPO or online DPO", Present, &[
            "max_new_tokens", "missing_eos_penalty", "judge", "num_ppo_epochs", "response_length", "kl_coef", "cliprange*",
            "reward_model_path", "sft_model_path",
        ]),
        Uncounted("calling tools, whose replies have no limit", Present, &["max_tool_calling_iterations"]),
        Uncounted("a cache that fills the card", InUse, &[
            "use_transformers_paged", "use_transformers_continuous_batching", "transformers_continuous_batching_config",
        ]),
        Uncounted("a head in fp32", InUse, &["cast_lm_head_to_fp32"]),
        Uncounted("a pass with a batch of its own", InUse, &["precompute_ref_batch_size"]),
        // TRL trains the embeddings of the tokens that a template adds, and the whole head with them.
        Uncounted("training tokens beside the adapters", WithAdapters, &["chat_template_path"]),
        Uncounted("fp8", Mentions(&["fp8"]), &["mixed_precision"]),
        Uncounted("a changed model", SAME_MODEL, &["model_init_kwargs", "teacher_model_init_kwargs"]),
        Uncounted("generation during evaluation", Evaluating, &["generate_during_eval"]),
    ],
};

/// transformers' examples, the alignment handbook, open-r1, and peft's own arguments in a section.
#[rustfmt::skip]
pub(super) const SCRIPTS: Table = Table {
    counted: "
        config_name model_name model_id base_model model model.name model.name_or_path
        max_source_length block_size model_max_length max_seq_len max_input_length seq_length seq_len max_target_length
        eval_max_length eval_max_seq_length max_eval_length val_max_target_length
        use_lora lora_enable lora.enable lora.enabled peft.enable peft.enabled lora_rank lora.r lora_config.r peft_config.r
        lora.dropout target_modules lora_targets dora lora_use_dora modules_to_save additional_target target_parameters optimizer
        image_size max_pixels image_max_pixels ref_model_name_or_path",
    saves: "freeze_vision* freeze_vit freeze_feature_encoder bnb_4bit_use_double_quant",
    no_memory: "
        tokenizer_name tokenizer_name_or_path use_fast_tokenizer use_slow_tokenizer cache_dir token low_cpu_mem_usage
        ignore_mismatched_sizes use_flash_attention_2 task_name task_type bias init_lora_weights lora.alpha
        dataset_config_name train_file validation_file test_file data_path data_dir data_files text_column summary_column
        max_train_samples max_eval_samples max_predict_samples validation_split_percentage preprocessing_num_workers
        overwrite_cache keep_linebreaks pad_to_max_length line_by_line mlm_probability source_prefix source_lang target_lang
        ignore_pad_token_for_loss num_beams doc_stride min_pixels image_min_pixels
        dataset_mixer dataset_mixture dataset_splits dataset_configs dataset_prompt_column chat_template system_prompt
        truncation_side auto_insert_empty_system_msg benchmarks callbacks overwrite_hub_revision push_to_hub_revision wandb_*
        cosine_* repetition_n_grams repetition_max_penalty code_* parallel_code_exec_per_proc e2b_router_url
        morph_router_url ioi_provider max_completion_len soft_punish_cache",
    refused: &[
        Uncounted("a moving average of the weights", InUse, &["use_ema", "ema", "ema_decay"]),
        Uncounted("a method other than LoRA", Unless(&["lora", "qlora", "full"]), &[
            "peft_type", "peft_method", "train_type", "tuner_type",
        ]),
        Uncounted("training whole layers beside the adapters", WithAdapters, &["trainable_params"]),
        Uncounted("training tokens beside the adapters", WithAdapters, &["*trainable_token_indices"]),
        Uncounted("a rank for each layer", WithAdapters, &["*rank_pattern"]),
        Uncounted("repeating layers", WithAdapters, &["*layer_replication"]),
        Uncounted("leaving layers unquantised", WithAdapters, &["llm_int8_skip_modules", "llm_int8_has_fp16_weight"]),
        Uncounted("a changed model", InUse, &["config_overrides"]),
        Uncounted("a changed model", SAME_MODEL, &["model_kwargs"]),
        Uncounted("a copy of an expert for each token", GROUPED_EXPERTS, &["experts_implementation"]),
    ],
};
