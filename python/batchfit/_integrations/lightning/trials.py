"""Trials in the worker. Each is a short `fit` of the caller's module, with their callbacks, on the hardest batches."""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..bench import APPARENT_STEPS, Bench, Stopwatch, before_evaluation
from ..copies import private_copy
from ..coupling import refuse_coupling
from ..loaders import Source
from .callbacks import fresh_callbacks
from .feeds import Feed, uncompiled, write
from .piles import Piles


class Ended(Exception):
    """Leaves `fit` before the hooks at the end of an epoch and of the run, which save, upload and announce."""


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
    # Without their loaders.
    feeds: tuple[Feed, Feed | None]

    def fit(
        self,
        bench: Bench,
        size: int,
        steps: int,
        rounds: int = 1,
        validation: Sequence[Any] = (),
        extra: Sequence[Any] = (),
    ) -> list[float]:
        """Each round trains for so many optimizer steps, and then runs the `validation` loaders."""
        lightning, watch = importlib.import_module(self.package), Stopwatch(bench)
        # Two batches show what any number of them hold.
        accumulation = 2 if (size < self.effective if self.effective else self.accumulates) else 1

        def after_batch(trainer: Any, module: Any, outputs: Any, batch: Any, index: int) -> None:
            if (index + 1) % accumulation == 0:
                watch.stop(accumulation)
                watch.start()
            if not validation:
                end_if_done(trainer)

        def end_if_done(trainer: Any, *_: Any) -> None:
            if len(watch.times) >= steps * rounds:
                raise Ended

        stop = lightning.callbacks.LambdaCallback(on_train_batch_end=after_batch, on_validation_end=end_if_done)
        pile = piling(lightning, "train", [-(-self.training.count // size) - steps * accumulation])
        module, datamodule = uncompiled(bench.model), private_copy(self.datamodule, lambda it: isinstance(it, Source))
        callbacks = [*fresh_callbacks(lightning, self.callbacks, module), pile, *extra, stop]
        loaders = self.training.for_trial(bench).loader(size, APPARENT_STEPS, alike=accumulation), list(validation)
        with tempfile.TemporaryDirectory() as folder, self.with_own_data(module, datamodule, size, *loaders):
            trainer = self.trainer(lightning, bench.device, folder, accumulation, callbacks, steps * bool(validation))
            with contextlib.suppress(Ended), patched(module, {"configure_callbacks": lambda: []}):
                trainer.fit(bench.model, datamodule=datamodule)
        return watch.times

    @contextlib.contextmanager
    def with_own_data(
        self, module: Any, datamodule: Any, size: int, training: Any, validation: list[Any]
    ) -> Iterator[None]:
        """The owner's other hooks still run, such as those that augment a batch on the device."""
        hooks = {
            "train_dataloader": lambda: training,
            "val_dataloader": lambda: validation,
            "prepare_data": lambda: None,
        }
        if datamodule is not None:
            vars(datamodule).update(
                hooks, **dict.fromkeys(("setup", "teardown", "on_exception"), lambda *_, **__: None)
            )
        tell_size(self.feeds[0], module if datamodule is None else datamodule, size)
        piles = Piles(module.modules())
        try:
            with patched(module, hooks if datamodule is None else {}):
                yield
        finally:
            piles.undo_growth()
            # The trainer holds the optimizer's state.
            module.trainer = None
            # It may add layers, and the real run calls it once.
            vars(module)["setup"] = lambda stage: None

    def trainer(
        self, lightning: Any, device: Any, folder: str, accumulation: int, callbacks: list[Any], validates_every: int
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
            callbacks=callbacks,
            plugins=[environments.LightningEnvironment()],
            limit_val_batches=1.0 if validates_every else 0,
            val_check_interval=validates_every * accumulation or None,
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


def tell_size(feed: Feed | None, owner: Any, size: int) -> None:
    """A step may read the attribute that its loader does, to make noise or a mask for each example."""
    if feed and feed.attribute:
        write(owner, feed.attribute, size // feed.times)


def owner_in(trainer: Any) -> Any:
    return trainer.lightning_module if trainer.datamodule is None else trainer.datamodule


def piling(lightning: Any, stage: str, skipped: list[int]) -> Any:
    """A callback that repeats what a loader's first batch adds to any list, for each batch that the trial skips."""
    watched: list[Piles] = []

    def before(trainer: Any, module: Any, batch: Any, index: int, dataloader_idx: int = 0) -> None:
        watched[:] = [Piles([*module.modules(), *trainer.callbacks])] if index == 0 else []

    def after(trainer: Any, module: Any, outputs: Any, batch: Any, index: int, dataloader_idx: int = 0) -> None:
        for piles in watched:
            piles.repeat_growth(skipped[dataloader_idx])

    return lightning.callbacks.LambdaCallback(**{f"on_{stage}_batch_start": before, f"on_{stage}_batch_end": after})


@dataclass(frozen=True)
class Training:
    setup: Setup

    def __call__(self, bench: Bench) -> list[float]:
        return self.setup.fit(
            bench, bench.size, self.setup.training.for_trial(bench).steps_for(bench.steps, bench.size)
        )


@dataclass(frozen=True)
class Validation:
    setup: Setup
    training_size: int

    def __call__(self, bench: Bench) -> list[float]:
        sources = [source.for_trial(bench) for source in self.setup.validation]
        loaders = [source.loader(bench.size, source.evaluation_batches(bench.steps, bench.size)) for source in sources]
        skipped = [-(-source.count // bench.size) - len(each) for source, each in zip(sources, loaders, strict=True)]
        lightning = importlib.import_module(self.setup.package)

        def start(trainer: Any, module: Any) -> None:
            tell_size(self.setup.feeds[1], owner_in(trainer), bench.size)
            bench.measure_from_here()

        callbacks = [
            lightning.callbacks.LambdaCallback(on_validation_start=start),
            piling(lightning, "validation", skipped),
        ]
        self.setup.fit(bench, *before_evaluation(bench, self.training_size), loaders, callbacks)
        return []


@dataclass(frozen=True)
class CouplingCheck:
    setup: Setup
    size_that_fits: int

    def __call__(self, bench: Bench) -> list[float]:
        lightning = importlib.import_module(self.setup.package)

        def check(trainer: Any, module: Any, *_: Any) -> None:
            is_autocast = "16" in str(trainer.precision)
            step = functools.partial(own_step, trainer, self.setup.feeds[0])
            with patched(module, dict.fromkeys(("log", "log_dict"), lambda *_, **__: None)):
                refuse_coupling(module, step, self.setup.training, self.size_that_fits, is_autocast)
            raise Ended

        self.setup.fit(bench, 1, 1, extra=[lightning.callbacks.LambdaCallback(on_train_epoch_start=check)])
        return []


def own_step(trainer: Any, feed: Feed, batch: Any, examples: int) -> Any:
    tell_size(feed, owner_in(trainer), examples)
    module = trainer.lightning_module
    batch = module._on_before_batch_transfer(trainer.precision_plugin.convert_input(batch))
    batch = trainer.strategy.batch_to_device(batch)
    takes_index = len(inspect.signature(module.training_step).parameters) > 1
    output = trainer.strategy.training_step(batch, *([0] if takes_index else []))
    loss = output["loss"] if isinstance(output, Mapping) else output
    loss.backward()
    return loss.detach()
