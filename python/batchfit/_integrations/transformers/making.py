"""Makes a fresh trainer for each trial, in the worker: a copy of the caller's, or one from their arguments."""

from __future__ import annotations

import copy
import os
from dataclasses import dataclass
from typing import Any

from ..bench import Bench, without_writes
from ..copies import is_tokenizer, private_copy


def travelling_arguments(args: Any) -> Any:
    """A copy for one process, which reports to nobody and saves nothing."""
    args = copy.copy(args)
    vars(args).pop("_setup_devices", None)
    args.accelerator_config = copy.copy(args.accelerator_config)
    vars(args.accelerator_config).update(use_configured_state=False, split_batches=False, dispatch_batches=False)
    if accumulation := args.accelerator_config.gradient_accumulation_kwargs:
        # A constructor writes `num_steps` there, and the next refuses it.
        kept = {name: value for name, value in accumulation.items() if name != "num_steps"}
        args.accelerator_config.gradient_accumulation_kwargs = kept
    # The worker shards the model itself.
    parallel = ("distributed_state", "deepspeed", "deepspeed_plugin", "hf_deepspeed_config", "fsdp_plugin_args")
    vars(args).update(dict.fromkeys([*parallel, "parallelism_config", "ddp_backend"]), fsdp=[], local_rank=-1)
    vars(args).update(report_to=[], push_to_hub=False, disable_tqdm=True, enable_jit_checkpoint=False)
    vars(args).update(auto_find_batch_size=False, eval_on_start=False, load_best_model_at_end=False)
    return args


def is_only_for_reports(callback: Any) -> bool:
    """Those of transformers log, show progress or stop early, and hold no tensors."""
    kinds = [kind for kind in type(callback).__mro__ if kind.__name__ not in ("TrainerCallback", "ExportableState")]
    return any(kind.__module__.partition(".")[0] == "transformers" for kind in kinds)


@dataclass(frozen=True)
class Copied:
    trainer: Any

    def make(self, bench: Bench, folder: str, sizes: dict[str, int]) -> Any:
        from transformers import TrainerCallback

        trainer = private_copy(self.trainer, is_tokenizer)
        place(trainer.args, bench, folder, sizes)
        # Callbacks may hold the accelerator too, so the one that was sent blank is filled in.
        blank = trainer.accelerator
        trainer.model_init = trainer.deepspeed = trainer.lr_scheduler = None
        trainer.model_wrapped = bench.model
        trainer.create_accelerator_and_postprocess()
        blank.__dict__ = vars(trainer.accelerator)
        hooks = [name for name in vars(TrainerCallback) if name.startswith("on_")]
        handler = trainer.callback_handler
        handler.callbacks = [without_writes(callback, hooks) for callback in handler.callbacks if callback is not None]
        return trainer


@dataclass(frozen=True)
class FromArguments:
    args: Any
    # Whether the caller named an optimizer in place of the one in `args`.
    has_other_optimizer: bool

    def make(self, bench: Bench, folder: str, sizes: dict[str, int]) -> Any:
        from transformers import Seq2SeqTrainer, Trainer

        args = place(copy.deepcopy(self.args), bench, folder, sizes)
        optimizers = (bench.optimizer() if self.has_other_optimizer else None, None)
        # The trainer generates only if there is a metric to give the result to.
        generates = getattr(args, "predict_with_generate", False)
        kind, metric = (Seq2SeqTrainer, lambda *_, **__: {}) if generates else (Trainer, None)
        # The trial brings the loaders. The constructor only checks that there is data.
        trainer = kind(
            bench.model, args, train_dataset=[], eval_dataset=[], compute_metrics=metric, optimizers=optimizers
        )
        trainer.callback_handler.callbacks = []
        return trainer


def place(args: Any, bench: Bench, folder: str, sizes: dict[str, int]) -> Any:
    """Points the arguments, and with them accelerate, at the trial's one device."""
    # Before version 5, transformers tells accelerate the precision in this way.
    os.environ["ACCELERATE_MIXED_PRECISION"] = getattr(args, "mixed_precision", None) or precision_of(args)
    os.environ["ACCELERATE_TORCH_DEVICE"] = str(bench.device)
    vars(args).update(sizes, output_dir=folder, use_cpu=bench.device.type == "cpu")
    if args._setup_devices.type == "cuda":
        import torch

        torch.cuda.set_device(bench.device)
    vars(args).update(_setup_devices=bench.device, _n_gpu=int(bench.device.type != "cpu"))
    return args


def precision_of(args: Any) -> str:
    return "bf16" if args.bf16 else "fp16" if args.fp16 else os.environ.get("ACCELERATE_MIXED_PRECISION", "no")
