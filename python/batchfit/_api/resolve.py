"""`resolve` and `resolve_file`."""

from __future__ import annotations

import contextlib
import os
import sys
import tempfile
from typing import TYPE_CHECKING, Any

from .._bridge.command import Progress, call
from .._bridge.errors import NothingFitsError
from .._bridge.options import ResolveFileOptions, ResolveOptions, check_keywords
from .._bridge.results import Estimate, Report, Result
from .._bridge.seat import on_chosen_gpu, on_own_share
from .._bridge.sending import sent
from .._bridge.shapes import Shapes, as_spec
from .modules import config_of, run_of, write_config

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Resolution(Result):
    """A batch size, and how it was found.

    Attributes:
        batch_size: The size to use.
        accumulation: As in `Report`.
        run: The settings that the size is for.
        strategy, reason: "static" or "probe", or None if the size was a number already; and why.
        estimate, report: What the first strategy predicted, or what the second measured.
        warnings: What to know before relying on the size.
    """

    batch_size: int
    accumulation: dict[str, int] | None
    run: dict[str, Any] | None
    strategy: str | None
    reason: str
    estimate: Estimate | None
    report: Report | None
    warnings: list[str]

    _nested = {"estimate": Estimate, "report": Report}


class ResolvedConfig(Result):
    """A config with `auto` replaced.

    Attributes:
        config, written: The resolved text, and whether the file was replaced with it.
        layout, defaults: The tool whose config it is, and the release whose defaults were taken.
        batch_size, eval_batch_size: The sizes for training and for evaluation.
        accumulation, run, strategy, reason: As in `Resolution`.
        training, evaluation: How each size that was `auto` was found.
        settings: Each has a `name`, a `value`, its `source`, and the `key` that it was read from.
        counted: What is counted beside the model's own step, and which sizes the tool accepts.
        accounted: Each `key` of the file, with its `effect` on memory.
        edits: Each `key` that was set, with its `value`.
        warnings: What to know before relying on the sizes.
    """

    config: str
    layout: str
    defaults: str | None
    batch_size: int | None
    eval_batch_size: int | None
    accumulation: dict[str, int] | None
    run: dict[str, Any] | None
    strategy: str | None
    reason: str
    settings: list[dict[str, Any]]
    counted: list[str]
    accounted: list[dict[str, str]]
    edits: list[dict[str, Any]]
    written: bool
    training: Resolution | None
    evaluation: Resolution | None
    warnings: list[str]

    _nested = {"training": Resolution, "evaluation": Resolution}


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

    Example:
        >>> import batchfit
        >>> batchfit.resolve("auto", "gpt2", seq_len=512, gpu="t4").strategy
        'static'
        >>> batchfit.resolve(8, effective_batch=32).accumulation["steps"]
        4
    """
    check_keywords(options, ResolveOptions)
    # As text, so that None or a flag is refused and not taken for a keyword that was left out.
    settings: dict[str, Any] = {"python": sys.executable, **options, "batch_size": str(batch_size)}
    settings["shapes"] = as_spec(shapes)
    is_estimated = hasattr(model, "config") and (options.get("strategy") == "static" or options.get("gpu"))
    parts = None
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as sending:
        if model is None or isinstance(model, (str, os.PathLike)):
            settings["model"] = model
        elif callable(model) and not is_estimated:
            settings = on_own_share(on_chosen_gpu(settings, model))
            parts = sending.enter_context(sent({"model": model}, settings))
        else:
            settings = {"model": write_config(config_of(model), folder), **run_of(model), **settings}
        result, summary = call("resolve", settings, progress=progress, parts=parts)
    if result["batch_size"] is None:
        raise NothingFitsError(summary)
    return Resolution._of(result, summary)


def resolve_file(
    path: str | os.PathLike[str], *, progress: Progress = True, **options: Unpack[ResolveFileOptions]
) -> ResolvedConfig:
    """Resolves a YAML, TOML or JSON training config, and with `write=True` replaces the file.

    It raises what `resolve` does.

    Args:
        path: The config.
        progress: As for `resolve`.
        options: The flags of `batchfit resolve`. They override the file.

    Example:
        >>> import batchfit, pathlib
        >>> _ = pathlib.Path("run.toml").write_text('batch = "auto"')
        >>> batchfit.resolve_file("run.toml", key="batch", model="gpt2", seq_len=128, gpu="t4", max=8).config
        'batch = 8'
    """
    check_keywords(options, ResolveFileOptions)
    settings: dict[str, Any] = {"python": sys.executable, **options}
    name = os.fspath(path)
    argument = os.path.join(os.curdir, name) if name.startswith("-") else name
    result, summary = call("resolve", settings, argument=argument, progress=progress)
    if result["config"] is None:
        raise NothingFitsError(summary)
    return ResolvedConfig._of(result, summary)
