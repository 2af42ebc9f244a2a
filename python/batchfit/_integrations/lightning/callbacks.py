"""Which of the caller's callbacks a trial runs, and its copies of them."""

from collections.abc import Sequence
from typing import Any

from ..bench import without_writes
from ..copies import private_copy
from ..loaders import Source

# They save, log, show progress or steer the run, and hold no tensors.
NOT_FOR_TRIALS = {
    *("Checkpoint", "BasePredictionWriter", "ProgressBar", "ModelSummary", "EarlyStopping", "Timer", "SpikeDetection"),
    *("LearningRateMonitor", "DeviceStatsMonitor", "ThroughputMonitor"),
    *("BatchSizeFinder", "LearningRateFinder", "GradientAccumulationScheduler"),
    # It freezes layers for a while. Without it a trial trains them all, as the run will in the end.
    "BaseFinetuning",
}


def is_for_trials(callback: Any) -> bool:
    return not any(kind.__name__ in NOT_FOR_TRIALS for kind in type(callback).__mro__)


def fresh_callbacks(lightning: Any, of_trainer: list[Any], module: Any) -> list[Any]:
    own = module.configure_callbacks()
    own = list(own) if isinstance(own, Sequence) else [own] if own else []
    # As in Lightning, the module's replace the trainer's of the same class.
    kept = [callback for callback in of_trainer if type(callback) not in map(type, own)]
    wanted = list(filter(is_for_trials, [*kept, *own]))
    callbacks: list[Any] = private_copy(wanted, lambda value: isinstance(value, Source))
    hooks = [name for name in vars(lightning.Callback) if name.startswith("on_") or name in ("setup", "teardown")]
    for callback in callbacks:
        if isinstance(callback, lightning.callbacks.StochasticWeightAveraging):
            # Its copy of the model comes to the device only in the epoch in which averaging starts.
            callback._swa_epoch_start = 1
        # A hook that is left to the base class has to look so.
        without_writes(callback, [name for name in hooks if is_overridden(callback, lightning.Callback, name)])
        # Every trial ends in an exception, which is nothing to announce.
        vars(callback)["on_exception"] = lambda *_: None
    return callbacks


def is_overridden(callback: Any, base: Any, name: str) -> bool:
    return name in vars(callback) or getattr(type(callback), name) is not getattr(base, name)
