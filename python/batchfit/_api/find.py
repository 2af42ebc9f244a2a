"""`find` and `find_command`."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from .._bridge.command import Progress, call
from .._bridge.errors import UsageError
from .._bridge.options import CommandOptions, FindOptions, check_keywords
from .._bridge.ranks import Ranks
from .._bridge.results import Report
from .._bridge.seat import on_chosen_gpu, on_own_share
from .._bridge.sending import StandIn, sent
from .._bridge.shapes import Shapes, as_spec

if TYPE_CHECKING:
    from typing_extensions import Unpack


def find(
    model: Any,
    shapes: Shapes | None = None,
    *,
    optimizer: str | Callable[[list[Any]], Any] | None = "adamw",
    loss: Callable[[Any, Any], Any] | None = None,
    autocast: Any = None,
    make_batch: Callable[[int], Any] | None = None,
    progress: Progress = True,
    distributed: bool = True,
    **options: Unpack[FindOptions],
) -> Report:
    """Measures the largest size that fits, by running real steps in a worker process.

    Args:
        model: A function that builds the model; a module, of which the worker makes a twin with random weights; or
            what `--model` takes.
        shapes: The inputs, such as `(-1, 3, 224, 224)`. A transformers model needs none.
        optimizer: A name, a function of the list of weights to train, or None for no update.
        loss: A function of the output and the batch. By default the output's `loss`, or else its sum.
        autocast: A torch dtype, or a function that returns the context in which forward runs.
        make_batch: A function of the size that returns a batch, in place of shapes.
        progress: Whether to print each trial, or a function that takes the lines.
        distributed: Whether, inside a distributed job, every rank makes this call and gets the tightest one's report.
        options: The flags of `batchfit find`, such as `memory="20GiB", seq_len=512`.

    Returns:
        The report. If nothing fits, its `recommended` is None.

    Raises:
        UsageError: If a setting is wrong.
        WorkloadError: If the model fails for a reason other than its size.

    Example:
        >>> import batchfit, torch
        >>> report = batchfit.find(lambda: torch.nn.Linear(8, 8), (-1, 8), memory="2GiB", max=64, confirm=False)
        >>> report.largest, report.stopped
        (64, 'max_size')
    """
    check_keywords(options, FindOptions)
    if shapes is not None and make_batch is not None:
        raise UsageError("shapes and make_batch both say what a batch is; give one of them")
    settings, parts = settings_and_parts(
        options, shapes, optimizer, loss=loss, autocast=autocast, make_batch=make_batch
    )
    return search(model, settings, parts, progress=progress, ranks=Ranks.that_must_agree() if distributed else None)


def find_command(
    command: Sequence[str | os.PathLike[str]],
    *,
    shapes: Shapes | None = None,
    progress: Progress = True,
    **options: Unpack[CommandOptions],
) -> Report:
    """Searches a program, such as a `torchrun` launch. Each trial is one run of it.

    Args:
        command: The program and its arguments, in which `{batch}` becomes the size. No shell reads them.
        shapes: With `worker=True`, the inputs to ask the worker for.
        progress: As for `find`.
        options: The flags of `batchfit find` that apply to a program, such as `ok_pattern="step 3"`.

    Raises:
        UsageError: If a setting is wrong.
        WorkloadError: If the program fails for a reason other than its size.

    Example:
        >>> import batchfit, sys
        >>> script = "if {batch} > 12: raise MemoryError"
        >>> batchfit.find_command([sys.executable, "-c", script], memory="1GiB").largest
        12
    """
    check_keywords(options, CommandOptions)
    if isinstance(command, str) or not command:
        raise UsageError("no shell reads the command, so give the program and its arguments as a list")
    settings = {**options, "shapes": as_spec(shapes)}
    return Report._of(*call("find", settings, [os.fspath(word) for word in command], progress=progress))


def settings_and_parts(
    options: Mapping[str, Any], shapes: Shapes | None, optimizer: Any, **callables: Any
) -> tuple[dict[str, Any], dict[str, Any]]:
    """What flags can say, and what has to be pickled. An optimizer of None is sent, because it means no update."""
    settings = {**options, "shapes": as_spec(shapes)}
    parts = {name: part for name, part in callables.items() if part is not None}
    (settings if isinstance(optimizer, str) else parts)["optimizer"] = optimizer
    return settings, parts


def search(
    model: Any,
    options: Mapping[str, Any],
    parts: Mapping[str, Any],
    *,
    job: Mapping[str, Any] | None = None,
    progress: Progress,
    ranks: Ranks | None,
    start_in_process: Any = None,
    stand_in: StandIn | None = None,
) -> Report:
    """`parts` are pickled for the worker, and `job` holds plain fields of its job."""

    settings = ranks.share_machine(on_chosen_gpu(options, model)) if ranks else options
    shown = progress if ranks is None or ranks.rank == 0 else False

    def alone() -> Report:
        return Report._of(*call_on_model("find", model, settings, parts, job, shown, start_in_process, stand_in))

    return ranks.tightest(alone) if ranks else alone()


def call_on_model(
    command: str,
    model: Any,
    options: Mapping[str, Any],
    parts: Mapping[str, Any],
    job: Mapping[str, Any] | None,
    progress: Progress,
    start_in_process: Any = None,
    stand_in: StandIn | None = None,
) -> tuple[dict[str, Any], str]:
    settings, to_send = {"python": sys.executable, **on_own_share(on_chosen_gpu(options, model))}, dict(parts)
    if isinstance(model, (str, os.PathLike)):
        settings["model"] = os.fspath(model)
    elif callable(model):
        to_send["model"] = model
    else:
        raise UsageError(f"a {type(model).__name__} is no model; give a function that returns a torch.nn.Module")
    with sent({} if start_in_process else to_send, settings, stand_in) as fields:
        return call(
            command, settings, progress=progress, parts={**fields, **(job or {})}, start_in_process=start_in_process
        )
