"""Reads the counts that a model keeps. One that counts its steps may take more memory only every so many of them."""

from __future__ import annotations

import contextlib
import inspect
import itertools
from collections import deque
from collections.abc import Iterator
from typing import Any

import torch

# A count may hide in a short list or a dict. A longer one is only measured.
MOST_ITEMS = 16
# Batch norm counts its batches only to average over them.
HARMLESS = {"num_batches_tracked"}


def counts(model: torch.nn.Module) -> list[object]:
    """A value for each of the model's variables. They differ after a step if the model has counted it."""
    modules = list(model.modules())
    own = [vars(module) for module in modules] + [dict(module.named_buffers(recurse=False)) for module in modules]
    shared = [names for kind in dict.fromkeys(map(type, modules)) for names in variables_of(kind)]
    return [count_in(value) for names in own + shared for name, value in names.items() if name not in HARMLESS]


def variables_of(kind: type[torch.nn.Module]) -> Iterator[Any]:
    """The class's attributes, and what its `forward` reaches outside itself."""
    yield vars(kind)
    forward = inspect.unwrap(kind.forward)
    if inspect.isfunction(forward):
        yield {name: forward.__globals__.get(name) for name in forward.__code__.co_names}
        for cell in forward.__closure__ or ():
            # A variable that was never assigned has no contents.
            with contextlib.suppress(ValueError):
                yield {"": cell.cell_contents}


def count_in(value: Any) -> object:
    if isinstance(value, (int, itertools.count)):
        return repr(value)
    if type(value) is torch.Tensor and value.numel() == 1 and not value.is_meta:
        return repr(value.item())
    if isinstance(value, (list, deque, dict)):
        items = itertools.islice(value.values() if isinstance(value, dict) else value, MOST_ITEMS)
        return len(value), [item for item in items if isinstance(item, int)]
    return None
