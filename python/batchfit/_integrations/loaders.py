"""What trials need of one of the caller's data loaders, and the loader that the worker makes of it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from .._bridge.errors import UsageError
from .bench import Bench
from .copies import private_copy
from .examples import Collate, Examples, length_of, read_examples
from .extents import TextLength

# Each worker process holds so many batches ready, and those count against the host.
SETTINGS = ("num_workers", "prefetch_factor", "pin_memory", "persistent_workers", "worker_init_fn")
# Enough for the classes of ImageNet-21k, by name and number.
LONGEST_ATTRIBUTE = 50_000


@dataclass(frozen=True)
class Source:
    # One for each part of the data that has batches of its own, as each dataset has in sentence-transformers.
    parts: Sequence[Examples]
    collate: Collate
    settings: dict[str, Any] = field(default_factory=dict)
    # Every other step has ordinary batches. Their changing shapes fragment memory, as in a real run.
    varies: bool = False

    @staticmethod
    def of(loader: Any, is_shared: Callable[[Any], bool], remedy: str, text_length: TextLength = len) -> Source:
        """Reads all of its data. `is_shared` tells what a copy of the collator need not copy."""
        from torch.utils.data import BatchSampler, ConcatDataset

        dataset = loader.dataset
        # A collator may have a random generator or a counter, and a tokenizer remembers how it last padded.
        collate = private_copy(loader.collate_fn, lambda value: value is dataset or is_shared(value))
        is_dealt_apart = isinstance(dataset, ConcatDataset) and type(loader.batch_sampler) is not BatchSampler
        parts = [part for part in dataset.datasets if len(part)] if is_dealt_apart else [dataset]
        settings = {name: getattr(loader, name) for name in SETTINGS}
        if loader.multiprocessing_context:
            settings["multiprocessing_context"] = loader.multiprocessing_context.get_start_method()
        return Source([read_examples(part, collate, remedy, text_length) for part in parts], collate, settings)

    @property
    def count(self) -> int:
        return sum(part.count for part in self.parts)

    def for_trial(self, bench: Bench) -> Source:
        """A search trial should not depend on chance, and a confirmation should be like the real run."""
        return replace(self, varies=bench.confirms)

    def steps_for(self, steps: int, batch_size: int) -> int:
        """So many, or more if each hardest example is to be in a batch after the first step."""
        turns = len(self.parts) * max(math.ceil(len(part.hardest) / batch_size) for part in self.parts)
        if self.varies:
            return max(steps, 2 * turns)
        return steps if turns == 1 else max(steps, turns + 1)

    def evaluation_batches(self, steps: int, batch_size: int) -> int:
        """The same, but a real evaluation ends with its data."""
        return self.steps_for(min(steps, max(math.ceil(self.count / batch_size), 2)), batch_size)

    def loader(self, batch_size: int, batches: int, alike: int = 1) -> Any:
        """So many batches in a row are `alike`, for a trial that skips some of those of a step."""
        from torch.utils.data import DataLoader

        rows = Rows(self, batch_size, batch_size * batches, alike)
        return DataLoader(rows, batch_size, collate_fn=self.collate, **self.settings)

    def in_place_of(self, dataset: Any) -> Rows:
        """Is sent for the caller's dataset. It is as long, and has its plain attributes, such as a list of classes."""
        rows = Rows(self, 1, length_of(dataset) or self.count)
        plain = {name: value for name, value in getattr(dataset, "__dict__", {}).items() if is_plain(value)}
        vars(rows).update({**plain, **vars(rows)})
        return rows


def is_plain(value: Any) -> bool:
    items = [*value, *value.values()] if type(value) is dict else value if type(value) in (list, tuple) else [value]
    return len(items) <= LONGEST_ATTRIBUTE and all(type(item) in (bool, int, float, str) for item in items)


@dataclass(frozen=True, eq=False)
class Rows:
    """A dataset whose batches of this size are the hardest."""

    source: Source
    batch_size: int
    count: int
    alike: int = 1

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> Any:
        if not hasattr(index, "__index__"):
            raise UsageError(
                f"trials have only the hardest examples, and cannot give dataset[{index!r}]; work out what needs the "
                "whole dataset beforehand, or search your script with find_command"
            )
        batch, place = divmod(int(index), self.batch_size)
        step, is_hardest = divmod(batch // self.alike, 2) if self.source.varies else (batch // self.alike, 1)
        turn, part = divmod(step, len(self.source.parts))
        examples = self.source.parts[part]
        return (
            examples.row(turn * self.batch_size + place, self.batch_size)
            if is_hardest
            else examples.any_row(int(index))
        )

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(self.count))


def batch_size_of(loader: Any) -> int | None:
    """None if it is no DataLoader, or has no fixed size."""
    sampler = getattr(loader, "batch_sampler", None)
    # sentence-transformers has a sampler for each dataset.
    samplers = getattr(sampler, "batch_samplers", None) or [sampler]
    size = getattr(samplers[0], "batch_size", None) if hasattr(loader, "collate_fn") else None
    return size if isinstance(size, int) else None
