"""Finds the examples that make a dataset's hardest batch."""

import copy
import inspect
import io
import itertools
import random
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from .._bridge.errors import UsageError
from .extents import Extents, TextLength, extents, is_flat_list, is_image, is_numbers, mask_counts, total
from .random import kept_random_state, parts_of

# A stream that goes on beyond this may have no end, and then its longest example cannot be known.
LONGEST_STREAM = 100_000
ORDINARY_EXAMPLES = 32
REMEMBERED_SHAPES = 50_000

Collate = Callable[[list[Any]], Any]


@dataclass(frozen=True)
class Examples:
    # The largest, and then each that is longer along some axis. A batch that holds these is padded to the most.
    hardest: list[Any]
    # One that gives the collator something to pad, if the hardest do not.
    shorter: list[Any]
    # A few from all over the data.
    ordinary: list[Any]
    count: int

    def row(self, index: int, batch_size: int) -> Any:
        """An example of an endless run of hardest batches. Most are the largest."""
        batch, place = divmod(index, batch_size)
        if batch_size < len(self.hardest):
            # They take turns, since the largest need not be what costs most.
            return own_copy(self.hardest[(batch * batch_size + place) % len(self.hardest)])
        first_rows = [*self.hardest, *self.shorter]
        return own_copy(first_rows[place if place < len(first_rows) else 0])

    def any_row(self, index: int) -> Any:
        return own_copy(random.Random(index).choice(self.ordinary))


def read_examples(dataset: Any, collate: Collate, remedy: str, text_length: TextLength = len) -> Examples:
    """Reads all of it. `remedy` says what to do about data whose longest example cannot be known."""
    ruler, dice = Ruler(collate, text_length, remedy), random.Random(0)
    longest: dict[Any, tuple[int, Any]] = {}
    by_total: dict[int, tuple[Extents, Any]] = {}
    ordinary: list[Any] = []
    count = 0
    with kept_random_state(dataset):
        for count, example in enumerate(examples_of(dataset, remedy), start=1):
            measured = ruler.of_one(example)
            for axis, extent in measured.items():
                if axis not in longest or extent > longest[axis][0]:
                    longest[axis] = (extent, example)
            by_total.setdefault(total(measured), (measured, example))
            if len(by_total) > 2:
                del by_total[min(by_total)]
            # Each example ends up as likely as any other to be among them.
            if (place := len(ordinary) if count <= ORDINARY_EXAMPLES else dice.randrange(count)) < ORDINARY_EXAMPLES:
                ordinary[place : place + 1] = [example]
        if not by_total:
            raise UsageError("the dataset is empty; give one with examples")
        (measured, largest), (_, shorter) = by_total[max(by_total)], by_total[min(by_total)]
        others = {id(example): example for axis, (extent, example) in longest.items() if extent > measured.get(axis, 0)}
        # A collator that joins its rows would only make a smaller batch with a shorter one.
        pads = shorter is not largest and ruler.of_batch(largest, shorter) == ruler.of_batch(largest, largest)
    return Examples(
        hardest=list(map(own_copy, [largest, *others.values()])),
        shorter=[own_copy(shorter)] if pads and not others else [],
        ordinary=list(map(own_copy, ordinary)),
        count=count,
    )


class Ruler:
    """Measures examples as the collator leaves them. It may tokenize text, join two columns, or cut them short."""

    def __init__(self, collate: Collate, text_length: TextLength, remedy: str) -> None:
        self.collate, self.text_length, self.remedy = collate, text_length, remedy
        self.by_shapes: dict[tuple[Any, ...], Extents] = {}

    def of_batch(self, *examples: Any) -> Extents:
        return extents(self.collate([own_copy(example) for example in examples]), self.text_length)

    def of_one(self, example: Any) -> Extents:
        if not is_numbers(example):
            measured = self.of_batch(example, example)
            if not measured:
                raise UsageError(f"the collator's batches hold no tensor or text to measure; {self.remedy}")
            return measured
        own, filled = extents(example), mask_counts(example)
        if not own:
            # An index, which the collator looks up.
            return self.of_batch(example, example)
        shapes = (*own.items(), *filled.items())
        if shapes not in self.by_shapes:
            if len(self.by_shapes) >= REMEMBERED_SHAPES:
                self.by_shapes.clear()
            self.by_shapes[shapes] = {**(self.of_batch(example, example) or own), **filled}
        return self.by_shapes[shapes]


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
    if inspect.isgenerator(dataset) or any(is_used_up(part) for part in parts_of(dataset) if part is not dataset):
        raise UsageError(f"the stream can be read only once, so looking for its longest would use it up; {remedy}")
    # A copy, because streams keep count of where they are.
    for index, example in enumerate(copy.copy(dataset)):
        if index > max(count or 0, LONGEST_STREAM):
            raise UsageError(f"the stream goes on past {index - 1:,} examples, so its longest is not known; {remedy}")
        yield example


def is_used_up(part: Any) -> bool:
    """Whether reading takes from it for good. A file that can seek is set back, and an endless count is no data."""
    if isinstance(part, io.IOBase):
        return not part.closed and part.readable() and not part.seekable()
    return isinstance(part, Iterator) and not isinstance(part, (itertools.count, itertools.cycle, itertools.repeat))


def own_copy(example: Any) -> Any:
    """A row of a tensor would be pickled with the whole of it, and collators change what they are given."""
    if isinstance(example, Mapping):
        return {name: own_copy(value) for name, value in example.items()}
    if is_flat_list(example):
        return list(example)
    if type(example) in (tuple, list):
        return type(example)(map(own_copy, example))
    if is_image(example) or type(example).__module__ == "numpy":
        return example.copy()
    return example.clone() if hasattr(example, "clone") else example
