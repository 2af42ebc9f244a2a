"""Trials in the worker. Each is a short `fit` of the caller's module, with their callbacks, on the hardest batches."""

from __future__ import annotations

import contextlib
import copy
import functools
import importlib
import inspect
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..bench import APPARENT_STEPS, Bench, Stopwatch, before_evaluation, without_writes
from ..copies import private_copy
from ..coupling import refuse_coupling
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


@dataclass(frozen=True)
class Setup:
    # `lightning.pytorch` or `pytorch_lightning`.
    package: str
    # Keywords of the caller's `Trainer` that change a step.
    settings: dict[str, Any]
    has_logger: bool
    callbacks: list[Any]
    datamodule: Any
    training: Source
    validation: Sequence[Source]
    # The examples of an optimizer step on one device, if accumulation is to keep them.
    effective: int | None
    accumulates: bool

    def fit(self, bench: Bench, size: int, steps: int, validation: list[Any], extra: Sequence[Any] = ()) -> list[float]:
        """Trains for so many optimizer steps, and then runs the `validation` loaders."""
        lightning, watch = importlib.import_module(self.package), Stopwatch(bench)
        # Two batches show what any number of them hold.
        accumulation = 2 if (size < self.effective if self.effective else self.accumulates) else 1

        def after_batch(trainer: Any, module: Any, outputs: Any, batch: Any, index: int) -> None:
            if (index + 1) % accumulation == 0:
                watch.stop(accumulation)
                watch.start()
            trainer.should_stop = index + 1 >= steps * accumulation

        stop = lightning.callbacks.LambdaCallback(on_train_batch_end=after_batch)
        module, datamodule = bench.model, private_copy(self.datamodule, lambda value: isinstance(value, Source))
        with tempfile.TemporaryDirectory() as folder, self.with_own_data(module, datamodule, size, validation):
            callbacks = [*self.fresh_callbacks(lightning, module), *extra, stop]
            trainer = self.trainer(lightning, bench.device, folder, accumulation, callbacks, bool(validation))
            try:
                with patched(module, {"configure_callbacks": lambda: []}):
                    trainer.fit(module, datamodule=datamodule)
            finally:
                # The trainer holds the optimizer's state.
                module.trainer = None
        return watch.times

    @contextlib.contextmanager
    def with_own_data(self, module: Any, datamodule: Any, size: int, validation: list[Any]) -> Iterator[None]:
        """The owner's other hooks still run, such as those that augment a batch on the device."""
        hooks = {
            "train_dataloader": lambda: self.training.loader(size, APPARENT_STEPS),
            "val_dataloader": lambda: validation,
            "prepare_data": lambda: None,
        }
        if datamodule is not None:
            vars(datamodule).update(hooks, setup=lambda stage: None, teardown=lambda stage: None)
        # A module may collect its steps' outputs, and each trial starts without them.
        lists = [(items, len(items)) for items in lists_of(module.modules())]
        try:
            with patched(module, hooks if datamodule is None else {}):
                yield
        finally:
            for items, length in lists:
                del items[length:]

    def fresh_callbacks(self, lightning: Any, module: Any) -> list[Any]:
        own = module.configure_callbacks()
        own = list(own) if isinstance(own, Sequence) else [own] if own else []
        # As in Lightning, the module's replace the trainer's of the same class.
        kept = [callback for callback in self.callbacks if type(callback) not in map(type, own)]
        callbacks: list[Any] = private_copy(
            list(filter(is_for_trials, [*kept, *own])), lambda value: isinstance(value, Source)
        )
        hooks = [name for name in vars(lightning.Callback) if name.startswith("on_") or name in ("setup", "teardown")]
        for callback in callbacks:
            if isinstance(callback, lightning.callbacks.StochasticWeightAveraging):
                # Its copy of the model comes to the device only in the epoch in which averaging starts.
                callback._swa_epoch_start = 1
            # A hook that is left to the base class has to look so.
            without_writes(callback, [name for name in hooks if is_overridden(callback, lightning.Callback, name)])
        return callbacks

    def trainer(
        self, lightning: Any, device: Any, folder: str, accumulation: int, callbacks: list[Any], validates: bool
    ) -> Any:
        environments = importlib.import_module(f"{self.package}.plugins.environments")
        loggers = importlib.import_module(f"{self.package}.loggers.logger")
        strategy = lightning.strategies.SingleDeviceStrategy(device)
        # It would copy the weights and the optimizer's state to the host after each trial.
        strategy.teardown = lambda: None
        trainer = lightning.Trainer(
            **self.settings,
            strategy=strategy,
            accelerator=device.type,
            devices=[device.index] if device.type == "cuda" else 1,
            accumulate_grad_batches=accumulation,
            max_epochs=1,
            callbacks=callbacks,
            plugins=[environments.LightningEnvironment()],
            limit_val_batches=1.0 if validates else 0,
            num_sanity_val_steps=0,
            logger=self.has_logger and loggers.DummyLogger(),
            default_root_dir=folder,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        if scaler := getattr(trainer.precision_plugin, "scaler", None):
            # It holds nothing, and would skip the steps that make the optimizer's state.
            scaler._enabled = False
        return trainer


@contextlib.contextmanager
def patched(owner: Any, attributes: dict[str, Any]) -> Iterator[None]:
    vars(owner).update(attributes)
    try:
        yield
    finally:
        for name in attributes:
            del vars(owner)[name]


def is_overridden(callback: Any, base: Any, name: str) -> bool:
    return name in vars(callback) or getattr(type(callback), name) is not getattr(base, name)


def lists_of(owners: Any) -> list[list[Any]]:
    """Those among their attributes, also inside a dict. It is in lists that outputs and metrics' states pile up."""
    values = [value for owner in owners for value in vars(owner).values()]
    values += [item for value in values if isinstance(value, dict) for item in value.values()]
    return list({id(value): value for value in values if type(value) is list}.values())


@dataclass(frozen=True)
class Training:
    setup: Setup

    def __call__(self, bench: Bench) -> list[float]:
        return self.setup.fit(bench, bench.size, self.setup.training.steps_for(bench.steps, bench.size), [])


@dataclass(frozen=True)
class Validation:
    setup: Setup
    training_size: int

    def __call__(self, bench: Bench) -> list[float]:
        sources = self.setup.validation
        loaders = [source.loader(bench.size, source.evaluation_batches(bench.steps, bench.size)) for source in sources]
        skipped = [-(-source.count // bench.size) - len(each) for source, each in zip(sources, loaders, strict=True)]
        lightning = importlib.import_module(self.setup.package)
        start = lightning.callbacks.LambdaCallback(on_validation_start=lambda *_: bench.measure_from_here())
        callbacks = [start, self.piling(lightning, skipped)]
        self.setup.fit(bench, *before_evaluation(bench, self.training_size), loaders, callbacks)
        return []

    def piling(self, lightning: Any, skipped: list[int]) -> Any:
        """A callback that repeats what a loader's first batch adds to any list, for each batch that the trial skips."""
        lengths: dict[int, int] = {}

        def lists(trainer: Any, module: Any) -> list[list[Any]]:
            return lists_of([*module.modules(), *trainer.callbacks])

        def before(trainer: Any, module: Any, *_: Any, **__: Any) -> None:
            lengths.update({id(items): len(items) for items in lists(trainer, module)})

        def after(trainer: Any, module: Any, outputs: Any, batch: Any, index: int, dataloader_idx: int = 0) -> None:
            for items in lists(trainer, module) if index == 0 else ():
                if added := items[lengths.get(id(items), 0) :]:
                    items.extend(item for _ in range(skipped[dataloader_idx]) for item in copy.deepcopy(added))

        return lightning.callbacks.LambdaCallback(on_validation_batch_start=before, on_validation_batch_end=after)


@dataclass(frozen=True)
class CouplingCheck:
    setup: Setup
    size_that_fits: int

    def __call__(self, bench: Bench) -> list[float]:
        lightning = importlib.import_module(self.setup.package)

        def check(trainer: Any, module: Any, *_: Any) -> None:
            is_autocast = "16" in str(trainer.precision)
            step = functools.partial(own_step, trainer)
            with patched(module, dict.fromkeys(("log", "log_dict"), lambda *_, **__: None)):
                refuse_coupling(module, step, self.setup.training, self.size_that_fits, is_autocast)
            raise Checked

        with contextlib.suppress(Checked):
            self.setup.fit(bench, 1, 1, [], [lightning.callbacks.LambdaCallback(on_train_epoch_start=check)])
        return []


class Checked(Exception):
    """Ends the run in which the loss was checked."""


def own_step(trainer: Any, batch: Any) -> Any:
    module = trainer.lightning_module
    batch = module._on_before_batch_transfer(trainer.precision_plugin.convert_input(batch))
    batch = trainer.strategy.batch_to_device(batch)
    takes_index = len(inspect.signature(module.training_step).parameters) > 1
    output = trainer.strategy.training_step(batch, *([0] if takes_index else []))
    loss = output["loss"] if isinstance(output, Mapping) else output
    loss.backward()
    return loss.detach()
