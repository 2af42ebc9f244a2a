"""The searches behind `fit_lightning`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ..._bridge.command import Progress
from ..._bridge.ranks import Ranks
from ..._bridge.results import Report, TrainerReport
from ..bench import APPARENT_STEPS
from ..copies import Made, StandIns
from ..loaders import Source
from ..settling import Obstacle, Searches, effective_share, size_of, trainer_report
from .callbacks import is_for_trials
from .feeds import Feed
from .trials import CouplingCheck, Setup, Training, Validation

REMEDY = "search the module with find, and a make_batch that gives the hardest batch"
# A larger array is data, and not a part of the step.
LARGEST_ARRAY = 16 << 20


def settle(
    trainer: Any,
    module: Any,
    datamodule: Any,
    feeds: tuple[Feed, Feed | None],
    keep_effective_batch: bool,
    progress: Progress,
    options: dict[str, Any],
) -> TrainerReport:
    (train_feed, eval_feed), gpus = feeds, options.get("gpus", trainer.world_size)
    settings = {"device": trainer.strategy.root_device, "gpus": gpus, "keep_outputs": False, **options}
    own_effective = train_feed.size * trainer.accumulate_grad_batches
    effective = effective_share(settings, own_effective if keep_effective_batch else None)
    setup = setup_of(trainer, module, datamodule, feeds, effective)
    stand_ins = DataStaysHere(trainer, feeds, setup)
    searches = Searches(
        module, settings, {"has_own_data": True, "is_prepared": True}, stand_ins, progress, ranks_of(trainer)
    )
    limits = {"effective_batch": effective * gpus} if effective else {"accumulation": trainer.accumulate_grad_batches}

    def train(**further: int) -> Report:
        found = searches.training(Training(setup), train_feed.size, setup.training.count, **{**limits, **further})
        if not effective:
            return found
        obstacle = obstacle_to_accumulation(trainer, module)
        check = CouplingCheck(setup, size_of(found))
        return searches.trading(found, Training(setup), train_feed.size, limits, obstacle or check)

    training, evaluation = train(), None
    if eval_feed:
        examples = max(source.count for source in setup.validation)
        is_tied = eval_feed.follows(train_feed)
        bounds = {"multiple_of": eval_feed.times} | ({"max": size_of(training) * eval_feed.times} if is_tied else {})
        bounds |= {"min": eval_feed.size, "max": eval_feed.size} if eval_feed.is_fixed else {}
        advice = f" at the fixed size of {eval_feed.size}; make val_dataloader take eval_attribute" * eval_feed.is_fixed
        start = bounds.get("max", size_of(training))
        evaluation = searches.evaluation(Validation(setup, size_of(training)), examples, start, advice, **bounds)
        if is_tied and size_of(evaluation) < size_of(training) * eval_feed.times:
            training = train(max=size_of(evaluation) // eval_feed.times)
    size = size_of(training)
    steps = effective // size if effective else trainer.accumulate_grad_batches
    changes = {"the training batch": size, "accumulate_grad_batches": steps}
    if eval_feed and evaluation and not eval_feed.is_fixed:
        changes["the validation batch"] = (
            size * eval_feed.times if eval_feed.follows(train_feed) else size_of(evaluation)
        )
    return trainer_report(training, evaluation, changes, steps, gpus)


def obstacle_to_accumulation(trainer: Any, module: Any) -> Obstacle | None:
    if not module.automatic_optimization:
        return Obstacle("Lightning does not accumulate under manual optimization", "or accumulate in training_step")
    if any(type(callback).__name__ == "GradientAccumulationScheduler" for callback in trainer.callbacks):
        return Obstacle("a GradientAccumulationScheduler sets the accumulation", "or give accumulate_grad_batches")
    return None


def setup_of(
    trainer: Any, module: Any, datamodule: Any, feeds: tuple[Feed, Feed | None], effective: int | None
) -> Setup:
    def source(loader: Any) -> Source:
        return Source.of(loader, lambda value: value is trainer or hasattr(value, "train_dataloader"), REMEDY)

    package = next(each.__module__ for each in type(trainer).__mro__ if each.__module__.endswith(".trainer.trainer"))
    settings = {
        "precision": trainer.precision,
        "gradient_clip_val": trainer.gradient_clip_val,
        "gradient_clip_algorithm": getattr(trainer.gradient_clip_algorithm, "value", None),
        # Schedules are built from these.
        "max_epochs": trainer.max_epochs or -1,
        "max_steps": max(trainer.max_steps, APPARENT_STEPS) if trainer.max_steps > 0 else -1,
    }
    is_scheduled = module.automatic_optimization and obstacle_to_accumulation(trainer, module) is not None
    return Setup(
        package=package.removesuffix(".trainer.trainer"),
        settings=settings,
        has_logger=bool(trainer.loggers),
        callbacks=list(filter(is_for_trials, trainer.callbacks)),
        datamodule=datamodule,
        training=source(feeds[0].loaders[0]),
        validation=[source(loader) for loader in feeds[1].loaders] if feeds[1] else [],
        effective=effective if obstacle_to_accumulation(trainer, module) is None else None,
        accumulates=is_scheduled or trainer.accumulate_grad_batches > 1,
        feeds=(replace(feeds[0], loaders=[]), feeds[1] and replace(feeds[1], loaders=[])),
    )


class DataStaysHere(StandIns):
    """The module and the datamodule travel without their trainer, loaders and datasets."""

    def __init__(self, trainer: Any, feeds: tuple[Feed, Feed | None], setup: Setup) -> None:
        loaders = [loader for feed in feeds if feed for loader in feed.loaders]
        sources = [setup.training, *setup.validation]
        datasets = [
            (loader.dataset, source.in_place_of(loader.dataset))
            for loader, source in zip(loaders, sources, strict=True)
        ]
        super().__init__([(trainer, None), *reversed(datasets)])
        self.training = setup.training

    def by_kind(self, value: Any) -> Any:
        import numpy
        from torch.utils.data import DataLoader, Dataset

        if issubclass(type(value), (DataLoader, Dataset)):
            return self.training.in_place_of(value) if issubclass(type(value), Dataset) else None
        if type(value) is numpy.ndarray and value.nbytes > LARGEST_ARRAY:
            return Made(numpy.broadcast_to, value.flat[:1], value.shape)
        return super().by_kind(value)


def ranks_of(trainer: Any) -> Ranks | None:
    cluster, ranks = getattr(trainer.strategy, "cluster_environment", None), Ranks.current()
    if ranks or trainer.world_size == 1 or cluster is None or not cluster.creates_processes_externally:
        return ranks
    return Ranks(trainer.global_rank, trainer.world_size, (cluster.main_address, cluster.main_port))
