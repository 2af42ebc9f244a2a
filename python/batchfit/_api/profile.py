"""`profile`, and what it returns."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .. import _core
from .._batching.lengths import length
from .._bridge.command import Progress
from .._bridge.errors import NothingFitsError, UsageError
from .._bridge.options import ProfileOptions, check_keywords
from .._bridge.results import Result
from .._bridge.shapes import Shapes
from .find import call_on_model, settings_and_parts

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Profile(Result):
    """How many examples fit at any length, fitted to trials of one model on one device.

    Attributes:
        model, framework, device, run, mode: What it holds for.
        concurrency: How many batches were counted as in flight at once.
        fit, pool: The terms of a batch's memory, and the pool that set the limit, if readings showed one.
        min_len, seq_len, target_len: The shortest length that was measured, and the longest source and target.
        max_seq_len, max_target_len: The longest that the model takes, if it has a limit.
        max_batch: The largest size that trials were allowed, if one reached it.
        threshold: The share of the limit that a plan fills by default.
        heap_fragments: Whether that was lowered because glibc's heap holds on to freed batches.
        gradient_bytes: The most that the model's gradients take.
        confirmed: Whether the batches for the longest and the shortest lengths passed in a fresh process.
        curve: The `max_batch` at each `seq_len` and `target_len`.
        warnings: What to know before relying on the profile.
        trials: Every trial, in order, with its lengths.
    """

    model: str | None
    framework: str | None
    device: str | None
    run: dict[str, Any] | None
    concurrency: int
    mode: str
    fit: dict[str, float]
    pool: str | None
    min_len: int
    seq_len: int
    target_len: int | None
    max_seq_len: int | None
    max_target_len: int | None
    max_batch: int | None
    threshold: float
    heap_fragments: bool
    gradient_bytes: int | None
    confirmed: bool
    curve: list[dict[str, Any]]
    warnings: list[str]
    trials: list[dict[str, Any]]

    @staticmethod
    def load(path: str | os.PathLike[str]) -> Profile:
        """Reads the `path` that `out` named. It raises `UsageError` if that is no profile."""
        try:
            return Profile._of(json.loads(_core.read_profile(os.fspath(path))))
        except ValueError as error:
            raise UsageError(str(error)) from None

    def batch_size(self, seq_len: int, target_len: int | None = None, threshold: float | None = None) -> int:
        """The batch that a plan makes at these lengths.

        Args:
            seq_len: The length of the sources.
            target_len: The length of the targets, for an encoder-decoder.
            threshold: The share of the limit to fill; by default a plan's own. 1 gives the largest batch.
        """
        if threshold is not None and not 0 < threshold <= 1:
            raise UsageError(f"threshold is {threshold}; give a share above 0, and at most 1")
        try:
            lengths = length(seq_len), length(target_len or 0)
        except (TypeError, ValueError) as error:
            raise UsageError(f"seq_len and target_len must be lengths ({error})") from None
        return _core.profile_batch_size(json.dumps(self._fields), *lengths, threshold)


def profile(
    model: Any,
    shapes: Shapes | None = None,
    *,
    optimizer: str | Callable[[list[Any]], Any] | None = "adamw",
    loss: Callable[[Any, Any], Any] | None = None,
    autocast: Any = None,
    progress: Progress = True,
    **options: Unpack[ProfileOptions],
) -> Profile:
    """Measures the largest batch at every length, in about 25 trials in a worker process.

    Every rank of a distributed job needs the same profile, so measure it beforehand.

    Args:
        model, optimizer, loss, autocast, progress: As for `find`.
        shapes: The inputs at their longest; the second dimension varies. A transformers model needs none.
        options: The flags of `batchfit profile`. `seq_len` and `target_len` are the longest lengths to measure, and
            `out` saves the profile.

    Raises:
        NothingFitsError: If not even one short example fits, or the time ran out.
        UsageError: If a setting is wrong.
        WorkloadError: If the model fails for a reason other than its size.

    Example:
        >>> import batchfit, torch
        >>> build = lambda: torch.nn.Linear(4, 2048)
        >>> profile = batchfit.profile(build, (-1, 8, 4), max_batch=16, memory="2GiB", out="profile.json")
        >>> profile.confirmed, profile.batch_size(8, threshold=1)
        (True, 16)
        >>> batchfit.Profile.load("profile.json").curve == profile.curve
        True
        >>> max(map(len, batchfit.plan([8] * 40, profile=profile, threshold=1)))
        16
    """
    check_keywords(options, ProfileOptions)
    settings, parts = settings_and_parts(options, shapes, optimizer, loss=loss, autocast=autocast)
    result, summary = call_on_model("profile", model, settings, parts, None, progress)
    if result["fit"] is None:
        raise NothingFitsError(result["message"])
    return Profile._of(result, summary)
