"""What a transformers config or a loaded model says of itself, for an estimate."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .._bridge.errors import UsageError

PRECISIONS = {"torch.float32": "fp32", "torch.bfloat16": "bf16", "torch.float16": "fp16"}
# Settings of peft that take memory, and that an estimate does not count.
UNCOUNTED = ("rank_pattern", "target_parameters", "trainable_token_indices")


class UncountedError(UsageError):
    """The module has something that its config does not tell, and that only a trace or a trial would count."""


def has_config(model: Any) -> bool:
    return isinstance(model, Mapping) or hasattr(getattr(model, "config", model), "model_type")


def write_config(fields: dict[str, Any], folder: str) -> Path:
    path = Path(folder, "config.json")
    path.write_text(json.dumps(fields, default=str), encoding="utf-8")
    return path


def config_of(model: Any) -> dict[str, Any]:
    if isinstance(model, Mapping):
        return dict(model)
    config = getattr(model, "config", model)
    if not hasattr(config, "to_dict"):
        raise UsageError(f"a {type(model).__name__} has no transformers config to estimate from; measure it with find")
    model = model.get_base_model() if hasattr(model, "get_base_model") else model
    return {**config.to_dict(), **({} if config is model else {"architectures": [type(model).__name__]})}


def run_of(model: Any) -> dict[str, Any]:
    """The settings that a loaded model has, whatever its config says."""
    if not hasattr(model, "parameters"):
        return {}
    is_eager = getattr(model.config, "_attn_implementation", None) == "eager"
    settings = {"precision": precision_of(model), "attention": "eager" if is_eager else None, **adapters_of(model)}
    return {name: value for name, value in settings.items() if value is not None}


def precision_of(model: Any) -> str | None:
    """That of most of the weights: norms and adapters are often wider than the rest."""
    if getattr(model, "is_quantized", False):
        return None
    counts: Counter[str] = Counter()
    for weight in model.parameters():
        counts[str(weight.dtype)] += weight.numel()
    dtype = counts.most_common(1)[0][0]
    if dtype not in PRECISIONS:
        raise UncountedError(f"a model in {dtype} cannot be estimated; measure it with find")
    return PRECISIONS[dtype]


def adapters_of(model: Any) -> dict[str, Any]:
    configs = list(getattr(model, "peft_config", {}).values())
    if not configs:
        return {}
    lora = configs[0]
    uncounted = [name for name in UNCOUNTED if getattr(lora, name, None)]
    if len(configs) > 1 or lora.peft_type != "LORA" or uncounted:
        what = f"peft's `{uncounted[0]}`" if uncounted else "anything but one LoRA adapter"
        raise UncountedError(f"an estimate does not count {what}; measure the model with find")
    targets = [lora.target_modules] if isinstance(lora.target_modules, str) else sorted(lora.target_modules)
    return {
        "lora_rank": lora.r,
        "lora_targets": targets,
        "lora_dropout": lora.lora_dropout,
        "dora": lora.use_dora or None,
        "modules_to_save": lora.modules_to_save or None,
    }
