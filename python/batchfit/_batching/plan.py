"""`plan`, and the batch sampler that it returns."""

from __future__ import annotations

import json
import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from .. import _core
from .._bridge.command import as_keywords, flags, shower
from .._bridge.errors import UsageError
from .._bridge.options import PlanOptions, check_keywords
from .._bridge.ranks import Ranks
from .._bridge.results import Result
from .collate import Packing, Truncating
from .fallback import Fallback
from .lengths import lengths_of

if TYPE_CHECKING:
    from typing_extensions import Unpack


class PlanSummary(Result):
    """An epoch in figures, beside those of a fixed batch.

    Attributes:
        run: The settings that the limit was measured or estimated for, if that is known.
        limit: What a batch may hold, in words.
        examples, tokens: What the epoch holds, without padding.
        steps: The steps of each rank.
        world_size, seed, epoch: What was planned.
        padding: The share of the batches' tokens that is padding.
        fixed: The `batch_size`, `steps` and `padding` of the largest fixed batch under the same limit.
        histogram: The batches by their size.
        too_long: The `row`, `source` and `target` of each example that does not fit alone, and the `seq_len` and
            `target_len` to cut it to.
        warnings: What to know before relying on the plan.
    """

    limit: str
    run: dict[str, Any] | None
    examples: int
    steps: int
    world_size: int
    seed: int
    epoch: int
    tokens: int
    padding: float
    fixed: dict[str, Any]
    histogram: list[dict[str, Any]]
    too_long: list[dict[str, Any]]
    warnings: list[str]


class Plan:
    """One rank's batches as lists of rows: a `batch_sampler` for PyTorch's `DataLoader`. `plan` makes it.

    Each whole pass moves it on to the next epoch. Every epoch has the same number of steps.
    """

    _core: _core.Plan
    _rank: int
    _packs: bool
    _epoch = _start_step = 0

    def __init__(self) -> None:
        raise TypeError("a Plan is made by batchfit.plan")

    def set_epoch(self, epoch: int, *, start_step: int = 0) -> None:
        """Chooses the `epoch` of the next pass. To resume in mid-epoch, `start_step` is the number of steps done."""
        if epoch < 0 or not 0 <= start_step <= self._core.steps():
            raise UsageError(f"the epoch must be at least 0, and start_step from 0 to {self._core.steps()}")
        self._epoch, self._start_step = epoch, start_step

    def __len__(self) -> int:
        """The steps of the next pass."""
        return self._core.steps() - self._start_step

    def __iter__(self) -> Iterator[list[int]]:
        """Each batch's row numbers, from 0."""
        epoch = self._epoch
        for rows, _, _ in self._core.batches(epoch, self._rank)[self._start_step :]:
            yield rows
        if self._epoch == epoch:
            self.set_epoch(epoch + 1)

    def summary(self) -> PlanSummary:
        """The figures of the coming epoch. It prints as `batchfit plan` does."""
        fields, text = self._core.summary(self._epoch)
        return PlanSummary._of(json.loads(fields), text)

    def collator(self, collate: Callable[[list[Any]], Any] | None = None) -> Callable[[list[Any]], Any]:
        """The `collate_fn` for a plan that truncates or packs. Examples are mappings with `input_ids`.

        It cuts the examples that are too long, and hands them to `collate`. A plan that packs needs none: its batches
        hold `input_ids`, `position_ids` and `labels` for a causal transformers model.
        """
        if self._packs:
            collate = Packing(self._core.batches(0, self._rank)[0][1])
        elif collate is None:
            raise UsageError("only a plan that packs makes its own tensors; give the function that pads a batch")
        cuts = [long for long in json.loads(self._core.too_long()) if long["seq_len"] is not None]
        return Truncating(collate, cuts) if cuts else collate

    def fallback(self, model: Any) -> Fallback:
        """What runs `model` forward and backward on this plan's batches, and splits those that run out of memory."""
        fallback = Fallback(model)
        fallback._decisions = self._core.fallback()
        return fallback


def plan(lengths: Any, **options: Unpack[PlanOptions]) -> Plan:
    """Turns lengths into batches that fill a limit.

    Args:
        lengths: For each example a length, a pair of a source's and a target's, or a mapping with `input_ids` and
            perhaps `labels`; or the path of a file that `batchfit plan` reads.
        options: The flags of `batchfit plan`. The limit is one of `profile` (a `Profile` or its path), `base_batch`,
            `max_tokens`, or `model` with `gpu`. Inside a distributed job, `rank` and `world_size` are the job's.

    Raises:
        UsageError: If a setting is wrong, or an example does not fit even alone and `too_long` is not set.

    Example:
        >>> import batchfit
        >>> plan = batchfit.plan([100, 20, 50, 25, 50, 20], max_tokens=100, shuffle=False)
        >>> [sorted(rows) for rows in plan]
        [[0], [2, 4], [1, 3, 5]]
    """
    check_keywords(options, PlanOptions)
    return make_plan(lengths, options)


def make_plan(lengths: Any, options: Mapping[str, Any], has_target: bool | None = None) -> Plan:
    settings = {name: value for name, value in options.items() if value is not None}
    if "world_size" not in settings and (ranks := Ranks.current()):
        settings = {"rank": ranks.rank, "world_size": ranks.count, **settings}
    if int(settings.get("world_size", 1)) > 1 and "rank" not in settings:
        ranks = Ranks.current()
        if ranks is None:
            raise UsageError("world_size needs a rank too, or every process would train on the same batches")
        settings["rank"] = ranks.rank
    profile = None
    if isinstance(settings.get("profile"), Mapping):
        profile, settings["profile"] = json.dumps(dict(settings["profile"])), "-"
    is_file = isinstance(lengths, (str, os.PathLike))
    sources, targets = (None, None) if is_file else lengths_of(lengths, has_target)
    try:
        core = _core.Plan(
            [*flags(settings), *(["--", os.fspath(lengths)] if is_file else [])],
            sources,
            targets,
            profile,
            shower(True),
        )
    except ValueError as error:
        raise UsageError(as_keywords(str(error))) from None
    for warning in core.warnings:
        warnings.warn(warning, stacklevel=3)
    made = Plan.__new__(Plan)
    made._core, made._rank, made._packs = core, int(settings.get("rank", 0)), bool(settings.get("pack"))
    return made
