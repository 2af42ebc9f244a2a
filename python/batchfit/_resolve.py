"""`resolve` and `resolve_file`."""

from __future__ import annotations

import os
import sys
import tempfile
from typing import TYPE_CHECKING, Any

from ._command import Progress, call
from ._errors import NothingFitsError
from ._estimate import config_of, write_config
from ._results import Result
from ._sending import import_path, pickled
from ._shapes import Shapes, as_spec

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from ._options import ResolveFileOptions, ResolveOptions


class Resolution(Result):
    """A batch size, and how it was found. `strategy` is None if it was a number already."""

    batch_size: int
    accumulation: dict[str, int] | None
    strategy: str | None
    reason: str
    estimate: dict[str, Any] | None
    report: dict[str, Any] | None
    warnings: list[str]


class ResolvedConfig(Result):
    """A config with `auto` replaced. It has every key of `batchfit resolve --json`; `config` is the text."""

    config: str
    layout: str
    batch_size: int | None
    eval_batch_size: int | None
    accumulation: dict[str, int] | None
    strategy: str | None
    reason: str
    settings: list[dict[str, Any]]
    edits: list[dict[str, Any]]
    written: bool
    warnings: list[str]


def resolve(
    batch_size: int | str,
    model: Any = None,
    shapes: Shapes | None = None,
    *,
    progress: Progress = True,
    **options: Unpack[ResolveOptions],
) -> Resolution:
    """Turns a `batch_size` of "auto" into a number, and leaves a number alone.

    Args:
        batch_size: "auto", or a whole number.
        model: What `estimate` takes; or a module or a function that builds one, which is probed. A transformers model
            is estimated from its config if the strategy is "static", or a `gpu` is named.
        shapes: The inputs of a probe, where the model does not tell them.
        progress: Whether to print what is done, or a function that takes the lines.
        options: The flags of `batchfit resolve`, such as `strategy="probe", seq_len=512, effective_batch=64`.

    Raises:
        NothingFitsError: If no size fits.
        UsageError: If a setting is wrong.
        WorkloadError: If a probe fails for a reason other than its size.
    """
    # As text, so that None or a flag is refused and not taken for a keyword that was left out.
    settings: dict[str, Any] = {"python": sys.executable, **options, "batch_size": str(batch_size)}
    settings["shapes"] = None if shapes is None else as_spec(shapes)
    is_estimated = hasattr(model, "config") and (options.get("strategy") == "static" or options.get("gpu"))
    parts = None
    with tempfile.TemporaryDirectory() as folder:
        if model is None or isinstance(model, (str, os.PathLike)):
            settings["model"] = model
        elif callable(model) and not is_estimated:
            parts = {"path": import_path(), "pickled": pickled({"model": model})}
        else:
            settings["model"] = write_config(config_of(model), folder)
        result, summary = call("resolve", settings, progress=progress, parts=parts)
    if result["batch_size"] is None:
        raise NothingFitsError(summary)
    return Resolution(result, summary)


def resolve_file(
    path: str | os.PathLike[str], *, progress: Progress = True, **options: Unpack[ResolveFileOptions]
) -> ResolvedConfig:
    """Resolves a YAML, TOML or JSON training config, and with `write=True` replaces the file.

    The options are the flags of `batchfit resolve`, and override the file. It raises what `resolve` does.
    """
    name = os.fspath(path)
    argument = os.path.join(os.curdir, name) if name.startswith("-") else name
    result, summary = call("resolve", {"python": sys.executable, **options}, argument=argument, progress=progress)
    if result["config"] is None:
        raise NothingFitsError(summary)
    return ResolvedConfig(result, summary)
