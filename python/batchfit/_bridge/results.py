"""Results: the commands' JSON, read as attributes or as a mapping."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, TypeVar

Kind = TypeVar("Kind", bound="Result")


class Result(Mapping[str, Any]):
    _fields: dict[str, Any]
    _summary: str
    # The fields that hold results themselves.
    _nested: ClassVar[Mapping[str, type["Result"]]] = {}

    def __init__(self) -> None:
        # So that fields can be added.
        raise TypeError(f"{type(self).__name__} is a result, which only batchfit's functions make")

    @classmethod
    def _of(cls: type[Kind], fields: dict[str, Any], summary: str = "") -> Kind:
        result = cls.__new__(cls)
        vars(result).update(fields, _fields=fields, _summary=summary)
        for name, kind in cls._nested.items():
            if (value := fields.get(name)) is not None:
                vars(result)[name] = list(map(kind._of, value)) if isinstance(value, list) else kind._of(value)
        return result

    def to_dict(self) -> dict[str, Any]:
        """A copy as plain data: what `--json` prints."""
        return copy.deepcopy(self._fields)

    def __setattr__(self, name: str, value: object) -> None:
        # The attribute would no longer be the key of that name.
        raise AttributeError(f"a result is read-only; change `{name}` in the copy that to_dict() gives")

    def __getitem__(self, name: str) -> Any:
        return self._fields[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __repr__(self) -> str:
        return self._summary or f"{type(self).__name__}({self._fields})"


class Trial(Result):
    """One trial of a search.

    Attributes:
        size: The size that was tried.
        purpose: Why it ran, such as "search" or "confirm".
        outcome: "fits", or why not, such as "out_of_memory", "size_limit", "too_small" or "timeout".
        peak_bytes, peak_share: The peak of the tightest pool, and its share of that pool's budget.
        seconds, steps, step_seconds: The time of the whole trial, the steps asked for, and the time of one.
        steps_run: The steps that a pass has run: fewer if more could not change its verdict.
        batch_seen: With `ok_steps`, the largest batch that the model got.
        memory: Each `pool` with its `peak_bytes`.
        message: What the workload said when it failed.
        suspected: Whether running out of memory was inferred, and not reported.
    """

    size: int
    purpose: str
    outcome: str
    peak_bytes: int | None
    peak_share: float | None
    seconds: float
    steps: int
    steps_run: int | None
    step_seconds: float | None
    batch_seen: int | None
    memory: list[dict[str, Any]]
    message: str | None
    suspected: bool


class Report(Result):
    """What a search found. Every size in it was run. What is not known is None.

    Attributes:
        recommended, confirmed: The size to use, and whether it passed again in a fresh process.
        largest, smallest_failed: The bounds of the limit.
        stopped: Why the search ended, such as "converged", "max_size", "time_limit" or "nothing_fits".
        error: Why it "failed", in the report that a `WorkloadError` holds.
        limited_by: What failed above `largest`: "memory", "size_limit" or "timeout".
        too_much: When nothing fits, "weights", "first_sample" or "leak".
        cached: Whether the search started from a remembered result.
        accumulation: With `effective_batch`: `micro_batch`, `steps`, `gpus` and `effective_batch`.
        throughput: With that objective, each timed `size`, its `samples_per_second` and its `noise`.
        model, parameters, run, mode, axis, inputs: What was measured.
        concurrency: How many batches were counted as in flight at once.
        framework, device, memory: Where it was measured; each `pool` has its `capacity_bytes`.
        warnings: What to know before relying on the result.
        trials: Every trial, in order.
        controls: Further trials that only looked for a sign that the size does something.
    """

    recommended: int | None
    confirmed: bool
    largest: int | None
    smallest_failed: int | None
    stopped: str
    error: str | None
    limited_by: str | None
    too_much: str | None
    cached: bool
    accumulation: dict[str, int] | None
    throughput: list[dict[str, Any]]
    model: str | None
    parameters: int | None
    run: dict[str, Any]
    concurrency: int
    mode: str
    axis: str | None
    inputs: list[dict[str, Any]]
    framework: str | None
    device: str | None
    memory: list[dict[str, Any]]
    warnings: list[str]
    trials: list[Trial]
    controls: list[Trial]

    _nested: ClassVar[Mapping[str, type[Result]]] = {"trials": Trial, "controls": Trial}


class TrainerReport(Report):
    """The search for a trainer's training size, and what was set.

    Attributes:
        evaluation: The search for the evaluation size, or None if the trainer has no data to evaluate.
    """

    evaluation: Report | None

    _nested = {"trials": Trial, "controls": Trial, "evaluation": Report}


class Estimate(Result):
    """What the estimator predicts. Without a device, what depends on one is None or empty.

    Attributes:
        max_batch, powers_of_two: The largest batch, or 0 if none fits, and the powers of two up to it.
        fits, max_seq_len: Whether `batch` fits, and the longest input at which it does.
        curve: The `max_batch` at each `seq_len`.
        changes: If it does not fit, what would: each has a `description`, its `flags` and the new `max_batch`.
        peak_bytes, peak_phase: The most that live tensors hold, and when.
        verdict: `fits`, `tight` if it completes but without the headroom, or `no`.
        reserved_bytes, required_bytes: What the allocator reserves on a roomy card, and the smallest card that will do.
        overhead_bytes: What that card holds beside the tensors: the context, and fragmentation.
        breakdown: The bytes of the weights, the activations and so on at the peak.
        method, modules: `graph` or `trace`; in a trace, each module's `name`, `bytes` and `breakdown` at the peak.
        step_seconds, timing: The time of an optimizer step, and its basis: `compared`, `extrapolated` or `nominal`.
        kv_cache_bytes, kv_tokens: The cache of `batch` whole sequences; in serving, the tokens that the pool holds.
        parameters, trainable_parameters, gradient_bytes: Counts, and the size of all gradients.
        bytes_per_sample, tokens_per_batch: What a further sample adds; `batch` × `seq_len`.
        device, capacity_bytes, headroom, utilization, batching_bytes: The device, and how the run fills it.
        accumulation, learning_rate: As in `Report`; `base_lr` scaled to the effective batch.
        model, family, framework, run, mode, precision, batch, seq_len, gpus: What was estimated.
        check: With that keyword, the `Report` of a search of the same run.
        approximation: What was assumed, if the model is not known exactly.
        warnings: What to know before relying on the figures.
    """

    max_batch: int | None
    powers_of_two: list[int]
    fits: bool | None
    max_seq_len: int | None
    curve: list[dict[str, Any]]
    changes: list[dict[str, Any]]
    peak_bytes: int
    peak_phase: str
    reserved_bytes: int
    required_bytes: int
    verdict: str | None
    overhead_bytes: int
    breakdown: dict[str, int]
    method: str
    modules: list[dict[str, Any]]
    step_seconds: float | None
    timing: str | None
    kv_cache_bytes: int
    kv_tokens: int | None
    parameters: int
    trainable_parameters: int
    gradient_bytes: int
    bytes_per_sample: int
    tokens_per_batch: int | None
    device: str | None
    capacity_bytes: int | None
    headroom: float | None
    utilization: float | None
    batching_bytes: int | None
    accumulation: dict[str, int] | None
    learning_rate: float | None
    model: str
    family: str
    framework: str
    run: dict[str, Any]
    mode: str
    precision: str
    batch: int
    seq_len: int | None
    gpus: int
    approximation: str | None
    warnings: list[str]
    check: Report | None

    _nested = {"check": Report}


class TunedOption(Result):
    """One combination of settings that fits.

    Attributes:
        batch, accumulation: The micro-batch on each GPU, and how many of those make an optimizer step.
        samples_per_second, step_seconds: Its speed on all GPUs together, and the time of an optimizer step.
        measured: Whether that time is from real steps, which then also fitted.
        required_bytes: The smallest device on which it completes, by the estimate.
        changes, gives_up: How it differs from the run that was given, and what that does to the result.
        flags, run: The flags with which `batchfit estimate` gives this run, and the same as settings.
    """

    batch: int
    accumulation: int
    samples_per_second: float
    step_seconds: float
    measured: bool
    required_bytes: int
    changes: list[str]
    gives_up: list[str]
    flags: list[str]
    run: dict[str, Any]


class Remedy(Result):
    """A change after which something fits.

    Attributes:
        description, flags: What it is, in words and as flags to add to `batchfit tune`.
        option: The fastest option afterwards.
    """

    description: str
    flags: list[str]
    option: TunedOption

    _nested = {"option": TunedOption}


class Tuning(Result):
    """The settings with which a run fits its device.

    Attributes:
        options: What fits, the fastest first.
        remedies: If nothing does: the least change that would, the smallest card, and the fewest of this card.
        effective_batch: The samples of an optimizer step, which every option keeps.
        timing: What the times that were not measured rest on, as in `Estimate`.
        model, run, device, capacity_bytes: What was tuned.
        edits, written: Each `key` of a config with the fastest option's `value`, and whether the file now has them.
        warnings: What to know before relying on the options.
    """

    options: list[TunedOption]
    remedies: list[Remedy]
    effective_batch: int | None
    timing: str | None
    model: str
    run: dict[str, Any]
    device: str | None
    capacity_bytes: int
    edits: list[dict[str, Any]]
    written: bool
    warnings: list[str]

    _nested = {"options": TunedOption, "remedies": Remedy}
