"""The keywords of `profile` and `plan`. Each is the command's flag of that name, and takes the same values."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from ._options import Duration, Share, Size


class ProfileOptions(TypedDict, total=False):
    out: str | os.PathLike[str]
    seq_len: int
    target_len: int
    max_batch: int
    mode: str
    device: Any
    precision: Any
    attention: str
    checkpointing: bool
    lora_rank: int
    lora_targets: Sequence[str]
    new_tokens: int
    task: str
    trust_remote_code: bool
    gpus: int
    sharding: str
    python: str | os.PathLike[str]
    steps: int
    axis: str
    set: Mapping[str, int]
    memory: Size
    reserve: Size
    host_memory: Size
    time_limit: Duration
    trial_timeout: Duration


class PlanOptions(TypedDict, total=False):
    profile: Mapping[str, Any] | str | os.PathLike[str]
    threshold: Share
    base_batch: int
    max_tokens: int
    model: str | os.PathLike[str]
    gpu: str
    memory: Size
    mode: str
    precision: Any
    attention: str
    optimizer: str
    checkpointing: bool
    lora_rank: int
    lora_targets: Sequence[str]
    new_tokens: int
    headroom: Share
    columns: Sequence[str]
    format: str
    tokenizer: str | os.PathLike[str]
    max_batch: int
    multiple_of: int
    pad_to_multiple_of: int
    too_long: str
    pack: bool
    seq_len: int
    seed: int
    shuffle: bool
    world_size: int
    rank: int
