"""Makes the hardest batch that a dataset can give."""

import dataclasses
import itertools
import numbers
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from .._bridge.errors import UsageError
from .random import kept_random_state

# A stream that goes on beyond this may have no end, and then its longest example cannot be known.
LONGEST_STREAM = 100_000

Collate = Callable[[list[Any]], Any]
# The extent of each field of an example along each axis, by the path to it.
Extents = dict[tuple[Any, ...], int]
# Below this, what a collator returns holds no more tensors, and its objects may refer to each other.
DEEPEST_FIELD = 5


def hardest_batches(dataset: Any, collate: Collate, remedy: str) -> Callable[[int], Any]:
    """A function of the size. Its batches repeat the largest example, beside each that is longer along some axis.

    `remedy` says what to do about data whose longest example cannot be known.
    """

    def collated(*examples: Any) -> Extents:
        return extents(collate([own_copy(example) for example in examples]))

    longest: dict[Any, tuple[int, Any]] = {}
    by_total: dict[int, tuple[Extents, Any]] = {}
    with kept_random_state():
        for example in examples_of(dataset, remedy):
            # The size of text or of an image file is known only once the collator has made tensors of it.
            measured = extents(example) if is_numbers(example) else collated(example, example)
            if not measured and not is_numbers(example):
                raise UsageError(f"the collator's batches hold no tensor or text to measure; {remedy}")
            for axis, extent in measured.items():
                if axis not in longest or extent > longest[axis][0]:
                    longest[axis] = (extent, example)
            by_total.setdefault(total(measured), (measured, example))
            if len(by_total) > 2:
                del by_total[min(by_total)]
        if not by_total:
            raise UsageError("the dataset is empty; give one with examples")
        (measured, largest), (_, shorter) = by_total[max(by_total)], by_total[min(by_total)]
        others = {id(example): example for axis, (extent, example) in longest.items() if extent > measured.get(axis, 0)}
        # A shorter row gives the collator something to pad. One that joins its rows would only make a smaller batch.
        if not others and shorter is not largest and collated(largest, shorter) == collated(largest, largest):
            others = {id(shorter): shorter}
    first_rows = [own_copy(example) for example in (largest, *others.values())]

    def make_batch(size: int) -> Any:
        rows = itertools.chain(first_rows, itertools.repeat(first_rows[0]))
        return collate([own_copy(example) for example in itertools.islice(rows, size)])

    return make_batch


def length_of(dataset: Any) -> int | None:
    try:
        return len(dataset)
    except TypeError:
        return None


def examples_of(dataset: Any, remedy: str) -> Iterator[Any]:
    count = length_of(dataset)
    if count is not None and not any(each.__name__ == "IterableDataset" for each in type(dataset).__mro__):
        yield from (dataset[index] for index in range(count))
        return
    for index, example in enumerate(dataset):
        if index > max(count or 0, LONGEST_STREAM):
            raise UsageError(f"the stream goes on past {index - 1:,} examples, so its longest is not known; {remedy}")
        yield example


def is_numbers(value: Any) -> bool:
    """Whether it holds only numbers, flat lists of them and arrays, and so shows its size without a collator."""
    if isinstance(value, (Mapping, tuple)):
        return all(map(is_numbers, value.values() if isinstance(value, Mapping) else value))
    return value is None or hasattr(value, "shape") or isinstance(value, numbers.Number) or is_flat_list(value)


def is_flat_list(value: Any) -> bool:
    return isinstance(value, list) and (not value or isinstance(value[0], numbers.Number))


def extents(value: Any, path: tuple[Any, ...] = ()) -> Extents:
    if hasattr(value, "shape"):
        return {(*path, axis): int(extent) for axis, extent in enumerate(value.shape)}
    if isinstance(value, (str, bytes)) or is_flat_list(value):
        return {(*path, 0): len(value)}
    if len(path) >= DEEPEST_FIELD:
        return {}
    if isinstance(value, (tuple, list)):
        value = dict(enumerate(value))
    elif dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    fields = value if isinstance(value, Mapping) else getattr(value, "__dict__", {})
    return {axis: extent for name, item in fields.items() for axis, extent in extents(item, (*path, name)).items()}


def total(measured: Extents) -> int:
    """The number of values in all fields."""
    by_field: dict[tuple[Any, ...], int] = {}
    for axis, extent in measured.items():
        by_field[axis[:-1]] = by_field.get(axis[:-1], 1) * extent
    return sum(by_field.values())


def own_copy(example: Any) -> Any:
    """A row of a tensor would be pickled with the whole of it, and collators change what they are given."""
    if isinstance(example, Mapping):
        return {name: own_copy(value) for name, value in example.items()}
    if type(example) is tuple:
        return tuple(map(own_copy, example))
    return example.clone() if hasattr(example, "clone") else example
