"""`plan_stream`: batches for examples that can only be read in turn."""

from __future__ import annotations

import functools
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from .._bridge.errors import UsageError
from .._bridge.options import PlanOptions, check_keywords
from .collate import Collate, collator
from .plan import make_plan, with_ranks

if TYPE_CHECKING:
    from typing_extensions import Unpack

DEFAULT_BUFFER = 10_000
# Each buffer of each epoch is shuffled in its own way.
BUFFERS_IN_AN_EPOCH = 1 << 32


class Stream:
    """One rank's batches as lists of examples: an iterable data set for PyTorch's `DataLoader`. `plan_stream` makes it.

    With an effective batch, each item is an optimizer step: a list of such batches.
    """

    _examples: Iterable[Any]
    _settings: Mapping[str, Any]
    _length: Callable[[Any], Any] | None
    _has_target: bool | None
    # So many examples are planned at once, and so many more are read ahead, to leave no rank idle at the end.
    _planned: int
    _ahead: int
    _epoch = 0

    def __init__(self) -> None:
        raise TypeError("a Stream is made by batchfit.plan_stream")

    def set_epoch(self, epoch: int) -> None:
        """Shuffles the next pass for this `epoch`, and tells the examples of it if they have a `set_epoch` too."""
        self._epoch = epoch
        if set_epoch := getattr(self._examples, "set_epoch", None):
            set_epoch(epoch)

    def loader(self, collate: Collate | None = None, **settings: Any) -> Any:
        """A `DataLoader` with these `settings`, whose batches `collate` has made. A stream that packs needs none."""
        from torch.utils.data import DataLoader

        pass_for_a_data_set()
        collate = collator(collate, self._settings["seq_len"] if self._settings.get("pack") else None)
        of_item = functools.partial(collate_each, collate) if "effective_batch" in self._settings else collate
        return DataLoader(self, batch_size=None, collate_fn=of_item, **settings)

    def __iter__(self) -> Iterator[list[Any]]:
        refuse_repeating_workers(self._examples)
        source = iter(self._examples)
        buffer: list[Any] = []
        for number in itertools.count():
            buffer += itertools.islice(source, self._planned + self._ahead - len(buffer))
            is_last = len(buffer) < self._planned + self._ahead
            count = len(buffer) if is_last else self._planned
            yield from self._items(buffer[:count], number) if buffer else ()
            if is_last:
                return
            del buffer[:count]

    def _items(self, examples: list[Any], number: int) -> Iterator[list[Any]]:
        lengths = list(map(self._length, examples)) if self._length else examples
        plan = make_plan(lengths, self._settings, self._has_target, first_row=number * self._planned)
        plan.set_epoch(self._epoch * BUFFERS_IN_AN_EPOCH + number)
        if self._settings.get("random_groups"):
            # Fixed batches take a stream in its own order.
            plan._draw_from(range(len(examples)))
        cut = plan._truncating(list)
        for step in plan._steps():
            batches = [cut([examples[row] for row in rows]) for rows in step]
            yield batches if "effective_batch" in self._settings else batches[0]


def collate_each(collate: Collate, step: list[list[Any]]) -> list[Any]:
    return [collate(batch) for batch in step]


def refuse_repeating_workers(examples: Iterable[Any]) -> None:
    """Each of a DataLoader's workers has a copy of the examples, and only a data set knows to take its own share."""
    data = sys.modules.get("torch.utils.data")
    worker = data and data.get_worker_info()
    if data and worker and worker.num_workers > 1 and not isinstance(examples, data.IterableDataset):
        raise UsageError(
            f"each of the {worker.num_workers} workers would give every example; "
            "give num_workers=1, or an IterableDataset that shares its examples among them"
        )


def pass_for_a_data_set() -> None:
    """Deriving from torch's class would import torch with this package."""
    if data := sys.modules.get("torch.utils.data"):
        data.IterableDataset.register(Stream)


def plan_stream(
    examples: Iterable[Any],
    *,
    buffer: int = DEFAULT_BUFFER,
    length: Callable[[Any], Any] | None = None,
    **options: Unpack[PlanOptions],
) -> Stream:
    """Turns a stream of examples into batches that fill a limit, a buffer at a time.

    Every rank reads the whole stream and keeps its own batches, so all have as many. Do not share it out beforehand.

    Args:
        examples: Any iterable, such as an `IterableDataset`.
        buffer: The most examples that are held at once. More of them make fuller batches.
        length: A function that gives an example's length, or its source's and its target's. By default examples are
            mappings with `input_ids`, as for `plan`.
        options: As for `plan`. `base_batch` counts the longest example of each buffer, and `pack` needs a `seq_len`.

    Raises:
        UsageError: If a setting is wrong; or while iterating, as `plan` does.

    Example:
        >>> import batchfit
        >>> words = iter(["a", "extraordinary", "to", "be"])
        >>> list(batchfit.plan_stream(words, length=len, max_tokens=13, shuffle=False))
        [['extraordinary'], ['to', 'be', 'a']]
    """
    check_keywords(options, PlanOptions)
    return make_stream(examples, options, buffer, length)


def make_stream(
    examples: Iterable[Any],
    options: Mapping[str, Any],
    buffer: int,
    length: Callable[[Any], Any] | None,
    has_target: bool | None = None,
) -> Stream:
    # The ranks are settled now, because a DataLoader's workers belong to no job.
    settings = {"world_size": 1, **with_ranks(options)}
    if isinstance(examples, (str, Mapping)) or not isinstance(examples, Iterable):
        raise UsageError("a stream is an iterable of examples; for a file or a data set with rows, use batchfit.plan")
    if settings.get("pack") and "seq_len" not in settings:
        raise UsageError("a stream's longest example is not known beforehand, so pack needs a seq_len")
    if length and (settings.get("pack") or settings.get("too_long") == "truncate"):
        raise UsageError("packing and truncating go by an example's input_ids; leave out length")
    ranks = int(settings["world_size"])
    # A wrong setting shows now, and not in a worker.
    make_plan([(1, 1)] * max(ranks, 1), settings)
    step = int(settings.get("effective_batch", ranks))
    if not isinstance(buffer, int) or buffer < step + ranks:
        raise UsageError(f"the buffer must hold a step and one example for each rank; make it at least {step + ranks}")
    made = Stream.__new__(Stream)
    made._examples, made._settings, made._length, made._has_target = examples, settings, length, has_target
    made._planned = (buffer - ranks) // step * step
    made._ahead = min(buffer - made._planned, 2 * ranks)
    pass_for_a_data_set()
    return made
