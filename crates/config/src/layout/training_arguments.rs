//! transformers' `TrainingArguments`, as of 5.27 and with the keys that it has dropped since 4.40. Several tools take them.

use super::accounting::Table;
use super::keys::{Found, Keys};
use super::uncounted::When::{Evaluating, InUse};
use super::uncounted::{NO_CUDA_GRAPHS, Uncounted};

pub(super) const BATCH: &str = "per_device_train_batch_size";
pub(super) const EVALUATION: &str = "per_device_eval_batch_size";
pub(super) const CHECKPOINTING: [&str; 2] = ["activation_checkpointing", "gradient_checkpointing"];

#[rustfmt::skip]
pub(super) const TABLE: Table = Table {
    counted: "
        per_device_train_batch_size per_device_eval_batch_size gradient_accumulation_steps optim optim_args bf16 fp16
        activation_checkpointing gradient_checkpointing activation_checkpointing_kwargs.every_n_layers
        gradient_checkpointing_kwargs.every_n_layers use_liger_kernel liger_kernel_config label_smoothing_factor deepspeed
        fsdp fsdp_config parallelism_config.*_size accelerator_config.gradient_accumulation_kwargs
        accelerator_config.gradient_accumulation_kwargs.sync_each_batch",
    saves: "
        activation_checkpointing_kwargs.offload gradient_checkpointing_kwargs.offload auto_find_batch_size
        accelerator_config.split_batches",
    no_memory: "
        output_dir overwrite_output_dir run_name project seed data_seed full_determinism debug local_rank use_cpu no_cuda
        do_train do_eval do_predict resume_from_checkpoint ignore_data_skip restore_callback_states_from_checkpoint
        num_train_epochs max_steps learning_rate lr_scheduler_type lr_scheduler_kwargs warmup_steps warmup_ratio weight_decay
        adam_beta1 adam_beta2 adam_epsilon optim_target_modules max_grad_norm average_tokens_across_devices
        neftune_noise_alpha tf32 bf16_full_eval fp16_full_eval fp16_opt_level half_precision_backend use_cache
        torch_compile torch_compile_backend torch_empty_cache_steps
        activation_checkpointing_kwargs.use_reentrant activation_checkpointing_kwargs.preserve_rng_state
        activation_checkpointing_kwargs.determinism_check gradient_checkpointing_kwargs.use_reentrant
        gradient_checkpointing_kwargs.preserve_rng_state gradient_checkpointing_kwargs.determinism_check
        logging_* log_level log_level_replica log_on_each_node disable_tqdm report_to trackio_* skip_memory_metrics
        include_num_input_tokens_seen include_tokens_per_second
        eval_strategy evaluation_strategy eval_steps eval_delay eval_on_start eval_do_concat_batches eval_use_gather_object
        eval_accumulation_steps prediction_loss_only include_for_metrics include_inputs_for_metrics batch_eval_metrics
        load_best_model_at_end metric_for_best_model greater_is_better
        save_* enable_jit_checkpoint push_to_hub hub_*
        dataloader_* remove_unused_columns label_names train_sampling_strategy group_by_length length_column_name
        sortish_sampler generation_max_length generation_num_beams generation_config
        ddp_* fsdp_transformer_layer_cls_to_wrap fsdp_min_num_params parallelism_config.*_comm_strategy
        accelerator_config accelerator_config.dispatch_batches accelerator_config.even_batches
        accelerator_config.use_seedable_sampler accelerator_config.non_blocking accelerator_config.use_configured_state
        accelerator_config.gradient_accumulation_kwargs.adjust_scheduler
        accelerator_config.gradient_accumulation_kwargs.sync_with_dataloader",
    refused: &[
        Uncounted("CUDA graphs", NO_CUDA_GRAPHS, &["torch_compile_mode"]),
        Uncounted("generation during evaluation", Evaluating, &["predict_with_generate"]),
        Uncounted("a TPU", InUse, &["tpu_num_cores"]),
    ],
};

/// How many layers lie from one that is checkpointed to the next, unless all are.
pub(super) fn checkpoint_every(keys: &Keys<'_>) -> Found<u64> {
    let names = ["activation_checkpointing_kwargs.every_n_layers", "gradient_checkpointing_kwargs.every_n_layers"];
    Ok(keys.positive(&names)?.filter(|step| step.value > 1))
}

/// Label smoothing makes the loss outside the model, from a shifted copy of the logits and a negated one of their logarithms.
pub(super) fn smoothing_copies(keys: &Keys<'_>) -> u64 {
    if keys.in_use(&["label_smoothing_factor"]).is_some() { 2 } else { 0 }
}

/// Whether `use_liger_kernel` replaces the loss.
pub(super) fn fuses_with_liger(keys: &Keys<'_>) -> Found<bool> {
    let is_off = keys.flag(&["liger_kernel_config.fused_linear_cross_entropy"])?.is_some_and(|flag| !flag.value);
    Ok(keys.if_on(&["use_liger_kernel"], true)?.filter(|_| !is_off && smoothing_copies(keys) == 0))
}
