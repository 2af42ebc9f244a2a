"""Makes the hardest batch that a dataset can give."""

import itertools
import math
import numbers
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from .._bridge.errors import UsageError
from .random import kept_random_state

# A stream that goes on beyond this may have no end, and then its longest example cannot be known.
LONGEST_STREAM = 100_000

Collate = Callable[[list[Any]], Any]
# How many values each field of an example has, by its path.
Sizes = dict[tuple[Any, ...], int]


def hardest_batches(dataset: Any, collate: Collate, remedy: str) -> Callable[[int], Any]:
    """A function of the size. Its batches hold the longest example of each field, so that padding reaches them all.

    One row is the next longest example, if there is a shorter one, so that the collator has something to pad.
    `remedy` says what to do about a stream without an end.
    """
    longest: dict[Any, tuple[int, Any]] = {}
    by_total: dict[int, Any] = {}
    with kept_random_state():
        for example in examples_of(dataset, remedy):
            # The size of text or of an image file is known only once the collator has made tensors of it.
            measured = sizes(example) or sizes(collate([own_copy(example), own_copy(example)]), skips_others=True) or {}
            for field, size in measured.items():
                if field not in longest or size > longest[field][0]:
                    longest[field] = (size, example)
            by_total.setdefault(sum(measured.values()), example)
            if len(by_total) > 2:
                del by_total[min(by_total)]
    if not by_total:
        raise UsageError("the dataset is empty; give one with examples")
    hardest = {id(example): example for _, example in longest.values()} or {0: by_total[0]}
    repeated = [own_copy(example) for example in hardest.values()]
    shorter = [own_copy(by_total[min(by_total)])] if len(by_total) > 1 else []

    def make_batch(size: int) -> Any:
        rows = itertools.chain(repeated, shorter, itertools.cycle(repeated))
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


def sizes(value: Any, path: tuple[Any, ...] = (), skips_others: bool = False) -> Sizes | None:
    """None if a field is anything but numbers, unless those are to be skipped."""
    if hasattr(value, "shape"):
        return {path: int(math.prod(value.shape))}
    if value is None or isinstance(value, numbers.Number):
        return {path: 1}
    if isinstance(value, list) and all(isinstance(item, numbers.Number) for item in value[:1]):
        return {path: len(value)}
    # A list of lists, of tensors or of text in an example is padded in ways that only the collator knows.
    if not isinstance(value, (Mapping, tuple, list) if skips_others else (Mapping, tuple)):
        return {} if skips_others else None
    found: Sizes = {}
    for name, item in value.items() if isinstance(value, Mapping) else enumerate(value):
        inner = sizes(item, (*path, name), skips_others)
        if inner is None:
            return None
        found |= inner
    return found


def own_copy(example: Any) -> Any:
    """A row of a tensor would be pickled with the whole of it, and collators change what they are given."""
    if isinstance(example, Mapping):
        return {name: own_copy(value) for name, value in example.items()}
    if type(example) is tuple:
        return tuple(map(own_copy, example))
    return example.clone() if hasattr(example, "clone") else example
