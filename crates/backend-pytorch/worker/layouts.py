"""What an operator would return, without running it. torch's fake tensors are asked, once for each kind of call."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch._subclasses.fake_tensor import DataDependentOutputException, DynamicOutputShapeException, FakeTensorMode
from torch.utils._pytree import tree_leaves, tree_map


class DependsOnDataError(Exception):
    """The result's shape, or the result itself, follows from the values of the arguments."""


@dataclass(frozen=True)
class Layout:
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    size: int
    is_meta: bool


@dataclass(frozen=True)
class Argument:
    """The result is the call's own tensor of this number, changed in place."""

    number: int
    layout: Layout


class Layouts:
    """Fake tensors take a millisecond for an operator, and a model repeats a few hundred calls in every layer."""

    def __init__(self) -> None:
        self.fakes = FakeTensorMode(allow_fallback_kernels=False)
        self.known: dict[Any, Any] = {}

    def of(self, operator: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        """The result, with a `Layout` or an `Argument` in the place of each tensor."""
        key = (operator, key_of(args), *((name, key_of(value)) for name, value in kwargs.items()))
        if key not in self.known:
            try:
                self.known[key] = self.ask(operator, args, kwargs)
            except (DataDependentOutputException, DynamicOutputShapeException):
                self.known[key] = DependsOnDataError
        result = self.known[key]
        if result is DependsOnDataError:
            raise DependsOnDataError
        return result

    def ask(self, operator: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        def fake(value: Any) -> Any:
            if not isinstance(value, torch.Tensor):
                return value
            return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device=value.device)

        with self.fakes, torch.no_grad():
            args, kwargs = tree_map(fake, (args, kwargs))
            result = operator(*args, **kwargs)
        given = [id(each) for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]

        def described(value: Any) -> Any:
            if not isinstance(value, torch.Tensor):
                return value
            size = value.untyped_storage().nbytes()
            layout = Layout(tuple(value.shape), value.stride(), value.dtype, size, value.device.type == "meta")
            return Argument(given.index(id(value)), layout) if id(value) in given else layout

        return tree_map(described, result)


def key_of(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.shape, value.stride(), value.dtype, value.is_meta
    if isinstance(value, (list, tuple)):
        return tuple(map(key_of, value))
    # 1, 1.0 and True are equal, and give results of different types.
    return type(value), value
