"""Makes a trial's tensors, and hands a batch to the model."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from .job import UsageError
from .signature import parameters_of

TYPES = {
    "f64": "float64",
    "f32": "float32",
    "f16": "float16",
    "bf16": "bfloat16",
    "i64": "int64",
    "i32": "int32",
    "i16": "int16",
    "i8": "int8",
    "u8": "uint8",
    "u32": "uint32",
    "bool": "bool",
}


def make(described: dict[str, Any], device: torch.device, floats: torch.dtype) -> torch.Tensor:
    """`floats` stands in for f32, which is what a name implies where the model's own type is meant."""
    dtype = floats if described["dtype"] == "f32" else getattr(torch, TYPES[described["dtype"]])
    tensor, fill = torch.empty(described["shape"], dtype=dtype, device=device), described["fill"]
    if fill == "random" and dtype.is_floating_point:
        return tensor.uniform_()
    if fill == "positions":
        return tensor.copy_(torch.arange(tensor.shape[-1] if tensor.dim() else 1, device=device))
    if fill in ("ones", "zeros"):
        return tensor.fill_(fill == "ones")
    below = 2 if fill == "random" or dtype == torch.bool else fill["ids"]["below"]
    return tensor.random_(
        below if dtype.is_floating_point or dtype == torch.bool else min(below, torch.iinfo(dtype).max)
    )


def map_tensors(function: Callable[[torch.Tensor], torch.Tensor], value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return function(value)
    if isinstance(value, Mapping):
        return {name: map_tensors(function, item) for name, item in value.items()}
    if isinstance(value, (list, tuple)):
        items = [map_tensors(function, item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return value


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (Mapping, list, tuple)):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from tensors_in(item)
    elif hasattr(value, "__dataclass_fields__"):
        yield from tensors_in([getattr(value, name) for name in value.__dataclass_fields__])


def arguments(model: torch.nn.Module, batch: Any, has_own_loss: bool) -> tuple[list[Any], dict[str, Any]]:
    """What forward does not take is left for the caller's loss, as the targets of `(inputs, targets)` are."""
    parameters = parameters_of(model)
    names = [each.name for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
    takes_any_name = any(each.kind == each.VAR_KEYWORD for each in parameters)
    if isinstance(batch, Mapping):
        # Tensors of a spec that nothing gave a name are called x, or x0, x1 and so on.
        if not names and (not takes_any_name or all(name.rstrip("0123456789") == "x" for name in batch)):
            return list(batch.values()), {}
        unknown = [] if takes_any_name else [name for name in batch if name not in names]
        if unknown and not has_own_loss:
            raise UsageError(f"the model's forward has no parameter `{unknown[0]}`; it takes {', '.join(names)}")
        return [], {name: item for name, item in batch.items() if name not in unknown}
    if not isinstance(batch, (list, tuple)):
        return [batch], {}
    required = [each for each in parameters if each.default is each.empty and each.kind != each.VAR_KEYWORD]
    return list(batch[: max(len(required), 1)] if has_own_loss else batch), {}
