"""Sizes for a Lightning run."""

from __future__ import annotations

import copy
import importlib
import json
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from .._api.find import search
from .._bridge.command import Progress
from .._bridge.errors import UsageError
from .._bridge.options import LightningOptions, check_keywords
from .._bridge.ranks import Ranks
from .._bridge.results import Report
from .examples import hardest_batches, length_of
from .random import kept_random_state
from .settling import for_evaluation, for_training, size_from

if TYPE_CHECKING:
    from typing_extensions import Unpack

# Lightning's own launcher runs the script again for each further rank, once the first has its sizes.
SETTLED = "BATCHFIT_LIGHTNING_SIZES"
# Schedules divide by the length of the run, so a trial's run looks long and is stopped early.
APPARENT_STEPS = 1000


def fit_lightning(
    trainer: Any,
    module: Any,
    datamodule: Any = None,
    *,
    train_attribute: str = "batch_size",
    eval_attribute: str = "eval_batch_size",
    keep_effective_batch: bool = True,
    progress: Progress = True,
    **options: Unpack[LightningOptions],
) -> None:
    """Sets the training batch, the evaluation batch and the accumulation. Call it before `trainer.fit`.

    Trials run the module's own `training_step` and optimizers, on the longest examples of its data.

    Args:
        trainer: Its precision and devices are read, and its `accumulate_grad_batches` is set.
        module: The `LightningModule`. The worker makes a twin with random weights.
        datamodule: What has the data loaders and the sizes; by default the module.
        train_attribute: The attribute or hyperparameter that `train_dataloader` takes its size from.
        eval_attribute: The same for `val_dataloader`. If there is none, evaluation is not searched.
        keep_effective_batch: Whether batch × accumulation × devices stays as it is. If not, the batch is the largest
            that fits.
        progress: As for `find`.
        options: Those of `find` that set the budget, the search and the answer. `report` is the training search's.

    Raises:
        NothingFitsError: If no size passes. Nothing is then changed.
        UsageError: If a setting is wrong.
        WorkloadError: If the module fails for a reason other than its size.
    """
    check_keywords(options, LightningOptions)
    data = module if datamodule is None else datamodule
    current = read(data, train_attribute)
    if current is None:
        raise UsageError(f"{type(data).__name__} has no `{train_attribute}`; name its batch size in train_attribute")
    if trainer.local_rank > 0 and SETTLED in os.environ:
        sizes = json.loads(os.environ[SETTLED])
    else:
        effective = current * trainer.accumulate_grad_batches * trainer.world_size if keep_effective_batch else None
        sizes = measure(
            trainer, module, data, effective, read(data, eval_attribute) is not None, progress, dict(options)
        )
        if trainer.world_size > 1:
            os.environ[SETTLED] = json.dumps(sizes)
    write(data, train_attribute, sizes["train"])
    if "eval" in sizes:
        write(data, eval_attribute, sizes["eval"])
    trainer.accumulate_grad_batches = sizes["accumulation"]


def read(owner: Any, name: str) -> Any:
    return getattr(owner, name, None) or getattr(owner, "hparams", {}).get(name)


def write(owner: Any, name: str, size: int) -> None:
    if hasattr(owner, name):
        setattr(owner, name, size)
    if name in getattr(owner, "hparams", {}):
        owner.hparams[name] = size


def measure(
    trainer: Any,
    module: Any,
    data: Any,
    effective: int | None,
    evaluates: bool,
    progress: Progress,
    options: dict[str, Any],
) -> dict[str, int]:
    settings = {"device": trainer.strategy.root_device, "gpus": trainer.world_size, **options}
    with kept_random_state():
        data = copy.copy(data)
        data.prepare_data()
        data.setup("fit")
        loaders = [data.train_dataloader(), *([data.val_dataloader()] if evaluates else [])]
    if not all(hasattr(loader, "dataset") and hasattr(loader, "collate_fn") for loader in loaders):
        raise UsageError("each stage must have one torch DataLoader; search several with find and its make_batch")
    remedy = "search the module with find, and a make_batch that gives the hardest batch"
    makers = [hardest_batches(loader.dataset, loader.collate_fn, remedy) for loader in loaders]
    training = for_training(settings, effective, length_of(loaders[0].dataset))
    accumulates = module.automatic_optimization and (training["effective_batch"] or trainer.accumulate_grad_batches > 1)
    package = next(each.__module__ for each in type(trainer).__mro__ if each.__module__.endswith(".trainer.trainer"))
    loop = Loop(package.removesuffix(".trainer.trainer"), trainer.precision, 2 if accumulates else 1)

    def run(options: dict[str, Any], make_batch: Callable[[int], Any], loop: Loop) -> Report:
        parts = {"make_batch": make_batch, "loop": loop}
        return search(module, options, parts, progress=progress, ranks=ranks_of(trainer))

    trained = run(training, makers[0], loop)
    sizes = {"train": size_from(trained, "training"), "accumulation": trainer.accumulate_grad_batches}
    if trained.accumulation:
        sizes["accumulation"] = trained.accumulation["steps"]
    if evaluates:
        # Batch norm needs two examples.
        validation = replace(loop, accumulation=1, first_batch=makers[0](min(sizes["train"], 2)))
        evaluation = for_evaluation(settings, length_of(loaders[1].dataset))
        sizes["eval"] = size_from(run(evaluation, makers[1], validation), "evaluation")
    return sizes


def ranks_of(trainer: Any) -> Ranks | None:
    cluster, ranks = getattr(trainer.strategy, "cluster_environment", None), Ranks.current()
    if ranks or trainer.world_size == 1 or cluster is None or not cluster.creates_processes_externally:
        return ranks
    return Ranks(trainer.global_rank, trainer.world_size, (cluster.main_address, cluster.main_port))


@dataclass(frozen=True)
class Batches:
    make: Callable[[], Any]
    count: int

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Any]:
        return (self.make() for _ in range(self.count))


@dataclass(frozen=True)
class Loop:
    """A trial, in the worker. With `first_batch` it trains on that, and then validates at the size that is tried."""

    package: str
    precision: str
    accumulation: int
    first_batch: Any = None

    def __call__(self, module: Any, make_batch: Callable[[], Any], steps: int, device: Any) -> None:
        lightning = importlib.import_module(self.package)
        environments = importlib.import_module(f"{self.package}.plugins.environments")
        validates = self.first_batch is not None

        def stop(trainer: Any, *_: object) -> None:
            trainer.should_stop = validates or trainer.global_step >= steps

        strategy = lightning.strategies.SingleDeviceStrategy(device)
        # It would copy the weights and the optimizer's state to the host after each trial.
        strategy.teardown = lambda: None
        trainer = lightning.Trainer(
            strategy=strategy,
            accelerator=device.type,
            devices=[device.index] if device.type == "cuda" else 1,
            precision=self.precision,
            accumulate_grad_batches=self.accumulation,
            max_epochs=1,
            callbacks=[lightning.callbacks.LambdaCallback(on_train_batch_end=stop)],
            plugins=[environments.LightningEnvironment()],
            limit_val_batches=steps if validates else 0,
            num_sanity_val_steps=0,
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        training = Batches((lambda: self.first_batch) if validates else make_batch, APPARENT_STEPS)
        try:
            trainer.fit(module, training, Batches(make_batch, steps) if validates else None)
        finally:
            # The trainer holds the optimizer's state.
            module.trainer = None
