"""`estimate`."""

from __future__ import annotations

import os
import sys
import tempfile
from typing import TYPE_CHECKING, Any

from .._bridge.command import call
from .._bridge.options import EstimateOptions, check_keywords
from .._bridge.results import Estimate
from .modules import config_of, run_of, write_config

if TYPE_CHECKING:
    from typing_extensions import Unpack


def estimate(model: Any = None, **options: Unpack[EstimateOptions]) -> Estimate:
    """Predicts a run's memory and its largest batch, without running it.

    Args:
        model: A preset, a path, a hub id, a transformers config or model, or a config as a dict. Or leave it out and
            give `params`. A loaded model is estimated in the precision, and with the attention and LoRA, that it has.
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
        result, summary = call("estimate", {**run_of(model), **settings}, [str(path)], progress=progress)
    name = fields.get("_name_or_path") or fields["model_type"]
    return Estimate._of({**result, "model": name}, summary.replace(str(path), name))
