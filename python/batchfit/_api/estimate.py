"""`estimate`."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from .._bridge.command import Progress, call
from .._bridge.errors import UsageError
from .._bridge.options import EstimateOptions, check_keywords
from .._bridge.results import Estimate
from .._bridge.sending import StandIn, sent
from .._bridge.shapes import Shapes, as_spec
from .._integrations.transformers.fit import is_trainer, traced_step
from .modules import UncountedError, config_of, has_config, run_of, write_config

if TYPE_CHECKING:
    from typing_extensions import Unpack


def estimate(
    model: Any = None,
    shapes: Shapes | None = None,
    *,
    optimizer: str | Callable[[list[Any]], Any] | None = None,
    loss: Callable[[Any, Any], Any] | None = None,
    autocast: Any = None,
    make_batch: Callable[[int], Any] | None = None,
    progress: Progress = True,
    **options: Unpack[EstimateOptions],
) -> Estimate:
    """Predicts a run's memory and its largest batch, without a GPU.

    A model of a known family is worked out from its config, in milliseconds. Any other is traced: its own code runs
    in a worker process, on tensors that take no memory. `trace=True` asks for that in any case.

    Args:
        model: What `find` takes; a transformers config, or one as a dict; or a `Trainer`, whose own step is traced
            on the hardest examples of its data. Or leave it out and give `params`. A loaded model is estimated in the
            precision, and with the attention and LoRA, that it has.
        shapes, optimizer, loss, autocast, make_batch, progress: As for `find`. Any function among them is traced.
        options: The flags of `batchfit estimate`.

    Raises:
        UsageError: If a setting is wrong, the model cannot be read, or its step depends on values that a trace lacks.
        WorkloadError: If the model's own code fails.

    Example:
        >>> import batchfit
        >>> batchfit.estimate("llama-3.1-8b", seq_len=2048, gpu="t4").fits
        False
        >>> batchfit.estimate("gpt2").parameters
        124439808
    """
    check_keywords(options, EstimateOptions)
    if shapes is not None and make_batch is not None:
        raise UsageError("shapes and make_batch both say what a batch is; give one of them")
    settings: dict[str, Any] = {"python": sys.executable, **options, "shapes": as_spec(shapes)}
    parts = {"loss": loss, "autocast": autocast, "make_batch": make_batch}
    (parts if callable(optimizer) else settings)["optimizer"] = optimizer
    parts = {name: part for name, part in parts.items() if part is not None}

    if is_trainer(model):
        if parts or shapes is not None or optimizer is not None:
            raise UsageError("a trainer has its own batches, loss and optimizer; set them there")
        settings, parts, job, stand_in = traced_step(model, settings)
        return answer(None, settings, parts, progress, job, stand_in)
    if model is None or isinstance(model, (str, os.PathLike)):
        return answer(model, settings, parts, progress)
    if not (callable(model) or has_config(model)):
        raise UsageError(f"a {type(model).__name__} is no model; give a module, a function that makes one, or a config")
    must_trace = parts or shapes is not None or options.get("trace")
    if callable(model) and (must_trace or not has_config(model)):
        return answer(None, settings, {**parts, "model": model}, progress)
    try:
        return of_config(config_of(model), {**run_of(model), **given(settings)}, parts, progress)
    except UncountedError:
        return answer(None, settings, {"model": model}, progress)


def given(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}


def of_config(fields: dict[str, Any], settings: dict[str, Any], parts: dict[str, Any], progress: Progress) -> Estimate:
    with tempfile.TemporaryDirectory() as folder:
        path = str(write_config(fields, folder))
        result = answer(path, settings, parts, progress)
    name = fields.get("_name_or_path") or fields["model_type"]
    return Estimate._of({**result.to_dict(), "model": name}, str(result).replace(path, name))


def answer(
    source: str | os.PathLike[str] | None,
    settings: Mapping[str, Any],
    parts: Mapping[str, Any],
    progress: Progress,
    job: Mapping[str, Any] | None = None,
    stand_in: StandIn | None = None,
) -> Estimate:
    """`parts` are pickled for the worker, which can only trace them."""
    operands = [] if source is None else [os.fspath(source)]
    if not parts:
        return Estimate._of(*call("estimate", settings, operands, progress=progress))
    # Only a check needs room on the device.
    with sent(parts, settings if settings.get("check") else {"device": "cpu"}, stand_in) as fields:
        fields = {**fields, **(job or {})}
        return Estimate._of(*call("estimate", {**settings, "trace": True}, operands, progress=progress, parts=fields))
