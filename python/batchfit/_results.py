"""Results: the commands' JSON, read as attributes or as a mapping."""

from collections.abc import Iterator, Mapping
from typing import Any


class Result(Mapping[str, Any]):
    def __init__(self, fields: dict[str, Any], summary: str = "") -> None:
        vars(self).update(fields, _fields=fields, _summary=summary)

    _fields: dict[str, Any]
    _summary: str

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return self._fields

    def __getitem__(self, name: str) -> Any:
        return self._fields[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __repr__(self) -> str:
        return self._summary or f"{type(self).__name__}({self._fields})"


class Trial(Result):
    """One trial of a search."""

    size: int
    purpose: str
    outcome: str
    peak_bytes: int | None
    peak_share: float | None
    seconds: float
    steps: int
    step_seconds: float | None
    memory: list[dict[str, Any]]
    message: str | None
    suspected: bool


class Report(Result):
    """What a search found. Every size in it was run; `recommended` is the one to use."""

    largest: int | None
    smallest_failed: int | None
    recommended: int | None
    confirmed: bool
    stopped: str
    limited_by: str | None
    too_much: str | None
    cached: bool
    accumulation: dict[str, int] | None
    throughput: list[dict[str, Any]]
    axis: str | None
    mode: str
    framework: str | None
    device: str | None
    model: str | None
    parameters: int | None
    memory: list[dict[str, Any]]
    inputs: list[dict[str, Any]]
    warnings: list[str]
    trials: list[Trial]

    def __init__(self, fields: dict[str, Any], summary: str = "") -> None:
        super().__init__(fields, summary)
        self.trials = [Trial(trial) for trial in fields["trials"]]


class Estimate(Result):
    """What the estimator predicts. It has every key of `batchfit estimate --json`."""

    parameters: int
    peak_bytes: int
    overhead_bytes: int
    kv_cache_bytes: int
    breakdown: dict[str, int]
    fits: bool | None
    max_batch: int | None
    kv_tokens: int | None
    warnings: list[str]
