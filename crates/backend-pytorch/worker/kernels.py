"""What each traced operator asks of a device. The estimator makes a time of that."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch.utils.flop_counter import flop_registry

# These only make room, or look rows up, and so leave most of what they are given unread.
UNREAD = ("empty", "embedding", "index", "gather", "nll_loss", "_like", "new_")
# As the estimator's `Math` has them, by a word of the operator's name.
MATHS = {"convolution": "convolution", "flash": "flash_attention", "attention": "efficient_attention"}


class Kernel(NamedTuple):
    bytes: int
    flops: float
    math: str
    width: int


def kernel_of(call: tuple[Any, Any, dict[str, Any]], given: list[torch.Tensor], result: Any, made: list[Any]) -> Kernel:
    operator, args, kwargs = call
    name = operator.__name__
    read = [] if any(word in name for word in UNREAD) else given
    # An expanded tensor is larger than what it is stored in.
    moved = sum(
        min(tensor.nbytes, tensor.untyped_storage().nbytes()) for tensor in (*read, *made) if not tensor.is_meta
    )
    formula = flop_registry.get(operator.overloadpacket)
    if formula is None:
        return Kernel(moved, 0, "product", 0)
    named = {**dict(zip((each.name for each in operator._schema.arguments), args, strict=False)), **kwargs}
    try:
        flops = formula(*args, **kwargs, out_val=result)
    except (AssertionError, RuntimeError, TypeError, ValueError):
        # torch's formulas refuse some shapes that the operators take. A time is not worth losing the trace for.
        flops = 0
    math = next((math for word, math in MATHS.items() if word in name), "product")
    return Kernel(moved, flops / 2 if named.get("is_causal") else flops, math, given[0].element_size())
