"""`profile`, and what it returns."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import _core
from ._command import Progress
from ._errors import NothingFitsError, UsageError
from ._find import call_on_model
from ._results import Result
from ._shapes import Shapes, as_spec

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from ._plan_options import ProfileOptions


class Profile(Result):
    """How many examples fit at any length, fitted to trials of one model on one device."""

    model: str | None
    framework: str | None
    device: str | None
    mode: str
    fit: dict[str, float]
    seq_len: int
    target_len: int | None
    confirmed: bool
    curve: list[dict[str, Any]]
    warnings: list[str]
    trials: list[dict[str, Any]]

    @staticmethod
    def load(path: str | os.PathLike[str]) -> Profile:
        """Reads the file that `out` named."""
        try:
            text = Path(path).read_text(encoding="utf-8-sig")
            _core.profile_batch_size(text, 1, 0, None)
        except (OSError, ValueError) as error:
            raise UsageError(f"{os.fspath(path)}: {error}") from error
        return Profile(json.loads(text))

    def batch_size(self, seq_len: int, target_len: int = 0, threshold: float | None = None) -> int:
        """The batch that a plan makes at these lengths. A threshold of 1 gives the largest."""
        return _core.profile_batch_size(json.dumps(self.to_dict()), seq_len, target_len, threshold)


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
    """Measures the largest batch at every length, in at most 25 trials in a worker process.

    The arguments are those of `find`, with `seq_len` and `target_len` as the longest lengths to measure. `shapes` give
    them in their second dimension instead. `out` saves the profile. Every rank of a distributed job needs the same
    profile, so measure it beforehand.

    Raises:
        NothingFitsError: If not even one short example fits, or the time ran out.
        UsageError: If a setting is wrong.
        WorkloadError: If the model fails for a reason other than its size.
    """
    parts = {name: part for name, part in {"loss": loss, "autocast": autocast}.items() if part is not None}
    settings: dict[str, Any] = {**options, "shapes": None if shapes is None else as_spec(shapes)}
    (settings if isinstance(optimizer, str) else parts)["optimizer"] = optimizer
    result, summary = call_on_model("profile", model, settings, parts, None, progress)
    if result["fit"] is None:
        raise NothingFitsError(result["message"])
    return Profile(result, summary)
