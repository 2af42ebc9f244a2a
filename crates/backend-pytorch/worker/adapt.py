"""Prepares a built model for the step: checkpointing, LoRA and the optimizer."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from .job import Job, UsageError, need
from .signature import first_of

# Small enough that steps on random data leave the weights finite.
LEARNING_RATE = 1e-7


def adapt(job: Job, model: torch.nn.Module) -> torch.nn.Module:
    if job.checkpointing and job.mode == "train":
        # transformers is renaming it.
        enable = first_of(model, "activation_checkpointing_enable", "gradient_checkpointing_enable")
        if enable is None:
            raise UsageError(f"{type(model).__name__} has no switch for checkpointing; checkpoint in its forward")
        enable({"use_reentrant": False})
    if job.lora_rank:
        peft = need("peft", "LoRA")
        targets = "all-linear" if job.lora_targets == ["all-linear"] else job.lora_targets or None
        try:
            model = peft.get_peft_model(model, peft.LoraConfig(r=job.lora_rank, target_modules=targets))
        except ValueError as error:
            layers = {name.rpartition(".")[2] for name, layer in model.named_modules() if is_linear(layer)}
            raise UsageError(f"{error}\nGive LoRA targets among {', '.join(sorted(layers))}") from None
    return model.train(job.mode == "train")


def is_linear(layer: torch.nn.Module) -> bool:
    return isinstance(layer, torch.nn.Linear) or type(layer).__name__ == "Conv1D"


def optimizer_named(name: str) -> Callable[..., Any]:
    if name == "adamw-8bit":
        return partial(need("bitsandbytes", name).optim.AdamW8bit, lr=LEARNING_RATE)
    if name == "adafactor":
        return partial(torch.optim.Adafactor, lr=LEARNING_RATE)
    if name == "sgd":
        return partial(torch.optim.SGD, lr=LEARNING_RATE)
    return partial(torch.optim.AdamW, lr=LEARNING_RATE, fused=True if name == "adamw-fused" else None)
