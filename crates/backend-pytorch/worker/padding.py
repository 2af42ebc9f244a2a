"""Makes a batch of text a padded one. transformers drops a mask that hides nothing, and attention then takes less."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from .signature import is_transformers, parameters_of

MASK = "attention_mask"


def padded(batch: Any, model: torch.nn.Module, on_the_left: bool) -> Any:
    """Hides one token of one row, unless the batch's mask hides some already."""
    if not isinstance(batch, Mapping):
        return batch
    mask = batch.get(MASK)
    if mask is None and "input_ids" in batch and "position_ids" not in batch and takes_mask(model):
        mask = torch.ones_like(batch["input_ids"])
    if not isinstance(mask, torch.Tensor) or mask.dim() < 2 or mask.shape[-1] < 2 or not mask.all():
        return batch
    mask = mask.clone()
    mask[0, ..., 0 if on_the_left else -1] = 0
    return {**batch, MASK: mask}


def takes_mask(model: torch.nn.Module) -> bool:
    return is_transformers(model) and any(parameter.name == MASK for parameter in parameters_of(model))
