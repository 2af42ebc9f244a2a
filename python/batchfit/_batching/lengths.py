"""Lengths from what a caller has in memory."""

import operator
from collections.abc import Iterable, Mapping, Sized
from typing import Any

from .._bridge.errors import UsageError

LONGEST = 2**32 - 1


def lengths_of(examples: Any, has_target: bool | None = None) -> tuple[list[int], list[int] | None]:
    """The sources' and the targets', from numbers, pairs of them, or tokenized examples.

    Unless `has_target` says otherwise, labels that are always as long as the inputs are the same sequence.
    """
    if isinstance(examples, Mapping) or not isinstance(examples, Sized):
        raise UsageError("batches are planned by row, so give a list or a dataset that has a length, or a file")
    sources, targets, has_labels = [], [], False
    for row, example in enumerate(rows_of(examples)):
        try:
            source, *target = map(length, sides(example))
        except (TypeError, KeyError, ValueError) as error:
            raise UsageError(
                f"row {row} is not a length, a pair of lengths or an example with input_ids ({error!r})"
            ) from error
        has_labels = isinstance(example, Mapping)
        sources.append(source)
        targets += target
    if has_target is None:
        has_target = not (has_labels and sources == targets)
    return sources, targets if targets and has_target else None


def rows_of(examples: Any) -> Iterable[Any]:
    if hasattr(examples, "tolist"):
        return list(examples.tolist())
    if hasattr(examples, "to_numpy"):
        return list(examples.to_numpy().tolist())
    # A map-style dataset need not end its iteration by itself.
    return map(examples.__getitem__, range(len(examples)))


def sides(example: Any) -> list[Any]:
    if isinstance(example, Mapping):
        labels: Any = example.get("labels")
        return [len(example["input_ids"]), *([len(labels)] if is_sequence(labels) else [])]
    if not is_sequence(example):
        return [example]
    source, target = example
    return [source, target]


def is_sequence(value: Any) -> bool:
    return isinstance(value, Sized) and getattr(value, "ndim", 1) > 0


def length(value: Any) -> int:
    whole = int(value) if isinstance(value, float) and value.is_integer() else operator.index(value)
    if not 0 <= whole <= LONGEST:
        raise ValueError(f"{whole} is not between 0 and {LONGEST}")
    return whole
