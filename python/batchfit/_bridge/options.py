"""The keywords of each function. Each is the command's flag of that name, and takes the same values."""

import difflib
import os
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any, TypedDict

from .errors import UsageError

Size = int | str
Share = float | str
Duration = float | str | timedelta
Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


def check_keywords(options: Mapping[str, Any], known: Any) -> None:
    """The commands have more flags than these, some of which would do nothing here, or change the result's form."""
    for name in options:
        if name not in known.__optional_keys__:
            close = difflib.get_close_matches(name, known.__optional_keys__, n=1)
            advice = f"did you mean `{close[0]}`?" if close else f"use {', '.join(sorted(known.__optional_keys__))}"
            raise UsageError(f"`{name}` is no keyword of this function; {advice}")


class LengthOptions(TypedDict, total=False):
    seq_len: int
    target_len: int


class StepOptions(TypedDict, total=False):
    precision: Any
    no_upcast: bool
    unpadded: bool
    attention: str
    task: str
    checkpointing: bool
    checkpoint_every: int
    expandable_segments: bool
    keep_outputs: bool
    lora_rank: int
    lora_targets: Sequence[str]
    lora_dropout: float
    dora: bool
    modules_to_save: Sequence[str]
    sharding: str
    new_tokens: int


class RunOptions(LengthOptions, StepOptions, total=False):
    """Every setting of a run but `optimizer`, which may also be a function. A test holds these to the core's."""

    mode: str
    image_size: int
    images: int
    accumulation: int
    gpus: int
    quantize_experts: bool
    fused_loss: bool
    mixed_precision: bool
    master_weights: bool
    offload_optimizer: bool
    prefill_chunk: int
    kv_dtype: str


class PyTorchOptions(TypedDict, total=False):
    python: str | os.PathLike[str]
    trust_remote_code: bool


class TrialOptions(TypedDict, total=False):
    device: Any
    steps: int
    gpus: int
    memory: Size
    reserve: Size
    host_memory: Size
    time_limit: Duration
    trial_timeout: Duration
    empty: Paths
    writable: Paths
    unguarded: bool


class SearchOptions(TrialOptions, total=False):
    min: int
    max: int
    start: int
    factor_up: float
    factor_down: float
    max_growth: float
    memory_target: Share
    memory_guide: bool
    tolerance: Share
    max_trials: int
    pause: Duration
    cache: bool
    objective: str
    max_step_time: Duration
    effective_batch: int
    headroom: Share
    multiple_of: int
    confirm_steps: int


class MeasureOptions(LengthOptions, total=False):
    mode: str
    axis: str
    set: Mapping[str, int]
    concurrency: int
    verbose: bool
    report: str | os.PathLike[str]


class FindOptions(SearchOptions, MeasureOptions, RunOptions, PyTorchOptions, total=False):
    confirm: bool
    require: int


class CommandOptions(SearchOptions, MeasureOptions, RunOptions, total=False):
    optimizer: str
    confirm: bool
    require: int
    ok_steps: int
    ok_pattern: str
    ok_after: Duration
    oom_pattern: str
    worker: bool
    config: str | os.PathLike[str]
    key: str | Sequence[str]
    tmp_key: str | Sequence[str]


class ProfileOptions(TrialOptions, MeasureOptions, RunOptions, PyTorchOptions, total=False):
    out: str | os.PathLike[str]
    max_batch: int


class TrainerOptions(SearchOptions, total=False):
    """A trainer that is built has settled the rest of the run."""

    python: str | os.PathLike[str]
    unpadded: bool
    expandable_segments: bool
    sharding: str
    confirm: bool
    report: str | os.PathLike[str]


class ArgumentsOptions(SearchOptions, LengthOptions, StepOptions, PyTorchOptions, total=False):
    optimizer: str
    image_size: int
    images: int
    set: Mapping[str, int]
    confirm: bool
    report: str | os.PathLike[str]


class PredictOptions(RunOptions, total=False):
    gpu: str
    overhead: Size
    approximate: bool


class ResolveOptions(SearchOptions, PyTorchOptions, PredictOptions, total=False):
    optimizer: str
    strategy: str
    params: int | str


class ResolveFileOptions(ResolveOptions, total=False):
    write: bool
    model: str | os.PathLike[str]
    key: str
    accumulation_key: str
    trainer: str
    harmless: Sequence[str]


class ModelOnDeviceOptions(PredictOptions, total=False):
    batch: int
    effective_batch: int
    memory: Size
    headroom: Share
    trace: bool
    trust_remote_code: bool
    host_memory: Size
    cache: bool
    empty: Sequence[str | os.PathLike[str]]
    writable: Sequence[str | os.PathLike[str]]
    unguarded: bool
    device: Any
    python: str | os.PathLike[str]
    params: int | str
    hidden_size: int
    layers: int
    intermediate_size: int
    vocabulary: int
    report: str | os.PathLike[str]


class EstimateOptions(ModelOnDeviceOptions, total=False):
    require: int
    base_lr: float
    base_batch: int
    utilization: Share
    check: bool


class TuneOptions(ModelOnDeviceOptions, total=False):
    allow: Sequence[str]
    keep: Sequence[str]
    time_limit: Duration
    write: bool
    trainer: str
    harmless: Sequence[str]


class PlanOptions(PredictOptions, total=False):
    optimizer: str
    profile: Mapping[str, Any] | str | os.PathLike[str]
    threshold: Share
    base_batch: int
    max_tokens: int
    model: str | os.PathLike[str]
    memory: Size
    headroom: Share
    device: Any
    columns: Sequence[str]
    format: str
    tokenizer: str | os.PathLike[str]
    effective_batch: int
    random_groups: bool
    max_batch: int
    multiple_of: int
    pad_to_multiple_of: int
    too_long: str
    pack: bool
    seed: int
    shuffle: bool
    world_size: int
    rank: int
