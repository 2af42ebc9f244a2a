"""What the worker is asked to run."""

from __future__ import annotations

import base64
import importlib
import pickle
import sys
from dataclasses import dataclass, field
from typing import Any


class UsageError(Exception):
    """The request cannot be met. The message names the cause and the next step."""


@dataclass(frozen=True)
class Job:
    # The settings of the run. One that is missing here makes every trial fail.
    mode: str
    seq_len: int | None
    target_len: int | None
    image_size: int | None
    precision: str
    quantize_experts: bool
    no_upcast: bool
    unpadded: bool
    attention: str | None
    task: str
    optimizer: str
    checkpointing: bool
    keep_outputs: bool
    lora_rank: int | None
    lora_targets: list[str] | None
    lora_dropout: float
    accumulation: int
    gpus: int
    sharding: str
    new_tokens: int
    prefill_chunk: None
    kv_dtype: str

    device: str
    default_lengths: dict[str, int]
    trust_remote_code: bool
    source: str | None = None
    config: str | None = None
    is_script: bool = False
    # Only the Python package sends the rest.
    pickled: str | None = None
    path: list[str] = field(default_factory=list)
    input_names: list[str] | None = None
    guess_shapes: bool = False
    # A trainer's batches are as long as its data, so the length of a model's text may not be left to a default.
    needs_length: bool = False
    # Inference between epochs: with labels, and beside the optimizer's state.
    validates: bool = False
    beams: int = 1
    cuda_devices: list[int] = field(default_factory=list)

    def unpickle(self) -> dict[str, Any]:
        """The caller's own parts of the step: `model`, `optimizer`, `loss`, `autocast`, `make_batch` and `loop`."""
        sys.path[:0] = [folder for folder in self.path if folder not in sys.path]
        return pickle.loads(base64.b64decode(self.pickled)) if self.pickled else {}


def need(package: str, why: str) -> Any:
    try:
        return importlib.import_module(package)
    except ModuleNotFoundError as error:
        if error.name != package:
            raise
        raise UsageError(
            f"{why} needs {package}, which {sys.executable} does not have; run `pip install {package}`, "
            "or name another Python in BATCHFIT_PYTHON"
        ) from None
