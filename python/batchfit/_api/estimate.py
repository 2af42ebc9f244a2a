"""`estimate`."""

from __future__ import annotations

import json
import os
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._bridge.command import call
from .._bridge.errors import UsageError
from .._bridge.options import EstimateOptions, check_keywords
from .._bridge.results import Estimate

if TYPE_CHECKING:
    from typing_extensions import Unpack


def estimate(model: Any = None, **options: Unpack[EstimateOptions]) -> Estimate:
    """Predicts a run's memory and its largest batch, without running it.

    Args:
        model: A preset, a path, a hub id, a transformers config or model, or a config as a dict. Or leave it out and
            give `params`.
        options: The flags of `batchfit estimate`.

    Raises:
        UsageError: If a setting is wrong, or the model cannot be read.

    Example:
        >>> import batchfit
        >>> batchfit.estimate("llama-3.1-8b", seq_len=2048, gpu="t4").fits
        False
        >>> batchfit.estimate("gpt2").parameters
        124439808
    """
    check_keywords(options, EstimateOptions)
    # Only a check takes long, and it runs in this Python.
    progress = bool(options.get("check"))
    settings = {"python": sys.executable if progress else None, **options}
    if model is None or isinstance(model, (str, os.PathLike)):
        return Estimate._of(*call("estimate", settings, [] if model is None else [os.fspath(model)], progress=progress))
    fields = config_of(model)
    with tempfile.TemporaryDirectory() as folder:
        path = write_config(fields, folder)
        result, summary = call("estimate", settings, [str(path)], progress=progress)
    name = fields.get("_name_or_path") or fields["model_type"]
    return Estimate._of({**result, "model": name}, summary.replace(str(path), name))


def write_config(fields: dict[str, Any], folder: str) -> Path:
    path = Path(folder, "config.json")
    path.write_text(json.dumps(fields, default=str), encoding="utf-8")
    return path


def config_of(model: Any) -> dict[str, Any]:
    if isinstance(model, Mapping):
        return dict(model)
    config = getattr(model, "config", model)
    if not hasattr(config, "to_dict"):
        raise UsageError(f"a {type(model).__name__} has no transformers config to estimate from; measure it with find")
    model = model.get_base_model() if hasattr(model, "get_base_model") else model
    return {**config.to_dict(), **({} if config is model else {"architectures": [type(model).__name__]})}
