"""Runs PyTorch on tensors that have a size and no memory.

They are ordinary tensors of the CPU whose storage points nowhere, so no library takes another path for them.
Token ids, masks and whatever else follows from small inputs alone are really computed, because models branch on them.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch._subclasses.fake_tensor import UnsupportedOperatorException
from torch.utils._python_dispatch import TorchDispatchMode

from .layouts import Argument, DependsOnDataError, Layout, Layouts

aten = torch.ops.aten
CPU = torch.device("cpu")
# Larger results are not computed. Whole numbers get more, since a batch's ids and masks are among them.
LARGEST_REAL_FLOATS, LARGEST_REAL_INTEGERS = 1 << 20, 64 << 20


def hollow(layout: Layout) -> torch.Tensor:
    storage = torch._C._construct_storage_from_data_pointer(0, CPU, layout.size)
    storage.is_unknown = True
    return torch.empty(0, dtype=layout.dtype).set_(storage, 0, layout.shape, layout.strides)


def is_known(tensor: torch.Tensor) -> bool:
    """Whether it holds the values that a real run would."""
    return not hasattr(tensor.untyped_storage(), "is_unknown")


def forget(tensor: torch.Tensor) -> None:
    tensor.untyped_storage().is_unknown = True


def tensors_among(values: Any) -> Iterator[torch.Tensor]:
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, (list, tuple)) and value and not isinstance(value[0], int):
            yield from tensors_among(value)


@dataclass(frozen=True)
class Traits:
    # It only describes a storage anew.
    is_view: bool
    # It is made of other operators. Outside `inference_mode` those come in its place.
    is_composite: bool
    is_random: bool
    # The places and the names of the arguments that it writes to.
    writes: tuple[tuple[int, str], ...]
    # It returns its first argument, or nothing.
    is_in_place: bool


@functools.cache
def traits_of(operator: Any) -> Traits:
    schema, tags = operator._schema, operator.tags
    writes = [(place, it) for place, it in enumerate(schema.arguments) if it.alias_info and it.alias_info.is_write]
    has_kernel = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, operator.name())
    is_dispatched = torch._C._dispatch_has_kernel(operator.name())
    is_composite = is_dispatched and has_kernel("CompositeImplicitAutograd") and not has_kernel("CPU")
    return Traits(
        is_view=operator.is_view or torch.Tag.inplace_view in tags or operator is aten._unsafe_view.default,
        is_composite=is_composite,
        is_random=torch.Tag.nondeterministic_seeded in tags,
        writes=tuple((place, it.name) for place, it in writes),
        is_in_place=not schema.returns or (len(schema.returns) == 1 and [place for place, _ in writes] == [0]),
    )


class Hollow(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, watch: Callable[..., None], guess: Callable[..., Any]) -> None:
        """`watch` sees each call, its tensors and its result. `guess` may answer a call that needs values."""
        super().__init__()
        self.watch, self.guess, self.layouts = watch, guess, Layouts()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Nothing is compiled here, and torch's wrapper for that would double the time of each call."""
        return False

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, traits = kwargs or {}, traits_of(operator)
        if traits.is_composite:
            with self:
                return operator.decompose(*args, **kwargs)
        if operator.namespace == "profiler" or (traits.is_view and operator is not aten.resize_.default):
            return operator(*args, **kwargs)
        given = list(tensors_among((*args, *kwargs.values())))
        result = self.run(operator, traits, given, args, kwargs)
        self.watch((operator, args, kwargs), given, result)
        return result

    def run(self, operator: Any, traits: Traits, given: list[torch.Tensor], args: Any, kwargs: dict[str, Any]) -> Any:
        all_known = all(map(is_known, given))
        if not all_known or traits.is_random:
            guessed = self.guess(self, operator, args, kwargs)
            if guessed is not NotImplemented:
                return guessed
        if traits.writes:
            written = list(
                tensors_among(args[at] if at < len(args) else kwargs.get(name) for at, name in traits.writes)
            )
            if all_known and not (traits.is_random and any(tensor.is_floating_point() for tensor in written)):
                return operator(*args, **kwargs)
            for tensor in written:
                forget(tensor)
        if traits.is_in_place and not traits.is_view:
            return args[0] if operator._schema.returns else None
        try:
            result = self.layouts.of(operator, args, kwargs)
        except (DependsOnDataError, UnsupportedOperatorException) as error:
            if all_known:
                return operator(*args, **kwargs)
            raise CannotTraceError(operator, isinstance(error, DependsOnDataError)) from None
        if all_known and is_worth_computing(result, traits.is_random):
            return operator(*args, **kwargs)
        return made(result, given)


class CannotTraceError(Exception):
    def __init__(self, operator: Any, depends_on_data: bool) -> None:
        why = "depends on the values of its tensors" if depends_on_data else "has no rule for the shapes of its results"
        super().__init__(f"`{operator}` {why}")


def is_worth_computing(result: Any, is_random: bool) -> bool:
    if isinstance(result, (list, tuple)):
        return all(is_worth_computing(each, is_random) for each in result)
    if not isinstance(result, Layout) or result.is_meta:
        return True
    if result.dtype.is_floating_point:
        return result.size <= LARGEST_REAL_FLOATS and not is_random
    return result.size <= LARGEST_REAL_INTEGERS


def made(result: Any, given: list[torch.Tensor]) -> Any:
    if isinstance(result, Layout):
        if result.is_meta:
            return torch.empty_strided(result.shape, result.strides, dtype=result.dtype, device="meta")
        return hollow(result)
    if isinstance(result, Argument):
        tensor = given[result.number]
        # An `out` argument is resized to suit.
        return tensor if tensor.shape == result.layout.shape else tensor.set_(hollow(result.layout))
    if isinstance(result, (list, tuple)):
        return type(result)(made(each, given) for each in result)
    return result
