"""The searches that settle a trainer's sizes, whichever library it is from."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .._api.find import search
from .._bridge.command import Progress, shower
from .._bridge.errors import NothingFitsError, UsageError, WorkloadError
from .._bridge.ranks import Ranks
from .._bridge.results import Report, TrainerReport
from .._bridge.sending import StandIn
from .coupling import COUPLED

# Beyond this, evaluation gets no faster.
LARGEST_EVALUATION_BATCH = 1024
TRAINING_ONLY = ("effective_batch", "accumulation", "start", "min", "max", "multiple_of", "objective", "report")
NO_ROOM_TO_CHECK = (
    "there was no room to check that the loss treats each example alone; if it does not, as with in-batch negatives, "
    "the new batch size trains differently"
)
BATCH_NORM = "the model has batch norm, whose statistics are now those of the new batch size"


@dataclass(frozen=True)
class Obstacle:
    """Why several small batches cannot stand for a large one."""

    reason: str
    further_choices: str


COUPLING = Obstacle(
    f"{COUPLED}, as in-batch negatives do, so accumulation is not the same training",
    "use a loss that caches its gradients, such as CachedMultipleNegativesRankingLoss; or set the smaller batch "
    "and the accumulation yourself",
)


@dataclass(frozen=True)
class Searches:
    """Each runs a `loop` in the worker, which calls it with a `Bench` for every trial."""

    model: Any
    settings: Mapping[str, Any]
    job: Mapping[str, Any]
    stand_in: StandIn
    progress: Progress
    ranks: Ranks | None

    def run(self, loop: Any, options: Mapping[str, Any], is_quiet: bool = False) -> Report:
        progress = False if is_quiet else self.progress
        return search(
            self.model,
            options,
            {"loop": loop},
            job=self.job,
            progress=progress,
            ranks=self.ranks,
            stand_in=self.stand_in,
        )

    def say(self, line: str) -> None:
        if self.ranks is None or self.ranks.rank == 0:
            shower(self.progress)(line)

    def training(self, loop: Any, own_size: int, examples: int | None, **limits: Any) -> Report:
        """No size above a GPU's share of the effective batch, or above the data, is worth a trial."""
        options = {**self.settings, **limits}
        share = options.get("effective_batch") and max(options["effective_batch"] // options.get("gpus", 1), 1)
        ceiling = min([ceiling for ceiling in (options.get("max"), share or examples) if ceiling], default=None)
        start = min(max(options.get("start") or own_size, options.get("min") or 1), ceiling or 1 << 62)
        self.say("searching the training batch")
        return with_size(self.run(loop, {**options, "max": ceiling, "start": start}), "training")

    def evaluation(self, loop: Any, examples: int | None, start: int, advice: str = "", **limits: Any) -> Report:
        ceiling = min(examples or LARGEST_EVALUATION_BATCH, LARGEST_EVALUATION_BATCH)
        multiple = limits.get("multiple_of", 1)
        ceiling = limits.get("max") or max(ceiling - ceiling % multiple, multiple)
        self.say("searching the evaluation batch")
        options = {**self.beyond_training(), **limits, "max": ceiling, "start": min(start, ceiling)}
        return with_size(self.run(loop, options), "evaluation", advice)

    def trading(self, found: Report, loop: Any, own_size: int, limits: Mapping[str, Any], check: Any) -> Report:
        """Lets accumulation make up for the size that was `found` only where that is the same training.

        `check` is an `Obstacle` that is known already, or a loop that calls `refuse_coupling`.
        """
        if size_of(found) == own_size:
            return found
        obstacle, warnings = (check, []) if isinstance(check, Obstacle) else self.checked(check)
        if obstacle is None:
            return amended(found, warnings + [BATCH_NORM] * has_batch_norm(self.model))
        if size_of(found) > own_size:
            return self.training(loop, own_size, None, **{**limits, "min": own_size, "max": own_size})
        raise UsageError(
            f"a batch of {own_size} does not fit and one of {size_of(found)} does, but {obstacle.reason}. Nothing was "
            "changed. Give keep_effective_batch=False to train with the largest batch that fits; use gradient "
            f"checkpointing to keep yours in less memory; {obstacle.further_choices}"
        )

    def checked(self, loop: Any) -> tuple[Obstacle | None, list[str]]:
        """What the check of the loss found, and its warnings."""
        self.say("checking that accumulation gives the same gradients")
        # Ranks that send nothing would leave sharded weights unwritten.
        once = {"min": 1, "max": 1, "confirm": False, "cache": False, "gpus": 1, "max_step_time": None}
        try:
            report = self.run(loop, {**self.beyond_training(), **once}, is_quiet=True)
        except (UsageError, WorkloadError) as error:
            if COUPLED in str(error):
                return COUPLING, []
            cause = str(error).strip().splitlines()[-1].strip()
            reason = f"the check that accumulation is the same training failed ({cause})"
            return Obstacle(reason, "or set the smaller batch and the accumulation yourself"), []
        # A loss that compares examples trains on several at once. Where so few do not fit, it is a language model's.
        return None, [] if report.largest else [NO_ROOM_TO_CHECK]

    def beyond_training(self) -> dict[str, Any]:
        return {name: value for name, value in self.settings.items() if name not in TRAINING_ONLY}


def with_size(report: Report, what: str, advice: str = "") -> Report:
    if report.recommended is None:
        raise NothingFitsError("\n".join([f"no {what} batch passed{advice}.", repr(report), *report.warnings]))
    return report


def size_of(report: Report) -> int:
    """Of a search that `with_size` has let through."""
    return int(report["recommended"])


def effective_share(settings: Mapping[str, Any], own: int | None) -> int | None:
    """One device's examples in an optimizer step: by the keyword `effective_batch`, or else the trainer's `own`."""
    if not (whole := settings.get("effective_batch")):
        return own
    share, rest = divmod(int(whole), int(settings["gpus"]))
    if rest:
        raise UsageError(f"{settings['gpus']} GPUs cannot share {whole} examples equally; change effective_batch")
    return share


def has_batch_norm(model: Any) -> bool:
    return any(
        type(layer).__name__.startswith(("BatchNorm", "SyncBatchNorm")) for layer in getattr(model, "modules", list)()
    )


def amended(report: Report, warnings: list[str]) -> Report:
    summary = "\n".join([repr(report), *(f"warning: {warning}" for warning in warnings)])
    return Report._of({**report.to_dict(), "warnings": [*report.warnings, *warnings]}, summary)


def trainer_report(
    training: Report, evaluation: Report | None, changes: Mapping[str, int], steps: int, gpus: int
) -> TrainerReport:
    size = size_of(training)
    accumulation = {"micro_batch": size, "steps": steps, "gpus": gpus, "effective_batch": size * steps * gpus}
    fields = {**training.to_dict(), "accumulation": accumulation, "evaluation": evaluation and evaluation.to_dict()}
    line = "set " + ", ".join(f"{name} to {value}" for name, value in changes.items())
    return TrainerReport._of(fields, f"{training!r}\n{line}")
