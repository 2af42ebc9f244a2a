"""`estimate` and `tune`, which take the same models."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic

from .._bridge.command import Progress, call
from .._bridge.errors import UsageError
from .._bridge.options import EstimateOptions, TuneOptions, check_keywords
from .._bridge.results import Estimate, Kind, Tuning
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
    parts = {"optimizer": optimizer, "loss": loss, "autocast": autocast, "make_batch": make_batch}
    return Question("estimate", Estimate, progress, runs_trials=bool(options.get("check"))).ask(
        model, shapes, parts, options
    )


def tune(
    model: Any = None,
    shapes: Shapes | None = None,
    *,
    optimizer: str | Callable[[list[Any]], Any] | None = None,
    loss: Callable[[Any, Any], Any] | None = None,
    autocast: Any = None,
    make_batch: Callable[[int], Any] | None = None,
    progress: Progress = True,
    **options: Unpack[TuneOptions],
) -> Tuning:
    """Lists the settings with which a run fits, the fastest first.

    By default it changes only what leaves the result alone, and keeps the effective batch; `allow` opens the rest.
    Where the device is present, the best few are measured within `time_limit`.

    Args:
        model: What `estimate` takes, but for a `Trainer`; or the path of a training config, which `write` changes.
        shapes, optimizer, loss, autocast, make_batch, progress: As for `estimate`.
        options: The flags of `batchfit tune`.

    Raises:
        UsageError: If a setting is wrong, or the model or the config cannot be read.
        WorkloadError: If the model's own code fails.

    Example:
        >>> import batchfit
        >>> tuning = batchfit.tune("llama-3.1-8b", seq_len=2048, effective_batch=32, gpu="4090", allow=["lora"])
        >>> fastest = tuning.options[0]
        >>> fastest.batch * fastest.accumulation
        32
    """
    check_keywords(options, TuneOptions)
    if is_trainer(model):
        raise UsageError("a trainer's settings are made already; tune its model or its config, then make the trainer")
    parts = {"optimizer": optimizer, "loss": loss, "autocast": autocast, "make_batch": make_batch}
    return Question("tune", Tuning, progress, runs_trials=True).ask(model, shapes, parts, options)


@dataclass
class Question(Generic[Kind]):
    """A command that is asked about a model."""

    command: str
    kind: type[Kind]
    progress: Progress
    runs_trials: bool

    def ask(self, model: Any, shapes: Shapes | None, parts: dict[str, Any], options: Mapping[str, Any]) -> Kind:
        if shapes is not None and parts["make_batch"] is not None:
            raise UsageError("shapes and make_batch both say what a batch is; give one of them")
        settings: dict[str, Any] = {"python": sys.executable, **options, "shapes": as_spec(shapes)}
        parts = given(parts)
        if is_trainer(model):
            if parts or shapes is not None:
                raise UsageError("a trainer has its own batches, loss and optimizer; set them there")
            return self.answer(None, *traced_step(model, settings))
        if not callable(parts.get("optimizer")):
            settings["optimizer"] = parts.pop("optimizer", None)

        if model is None or isinstance(model, (str, os.PathLike)):
            return self.answer(model, settings, parts)
        if not (callable(model) or has_config(model)):
            raise UsageError(
                f"a {type(model).__name__} is no model; give a module, a function that makes one, or a config"
            )
        must_trace = parts or shapes is not None or options.get("trace")
        if callable(model) and (must_trace or not has_config(model)):
            return self.answer(None, settings, {**parts, "model": model})
        try:
            return self.of_config(config_of(model), {**run_of(model), **given(settings)}, parts)
        except UncountedError:
            return self.answer(None, settings, {"model": model})

    def of_config(self, fields: dict[str, Any], settings: dict[str, Any], parts: dict[str, Any]) -> Kind:
        with tempfile.TemporaryDirectory() as folder:
            path = str(write_config(fields, folder))
            result = self.answer(path, settings, parts)
        name = fields.get("_name_or_path") or fields["model_type"]
        return self.kind._of({**result.to_dict(), "model": name}, str(result).replace(path, name))

    def answer(
        self,
        source: str | os.PathLike[str] | None,
        settings: Mapping[str, Any],
        parts: Mapping[str, Any],
        job: Mapping[str, Any] | None = None,
        stand_in: StandIn | None = None,
    ) -> Kind:
        """`parts` are pickled for the worker, which can only trace them."""
        operands = [] if source is None else [os.fspath(source)]
        if not parts:
            return self.kind._of(*call(self.command, settings, operands, progress=self.progress))
        # Only trials need room on the device.
        with sent(parts, settings if self.runs_trials else {"device": "cpu"}, stand_in) as fields:
            settings, fields = {**settings, "trace": True}, {**fields, **(job or {})}
            return self.kind._of(*call(self.command, settings, operands, progress=self.progress, parts=fields))


def given(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}
