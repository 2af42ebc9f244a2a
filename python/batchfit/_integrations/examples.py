"""Makes the hardest batch that a dataset can give."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sized
from typing import Any

from .._bridge.errors import UsageError
from .random import kept_random_state

# If so many examples from all over a dataset have one size, the rest are not read: images are slow to load.
ALIKE_SAMPLE = 64
STREAM_SAMPLE = 10_000


def hardest_batches(dataset: Any, collate: Callable[[list[Any]], Any]) -> Callable[[int], Any]:
    """A function of the size. Its batches hold the longest example of each field, so that padding reaches them all."""
    with kept_random_state():
        longest: dict[Any, tuple[int, Any]] = {}
        for example in examples_of(dataset):
            for field, size in sizes(example).items():
                if field not in longest or size > longest[field][0]:
                    longest[field] = (size, example)
    if not longest:
        raise UsageError("the dataset is empty; give one with examples")
    examples = list({id(example): own_copy(example) for _, example in longest.values()}.values())
    return lambda size: collate([own_copy(example) for example in itertools.islice(itertools.cycle(examples), size)])


def length_of(dataset: Any) -> int | None:
    try:
        return len(dataset)
    except TypeError:
        return None


def examples_of(dataset: Any) -> Iterator[Any]:
    count = length_of(dataset)
    if count is None or any(each.__name__ == "IterableDataset" for each in type(dataset).__mro__):
        return itertools.islice(dataset, STREAM_SAMPLE)
    sample = [dataset[index] for index in range(0, count, max(count // ALIKE_SAMPLE, 1))]
    if all(sizes(example) == sizes(sample[0]) for example in sample):
        return iter(sample)
    return (dataset[index] for index in range(count))


def sizes(example: Any) -> dict[Any, int]:
    fields = (
        example.items()
        if isinstance(example, Mapping)
        else enumerate(example)
        if isinstance(example, tuple)
        else [(0, example)]
    )
    return {name: elements(value) for name, value in fields}


def elements(value: Any) -> int:
    if hasattr(value, "shape"):
        return int(math.prod(value.shape))
    return len(value) if isinstance(value, Sized) else 1


def own_copy(example: Any) -> Any:
    """A row of a tensor would be pickled with the whole of it, and collators change what they are given."""
    if isinstance(example, Mapping):
        return {name: own_copy(value) for name, value in example.items()}
    if type(example) is tuple:
        return tuple(map(own_copy, example))
    return example.clone() if hasattr(example, "clone") else example
