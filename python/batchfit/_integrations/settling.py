"""What the integrations share: searches that must end in a size."""

from collections.abc import Mapping
from typing import Any

from .._bridge.errors import NothingFitsError
from .._bridge.results import Report

# Beyond this, evaluation gets no faster.
LARGEST_EVALUATION_BATCH = 1024
TRAINING_ONLY = ("effective_batch", "start", "min", "max", "multiple_of", "objective", "report")


def for_training(options: Mapping[str, Any], effective_batch: int | None, examples: int | None) -> dict[str, Any]:
    """No size above a GPU's share of the effective batch, or above the data, is worth a trial."""
    effective_batch = options.get("effective_batch", effective_batch)
    share = effective_batch and max(effective_batch // options.get("gpus", 1), 1)
    ceilings = [ceiling for ceiling in (options.get("max"), share or examples) if ceiling]
    return {**options, "effective_batch": effective_batch, "max": min(ceilings, default=None)}


def for_evaluation(options: Mapping[str, Any], examples: int | None) -> dict[str, Any]:
    shared = {name: value for name, value in options.items() if name not in TRAINING_ONLY}
    return {**shared, "max": min(examples or LARGEST_EVALUATION_BATCH, LARGEST_EVALUATION_BATCH)}


def size_from(report: Report, what: str) -> int:
    if report.recommended is None:
        raise NothingFitsError("\n".join([f"no {what} batch passed.", repr(report), *report.warnings]))
    return report.recommended
