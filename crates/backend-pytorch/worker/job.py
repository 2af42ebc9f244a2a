"""What the worker is asked to run."""

from __future__ import annotations

import importlib
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

OLDEST_SUPPORTED = {"torch": "2.11", "transformers": "4.57"}


class UsageError(Exception):
    """The request cannot be met. The message names the cause and the next step."""


@dataclass(frozen=True)
class Job:
    # The settings of the run. One that is missing here makes every trial fail.
    mode: str
    seq_len: int | None
    target_len: int | None
    image_size: int | None
    images: int | None
    precision: str
    mixed_precision: bool
    quantize_experts: bool
    no_upcast: bool
    unpadded: bool
    attention: str | None
    task: str
    optimizer: str
    checkpointing: bool
    checkpoint_every: int | None
    fused_loss: bool
    master_weights: bool
    offload_optimizer: bool
    expandable_segments: bool
    keep_outputs: bool
    lora_rank: int | None
    lora_targets: list[str] | None
    lora_dropout: float
    dora: bool
    modules_to_save: list[str] | None
    accumulation: int
    gpus: int
    sharding: str
    new_tokens: int
    prefill_chunk: None
    kv_dtype: str

    device: str
    # The name of a GPU that NVIDIA's driver shows, and so can meter.
    nvidia_gpu: str | None
    default_lengths: dict[str, int]
    trust_remote_code: bool
    source: str | None = None
    config: str | None = None
    is_script: bool = False
    # Only the Python package sends the rest.
    pickled: str | None = None
    # The pickled tensors lie on several devices, and stay there.
    is_spread: bool = False
    path: list[str] = field(default_factory=list)
    input_names: list[str] | None = None
    guess_shapes: bool = False
    # A trainer's batches are as long as its data, so the length of a model's text may not be left to a default.
    needs_length: bool = False
    cuda_devices: list[int] = field(default_factory=list)
    # The pickled `loop` brings its batches.
    has_own_data: bool = False
    # The pickled `loop` checkpoints and adapts the model itself, so the run's settings only describe it.
    is_prepared: bool = False
    # What the caller's process holds on the host. The real run goes on in that process, beside all of it.
    callers_bytes: int = 0
    # For a trace: the `kernels` of its device, and how the weights are quantised.
    trace: dict[str, Any] | None = None

    def repository(self) -> tuple[str, str | None]:
        """The folder or the hub id that the config is from, and its revision."""
        path = Path(self.source or "").expanduser()
        if path.exists():
            return str(path if path.is_dir() else path.parent), None
        name, _, revision = (self.source or "").partition("@")
        return name, revision or None


def too_old(package: str, what: str) -> UsageError:
    version, oldest = sys.modules[package].__version__, OLDEST_SUPPORTED[package]
    return UsageError(f"{package} {version} lacks {what}; upgrade it to {oldest} or later")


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
