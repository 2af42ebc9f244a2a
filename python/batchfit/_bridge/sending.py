"""Sends the caller's model and callables to a worker, without changing them."""

import base64
import io
import os
import sys
from typing import Any

from .errors import UsageError

WEIGHT_RANGE = 0.02


def import_path() -> list[str]:
    """Where the worker finds what is pickled by name."""
    return [os.path.abspath(folder) for folder in sys.path]


def pickled(parts: dict[str, Any]) -> str:
    """Lambdas, closures and what a notebook defines go by value. Weights go as their shapes alone."""
    import cloudpickle

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            torch = sys.modules.get("torch")
            if torch and type(value) is torch.nn.Parameter and value.is_floating_point():
                return random_weight, (tuple(value.shape), value.dtype, value.requires_grad)
            return super().reducer_override(value)

    stream = io.BytesIO()
    try:
        Pickler(stream).dump(parts)
    except Exception as error:
        raise UsageError(
            f"the model or a callable cannot be sent to a worker process ({type(error).__name__}: {error}); "
            "give a function that builds the model, and opens what it needs, inside itself"
        ) from error
    return base64.b64encode(stream.getvalue()).decode()


def random_weight(shape: tuple[int, ...], dtype: Any, requires_grad: bool) -> Any:
    import torch

    return torch.nn.Parameter(torch.empty(shape, dtype=dtype).uniform_(0, WEIGHT_RANGE), requires_grad)
