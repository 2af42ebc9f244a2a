//! What the keys of Soup 0.77 do to memory. Those of the tasks that are refused, such as GRPO, are not listed.

use crate::layout::accounting::Table;
use crate::layout::uncounted::Uncounted;
use crate::layout::uncounted::When::{InUse, Mentions, Unless, WithAdapters};

#[rustfmt::skip]
pub(super) const TABLE: Table = Table {
    counted: "
        base task modality data.max_length data.image_max_pixels
        training.batch_size training.auto_batch_size_strategy training.gradient_accumulation_steps training.quantization
        training.quantization_aware training.load_in_8bit training.load_in_16bit training.optimizer
        training.gradient_checkpointing training.classifier_lora training.use_liger training.use_flash_attn training.packing
        training.lora.r training.lora.dropout training.lora.target_modules training.lora.target_parameters
        training.lora.modules_to_save training.lora.use_dora
        lora.r lora.dropout lora.target_modules lora.target_parameters lora.modules_to_save lora.use_dora",
    saves: "
        training.use_cut_ce training.use_galore training.use_lorafa training.fast_lora training.activation_offloading
        training.stream_layers training.unfrozen_parameters training.lisa_enabled training.freeze_layers
        training.freeze_ratio training.freeze_trainable_layers training.bnb_4bit_use_double_quant training.moe_expert_quant
        training.quantize_ref_model training.use_ring_attention",
    no_memory: "
        output experiment_name eval advise
        data.train data.val data.format data.val_split data.train_on_* data.chat_template data.raft_* data.replay*
        data.tokenized_path data.streaming data.buffer_size data.shards data.interleave data.mask_history
        data.eval_on_each_dataset data.split_thinking data.image_dir data.image_min_pixels data.image_resize_algorithm
        data.video_fps data.video_maxlen data.extend_conversation data.remove_unused_columns data.prompt_strategy
        training.epochs training.lr training.lr_groups training.seed training.data_seed training.warmup_*
        training.weight_decay training.max_grad_norm training.scheduler training.save_steps training.logging_steps
        training.eval_steps training.hub training.gptq_disable_exllama training.bnb_4bit_quant_storage training.llm_int8
        training.fp8_recipe training.auto_mixed_precision training.*_beta training.dpo_beta_* training.dpo_ref_regen_epochs
        training.simpo_gamma training.cpo_alpha training.ipo_tau training.preference_loss training.num_labels
        training.classifier_kind training.label_names training.reasoning_effort training.train_on_eot
        training.loraplus_lr_ratio training.galore_* training.moe_aux_loss_coeff training.rope_scaling_type training.yarn_*
        training.kernel_auto_compose training.neftune_alpha training.curriculum* training.loss_watchdog*
        training.loss_spike_* training.rewind_log training.relora_* training.convergence_* training.grad_accum_*
        training.lisa_* training.stream_* training.forgetting_* training.checkpoint_* training.early_stop_*
        training.eval_gate training.lora.alpha training.lora.alpha_pattern training.lora.use_rslora training.lora.use_olora
        training.lora.init_strategy training.lora.loftq_*
        lora.alpha lora.alpha_pattern lora.use_rslora lora.use_olora lora.init_strategy lora.loftq_*",
    refused: &[
        Uncounted("a backend other than transformers", Unless(&["transformers"]), &["backend"]),
        Uncounted("VeRA", WithAdapters, &["training.lora.use_vera", "lora.use_vera"]),
        Uncounted("training whole layers beside the adapters", WithAdapters, &[
            "training.train_router_only", "data.add_new_tokens", "data.new_special_tokens", "data.resize_vocab",
        ]),
        Uncounted("LoRA on experts in a way of its own", WithAdapters, &["training.moe_lora"]),
        Uncounted("a rank for each layer", WithAdapters, &["training.lora.rank_pattern", "lora.rank_pattern"]),
        Uncounted("a pipeline of GPUs", Unless(&["data"]), &["training.parallelism"]),
        Uncounted("a second model", InUse, &[
            "training.teacher_model", "training.reward_model", "training.ref_model_ema_alpha",
        ]),
        Uncounted("video or audio", Unless(&["text", "vision"]), &["modality"]),
        Uncounted("video or audio", InUse, &["data.video_dir", "data.audio_dir"]),
        Uncounted("video or audio", Mentions(&["video", "audio", "asr"]), &["data.format"]),
        Uncounted("rows that are not cut", InUse, &["data.skip_prepare_dataset"]),
        Uncounted("attention or weights in fp8 or fp4", InUse, &["training.fp8_attention", "training.nvfp4"]),
        Uncounted("a changed model", InUse, &[
            "training.expand_layers", "training.use_mod", "training.use_longlora", "training.grace_codebook",
        ]),
        Uncounted("filling batches by their tokens", InUse, &["training.multipack"]),
        Uncounted("a loss that copies the logits", InUse, &["training.ebft_variant", "training.preference_loss_weights"]),
    ],
};
