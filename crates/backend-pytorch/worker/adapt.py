"""Prepares a built model for the step: checkpointing, LoRA and the optimizer."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from .job import Job, UsageError, need, too_old
from .signature import first_of

# Small enough that steps on random data leave the weights finite.
LEARNING_RATE = 1e-7
BITSANDBYTES = {"adamw-8bit": "AdamW8bit", "adamw-32bit": "AdamW32bit", "ademamix": "AdEMAMix"}


def adapt(job: Job, model: torch.nn.Module) -> torch.nn.Module:
    if job.mode == "train" and is_fixed_in_evaluation(model):
        raise UsageError(
            "the TorchScript module was saved in evaluation mode and cannot leave it, so its trials would lack dropout "
            "and take less memory than training; trace it after `model.train()`, or use the mode `infer`"
        )
    if (job.checkpointing or job.checkpoint_every) and job.mode == "train":
        enable_checkpointing(model, job.checkpoint_every or 1)
    if job.lora_rank:
        peft = need("peft", "LoRA")
        if job.mode == "train" and getattr(model, "is_quantized", False) and not job.no_upcast:
            model = peft.prepare_model_for_kbit_training(model, use_gradient_checkpointing=False)
        tensors = [target for target in job.lora_targets or [] if is_experts_tensor(target)]
        layers = [target for target in job.lora_targets or [] if target not in tensors]
        try:
            config = peft.LoraConfig(
                r=job.lora_rank,
                target_modules=peft_targets(layers) or ([] if tensors else None),
                target_parameters=tensors or None,
                lora_dropout=job.lora_dropout,
                use_dora=job.dora,
                modules_to_save=job.modules_to_save or None,
            )
            model = peft.get_peft_model(model, config)
        except (ValueError, re.error) as error:
            known = {name.rpartition(".")[2] for name, layer in model.named_modules() if is_linear(layer)}
            raise UsageError(f"{error}\nGive LoRA targets among {', '.join(sorted(known))}") from None
    return model.train(job.mode == "train")


def enable_checkpointing(model: torch.nn.Module, every: int) -> None:
    # transformers is renaming it.
    enable = first_of(model, "activation_checkpointing_enable", "gradient_checkpointing_enable")
    # diffusers' and timm's.
    enable_all = first_of(model, "enable_gradient_checkpointing", "set_grad_checkpointing")
    if enable is None and enable_all is None:
        raise UsageError(f"{type(model).__name__} has no switch for checkpointing; checkpoint in its forward")
    if every > 1 and (enable is None or "every_n_layers" not in inspect.signature(enable).parameters):
        raise UsageError("this version of the model's library checkpoints all blocks or none; drop --checkpoint-every")
    if enable:
        enable({"use_reentrant": False}, **({"every_n_layers": every} if every > 1 else {}))
    else:
        enable_all()


def is_regex(target: str) -> bool:
    return any(mark in target for mark in "*+?()[]{|\\^$")


def is_experts_tensor(target: str) -> bool:
    return target.split(".")[-2:-1] == ["experts"] and not is_regex(target)


def peft_targets(targets: list[str]) -> str | list[str] | None:
    """peft takes a list of names, or one text: a regex, or `all-linear`."""
    if targets == ["all-linear"]:
        return targets[0]
    if any(map(is_regex, targets)):
        return "|".join(each if is_regex(each) else rf"(.*\.)?{re.escape(each)}" for each in targets)
    return targets or None


def is_fixed_in_evaluation(model: torch.nn.Module) -> bool:
    """A trace has the mode that it was made in built into its code, and so never reads `training`."""
    if not isinstance(model, torch.jit.ScriptModule) or getattr(model, "training", True):
        return False
    return 'prim::GetAttr[name="training"]' not in str(model.inlined_graph)


def is_linear(layer: torch.nn.Module) -> bool:
    return isinstance(layer, torch.nn.Linear) or type(layer).__name__ == "Conv1D"


def optimizer_named(name: str) -> Callable[..., Any]:
    if name in BITSANDBYTES:
        return partial(getattr(need("bitsandbytes", name).optim, BITSANDBYTES[name]), lr=LEARNING_RATE)
    if name == "adafactor":
        if not hasattr(torch.optim, "Adafactor"):
            raise too_old("torch", "Adafactor")
        return partial(torch.optim.Adafactor, lr=LEARNING_RATE)
    if name in ("sgd", "sgd-momentum"):
        return partial(torch.optim.SGD, lr=LEARNING_RATE, momentum=0.9 if name == "sgd-momentum" else 0)
    return partial(torch.optim.AdamW, lr=LEARNING_RATE, fused=True if name == "adamw-fused" else None)
