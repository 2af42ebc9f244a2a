"""The keywords of `find`, `estimate` and `resolve`. Each is the command's flag of that name, with its values."""

import os
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any, TypedDict

Size = int | str
Share = float | str
Duration = float | str | timedelta


class StepOptions(TypedDict, total=False):
    mode: str
    precision: Any
    attention: str
    checkpointing: bool
    lora_rank: int
    lora_targets: Sequence[str]
    seq_len: int
    target_len: int
    new_tokens: int
    memory: Size
    gpus: int
    sharding: str
    headroom: Share
    effective_batch: int
    report: str | os.PathLike[str]


class SearchOptions(StepOptions, total=False):
    device: Any
    task: str
    trust_remote_code: bool
    python: str | os.PathLike[str]
    steps: int
    reserve: Size
    host_memory: Size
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
    time_limit: Duration
    trial_timeout: Duration
    pause: Duration
    objective: str
    max_step_time: Duration
    multiple_of: int
    confirm_steps: int
    cache: bool


class FindOptions(SearchOptions, total=False):
    axis: str
    set: Mapping[str, int]
    confirm: bool
    require: int


class ResolveOptions(SearchOptions, total=False):
    strategy: str
    optimizer: str
    accumulation: int
    image_size: int
    gpu: str
    overhead: Size
    params: int | str


class ResolveFileOptions(ResolveOptions, total=False):
    write: bool
    model: str | os.PathLike[str]
    key: str
    accumulation_key: str


class CommandOptions(FindOptions, total=False):
    ok_pattern: str
    ok_after: Duration
    oom_pattern: str
    worker: bool


class EstimateOptions(StepOptions, total=False):
    batch: int
    require: int
    image_size: int
    optimizer: str
    keep_outputs: bool
    accumulation: int
    base_lr: float
    base_batch: int
    prefill_chunk: int
    kv_dtype: str
    utilization: Share
    gpu: str
    overhead: Size
    params: int | str
    hidden_size: int
    layers: int
    intermediate_size: int
    vocabulary: int
