//! What LLaMA-Factory 0.9.5's own keys do to memory. It takes transformers' `TrainingArguments` too.

use crate::layout::accounting::Table;
use crate::layout::uncounted::Uncounted;
use crate::layout::uncounted::When::{InUse, Mentions};

#[rustfmt::skip]
pub(super) const TABLE: Table = Table {
    counted: "
        model_name_or_path model_revision adapter_name_or_path create_new_adapter stage pref_loss finetuning_type cutoff_len
        lora_rank lora_target lora_dropout use_dora additional_target oft_block_size oft_target
        resize_vocab add_tokens add_special_tokens new_special_tokens_config
        quantization_bit quantization_method pure_bf16 upcast_layernorm fp8 flash_attn disable_gradient_checkpointing
        enable_liger_kernel use_dft_loss use_eaft_loss use_asft_loss image_max_pixels ref_model packing neat_packing",
    saves: "
        use_galore use_apollo use_badam use_adam_mini use_muon use_unsloth use_unsloth_gc use_v1_kernels use_kt use_llama_pro
        double_quantization freeze_vision_tower freeze_multi_modal_projector freeze_language_model
        ref_model_quantization_bit quantization_device_map",
    no_memory: "
        template dataset eval_dataset dataset_dir media_dir tokenized_path data_shared_file_system train_on_prompt
        mask_history streaming buffer_size mix_strategy interleave_probs overwrite_cache preprocessing_* max_samples val_size
        eval_on_each_dataset eval_num_beams ignore_pad_token_for_loss tool_format default_system enable_thinking
        preserve_thinking disable_shuffling
        cache_dir adapter_folder use_fast_tokenizer split_special_tokens init_special_tokens low_cpu_mem_usage rope_scaling
        moe_aux_loss_coef use_reentrant_gc upcast_lmhead_output train_from_scratch trust_remote_code print_param_status
        *_hub_token infer_backend infer_dtype offload_folder use_kv_cache quantization_type
        image_min_pixels video_* audio_sampling_rate
        lora_alpha loraplus_* use_rslora pissa_* module_dropout freeze_trainable_* freeze_extra_modules
        galore_* apollo_* badam_* eaft_alpha asft_alpha fp8_* kt_*
        pref_beta pref_ftx pref_bco_weight dpo_label_smoothing kto_*_weight simpo_gamma ld_alpha ref_model_adapters
        do_sample temperature top_p top_k num_beams max_length max_new_tokens repetition_penalty length_penalty
        skip_special_tokens export_* vllm_* sglang_*
        compute_accuracy early_stopping_steps plot_loss include_effective_tokens_per_second use_swanlab swanlab_*
        enable_torch_profiler profiler_* profile_modules ray_* resources_per_worker placement_strategy master_addr master_port",
    refused: &[
        Uncounted("another training engine", InUse, &[
            "use_mca", "use_hyper_parallel", "pipeline_model_parallel_size", "tensor_model_parallel_size",
        ]),
        Uncounted("further experts on the GPU", InUse, &["kt_use_lora_experts"]),
        Uncounted("OFT by its number of blocks", InUse, &["oft_rank"]),
        Uncounted("several crops of an image", InUse, &["image_do_pan_and_scan", "crop_to_patches"]),
        Uncounted("video or audio", InUse, &["use_audio_in_video"]),
        Uncounted("video or audio", Mentions(&["video", "audio"]), &["dataset", "template"]),
        Uncounted("a changed model", InUse, &["mixture_of_depths", "shift_attn"]),
    ],
};
