"""Lengths from what a caller has in memory."""

import operator
import warnings
from collections.abc import Iterable, Mapping, Sized
from typing import Any

from .._bridge.errors import UsageError

LONGEST = 2**32 - 1
IGNORED_LABEL = -100
# A data frame's columns are taken in order only under these names, since others may stand for an id.
SIDE_NAMES = (["0", "1"], ["source", "target"])
# What follows `prompt`, `chosen` and `rejected` in the keys of TRL's versions.
ID_ENDINGS = ("_ids", "_input_ids")


def lengths_of(examples: Any, has_target: bool | None = None, first_row: int = 0) -> tuple[list[int], list[int] | None]:
    """The sources' and the targets', from numbers, pairs of them, or tokenized examples.

    Unless `has_target` says otherwise, labels that repeat the inputs are the same sequence.
    """
    if isinstance(examples, Mapping) or not isinstance(examples, Sized):
        raise UsageError("batches are planned by row, so give a file, or data that has a length; else use plan_stream")
    sources, targets, has_labels = [], [], False
    labels_repeat_inputs = has_target is None
    for row, example in enumerate(rows_of(examples), first_row):
        try:
            source, *target = map(length, sides(example))
        except (TypeError, KeyError, ValueError) as error:
            raise UsageError(
                f"row {row} is not a length, a pair of lengths or an example with input_ids ({error!r})"
            ) from error
        has_labels = isinstance(example, Mapping)
        labels_repeat_inputs = labels_repeat_inputs and has_labels and bool(target) and repeats_inputs(example)
        sources.append(source)
        targets += target
    if has_target is None:
        has_target = not labels_repeat_inputs
        if has_target and has_labels and sources == targets:
            warnings.warn(
                "labels differ from input_ids and count as a target; if they are tags, give the lengths of input_ids",
                stacklevel=4,
            )
    return sources, targets if targets and has_target else None


def rows_of(examples: Any) -> Iterable[Any]:
    if hasattr(examples, "tolist"):
        return list(examples.tolist())
    if hasattr(examples, "to_numpy"):
        names = [str(name).lower() for name in getattr(examples, "columns", [])]
        if len(names) > 1 and names not in SIDE_NAMES:
            raise UsageError(
                f"the source and the target cannot be told among {names}; "
                "give one column, or two that are called source and target"
            )
        return list(examples.to_numpy().tolist())
    # A map-style dataset need not end its iteration by itself.
    return map(examples.__getitem__, range(len(examples)))


def sides(example: Any) -> list[Any]:
    if isinstance(example, Mapping):
        for name, value in example.items():
            if is_another_sequence(str(name)) and is_sequence(value):
                raise ValueError(f"{name} would not be counted; give lengths that include it")
        targets = [example[name] for name in ("labels", "decoder_input_ids") if is_sequence(example.get(name))]
        return [count_ids(example["input_ids"]), *([max(map(count_ids, targets))] if targets else [])]
    if not is_sequence(example):
        return [example]
    source, target = example
    return [source, target]


def is_another_sequence(name: str) -> bool:
    """Whether the model is given it beside `input_ids`, as it is the rejected answer of preference data."""
    is_ids = "input_ids" in name or name in ("completion_ids", "chosen_ids", "rejected_ids")
    return is_ids and name not in ("input_ids", "decoder_input_ids")


def is_preference(example: Any) -> bool:
    return isinstance(example, Mapping) and any(f"chosen{ending}" in example for ending in ID_ENDINGS)


def preference_length(example: Mapping[str, Any], longest: int | None) -> int:
    """The tokens of both sequences: TRL's collators pad them alike, and cut each at `longest`."""
    prompt, chosen, rejected = (
        max(len(example.get(part + ending, ())) for ending in ID_ENDINGS) for part in ("prompt", "chosen", "rejected")
    )
    return 2 * min(prompt + max(chosen, rejected), longest or LONGEST)


def count_ids(ids: Any) -> int:
    # Of text, len() counts characters, and of a tokenizer's tensor of shape (1, n) it is 1.
    if isinstance(ids, str) or (len(ids) > 0 and is_sequence(ids[0])):
        raise ValueError("token ids must be one flat sequence")
    if len(ids) == 0:
        raise ValueError("token ids are an empty list")
    return len(ids)


def repeats_inputs(example: Mapping[str, Any]) -> bool:
    """A decoder-only model's labels are its input again, perhaps shifted by one.

    Equal lengths alone do not show that: a source and a target may be padded alike.
    """
    inputs, labels = as_list(example["input_ids"]), as_list(example.get("labels", []))
    if len(inputs) != len(labels):
        return False
    return inputs == labels or any(
        all(label in (token, IGNORED_LABEL) for token, label in zip(inputs[shift:], labels, strict=False))
        for shift in (0, 1)
    )


def as_list(ids: Any) -> list[Any]:
    if not is_sequence(ids):
        return []
    return list(ids.tolist() if hasattr(ids, "tolist") else ids)


def is_sequence(value: Any) -> bool:
    return isinstance(value, Sized) and getattr(value, "ndim", 1) > 0


def length(value: Any) -> int:
    whole = int(value) if isinstance(value, float) and value.is_integer() else operator.index(value)
    if not 0 <= whole <= LONGEST:
        raise ValueError(f"{whole} is not between 0 and {LONGEST}")
    return whole
