"""`plan`, and the batch sampler that it returns."""

from __future__ import annotations

import json
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from .. import _core
from .._bridge.command import as_keywords, flags, shower
from .._bridge.errors import UsageError
from .._bridge.options import PlanOptions, check_keywords
from .._bridge.ranks import Ranks
from .._bridge.results import Result
from .collate import Collate, Truncating, collator
from .fallback import Fallback
from .lengths import lengths_of
from .steps import BatchOfRows, StepSampler

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from .._core import Epoch


class PlanSummary(Result):
    """An epoch in figures, beside those of a fixed batch.

    Attributes:
        run: The settings that the limit was measured or estimated for, if that is known.
        limit: What a batch may hold, in words.
        examples, tokens: What the epoch holds, without padding.
        steps: The batches of each rank.
        effective_batch, optimizer_steps: The examples in an optimizer step, if the plan keeps that, and those steps.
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
    effective_batch: int | None
    optimizer_steps: int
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

    Each whole pass moves it on to the next epoch. Every epoch has the same number of optimizer steps.
    """

    _core: _core.Plan
    _settings: Mapping[str, Any]
    _sampler: Iterable[int] | None = None
    _epoch = _start_step = 0
    # The coming epoch. It is kept because a sampler draws another order each time that it is asked.
    _drawn: tuple[Epoch, list[list[list[int]]]] | None = None

    def __init__(self) -> None:
        raise TypeError("a Plan is made by batchfit.plan")

    def set_epoch(self, epoch: int, *, start_step: int = 0) -> None:
        """Chooses the `epoch` of the next pass. To resume in mid-epoch, `start_step` is the optimizer steps done."""
        steps = self._core.optimizer_steps()
        if epoch < 0 or not 0 <= start_step <= steps:
            raise UsageError(f"the epoch must be at least 0, and start_step from 0 to {steps}")
        if epoch != self._epoch:
            self._drawn = None
        self._epoch, self._start_step = epoch, start_step

    def __len__(self) -> int:
        """The batches of the next pass."""
        return sum(self.groups())

    def __iter__(self) -> Iterator[list[int]]:
        """Each batch's row numbers, from 0."""
        for step in self._steps():
            yield from step

    def groups(self) -> list[int]:
        """How many of the next pass's batches, in turn, make each optimizer step."""
        return [len(step) for step in self._draw()[1][self._start_step :]]

    def summary(self) -> PlanSummary:
        """The figures of the coming epoch. It prints as `batchfit plan` does."""
        fields, text = self._draw()[0].summary()
        return PlanSummary._of(json.loads(fields), text)

    def loader(self, dataset: Any, collate: Collate | None = None, **settings: Any) -> Any:
        """A `DataLoader` over `dataset`, with these `settings` and the `collator` for `collate`.

        With an effective batch, each of its items is an optimizer step: a list of this rank's batches.
        """
        from torch.utils.data import DataLoader

        if "effective_batch" not in self._settings:
            return DataLoader(dataset, batch_sampler=self, collate_fn=self.collator(collate), **settings)
        batches = BatchOfRows(dataset, self.collator(collate))
        return DataLoader(batches, batch_sampler=StepSampler(self), collate_fn=list, **settings)

    def collator(self, collate: Collate | None = None) -> Collate:
        """The `collate_fn` for a plan that truncates or packs. Examples are mappings with `input_ids`.

        It cuts the examples that are too long, and hands them to `collate`. A plan that packs needs none: its batches
        hold `input_ids`, `position_ids` and `labels` for a causal transformers model.
        """
        row_length = self._core.epoch(0, None).batches()[0][1] if self._settings.get("pack") else None
        return self._truncating(collator(collate, row_length))

    def _truncating(self, collate: Collate) -> Collate:
        cuts = [long for long in json.loads(self._core.too_long()) if long["seq_len"] is not None]
        return Truncating(collate, cuts) if cuts else collate

    def _draw_from(self, sampler: Iterable[int] | None) -> None:
        self._sampler, self._drawn = sampler, None

    def _draw(self) -> tuple[Epoch, list[list[list[int]]]]:
        if self._drawn is None:
            if set_epoch := getattr(self._sampler, "set_epoch", None):
                set_epoch(self._epoch)
            try:
                epoch = self._core.epoch(self._epoch, None if self._sampler is None else list(self._sampler))
            except ValueError as error:
                raise UsageError(as_keywords(str(error))) from None
            self._drawn = epoch, epoch.steps(int(self._settings.get("rank", 0)))
        return self._drawn

    def _steps(self) -> Iterator[list[list[int]]]:
        epoch = self._epoch
        for step in self._draw()[1][self._start_step :]:
            yield [list(rows) for rows in step]
        if self._epoch == epoch:
            self.set_epoch(epoch + 1)

    def fallback(self, model: Any) -> Fallback:
        """What runs `model` forward and backward on this plan's batches, and splits those that run out of memory."""
        fallback = Fallback(model)
        fallback._decisions = self._core.fallback()
        return fallback


def plan(lengths: Any, *, sampler: Iterable[int] | None = None, **options: Unpack[PlanOptions]) -> Plan:
    """Turns lengths into batches that fill a limit.

    Args:
        lengths: For each example a length, a pair of a source's and a target's, or a mapping with `input_ids` and
            perhaps `labels`; or the path of a file that `batchfit plan` reads.
        sampler: With `random_groups`, what draws each epoch's rows in place of the seed. The steps are then those of
            fixed batches from this sampler. It gives every row once, and is the same on all ranks.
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
    if sampler is not None and not options.get("random_groups"):
        raise UsageError("a sampler's order is kept only with effective_batch and random_groups; give those too")
    made = make_plan(lengths, options)
    made._draw_from(sampler)
    return made


def with_ranks(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that are given, and the rank and world size of the job that this process is in."""
    settings = {name: value for name, value in options.items() if value is not None}
    if "world_size" not in settings and (ranks := Ranks.current()):
        settings = {"rank": ranks.rank, "world_size": ranks.count, **settings}
    if int(settings.get("world_size", 1)) > 1 and "rank" not in settings:
        ranks = Ranks.current()
        if ranks is None:
            raise UsageError("world_size needs a rank too, or every process would train on the same batches")
        settings["rank"] = ranks.rank
    return settings


def make_plan(lengths: Any, options: Mapping[str, Any], has_target: bool | None = None, first_row: int = 0) -> Plan:
    settings, profile = with_ranks(options), None
    if settings.get("effective_batch") is True:
        raise UsageError("only a trainer has an effective batch of its own; give the number of examples")
    if isinstance(settings.get("profile"), Mapping):
        profile, settings["profile"] = json.dumps(dict(settings["profile"])), "-"
    is_file = isinstance(lengths, (str, os.PathLike))
    sources, targets = (None, None) if is_file else lengths_of(lengths, has_target, first_row)
    try:
        core = _core.Plan(
            [*flags(settings), *(["--", os.fspath(lengths)] if is_file else [])],
            sources,
            targets,
            first_row,
            profile,
            shower(True),
        )
    except ValueError as error:
        raise UsageError(as_keywords(str(error))) from None
    for warning in core.warnings:
        warnings.warn(warning, stacklevel=3)
    made = Plan.__new__(Plan)
    made._core, made._settings = core, settings
    return made
