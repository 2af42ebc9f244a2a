"""`fit_lightning`."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from ..._bridge.command import Progress
from ..._bridge.errors import UsageError
from ..._bridge.options import TrainerOptions, check_keywords
from ..._bridge.results import TrainerReport
from ..loaders import batch_size_of
from ..random import kept_random_state
from .feeds import Feed, Owner, given, uncompiled
from .settle import settle

if TYPE_CHECKING:
    from typing_extensions import Unpack

# Lightning's own launcher runs the script again for each further rank, once the first has its sizes.
SETTLED = "BATCHFIT_LIGHTNING_SIZES"
# Settings of the trainer that count batches, if they are whole numbers.
COUNTS = ("accumulate_grad_batches", "limit_train_batches", "val_check_interval", "limit_val_batches")


def fit_lightning(
    trainer: Any,
    module: Any,
    datamodule: Any = None,
    val_dataloaders: Any = None,
    *,
    train_dataloaders: Any = None,
    train_attribute: str = "batch_size",
    eval_attribute: str = "eval_batch_size",
    keep_effective_batch: bool = True,
    progress: Progress = True,
    **options: Unpack[TrainerOptions],
) -> TrainerReport:
    """Sets the training batch, the validation batch and the accumulation. Give it what you will give `trainer.fit`.

    Trials run the module's own `training_step` and optimizers, and the callbacks, on the hardest examples of its data.

    Args:
        trainer: Its precision, devices and callbacks are read, and its `accumulate_grad_batches` is set.
        module: The `LightningModule`. The worker makes a twin with random weights.
        datamodule: What makes the loaders; by default the module. As with `fit`, it may be the training loader.
        val_dataloaders, train_dataloaders: Loaders that will be passed to `fit`. They are changed in place, as are
            those that a datamodule has made already.
        train_attribute: The attribute or hyperparameter that `train_dataloader` takes its size from.
        eval_attribute: The same for `val_dataloader`. If that takes `train_attribute`, one size has to fit both.
        keep_effective_batch: Whether batch × accumulation × devices stays as it is. If not, the batch is the largest
            that fits.
        progress: As for `find`.
        options: As for `fit_trainer`.

    Returns:
        As `fit_trainer` does.

    Raises:
        NothingFitsError: If no size passes. After any error nothing is changed.
        UsageError: If a setting is wrong, no size would reach the loader, or the batch does not fit and cannot be
            accumulated.
        WorkloadError: If the module fails for a reason other than its size.
    """
    check_keywords(options, TrainerOptions)
    if isinstance(vars(trainer).get("fit"), FitAgainIfFedOtherwise):
        del trainer.fit
    request = Request(train_attribute, eval_attribute, keep_effective_batch, progress, dict(options))
    counts = {name: getattr(trainer, name) for name in COUNTS}
    report = request.carry_out(trainer, module, *sorted_out(datamodule, train_dataloaders), val_dataloaders)
    trainer.fit = FitAgainIfFedOtherwise(
        trainer, request, counts, report, [datamodule, train_dataloaders, val_dataloaders]
    )
    return report


def sorted_out(first: Any, second: Any) -> tuple[Any, Any]:
    """The datamodule and the training loader, either of which may stand in the place of the other."""
    datamodules = [each for each in (first, second) if hasattr(each, "train_dataloader")]
    loaders = [each for each in (first, second) if each is not None and not hasattr(each, "train_dataloader")]
    if len(datamodules) + len(loaders) > 1:
        raise UsageError("give a datamodule or a training loader, as to trainer.fit, but not both")
    return next(iter(datamodules), None), next(iter(loaders), None)


@dataclass(frozen=True)
class Request:
    train_attribute: str
    eval_attribute: str
    keep_effective_batch: bool
    progress: Progress
    options: dict[str, Any]

    def carry_out(self, trainer: Any, module: Any, datamodule: Any, training: Any, validation: Any) -> TrainerReport:
        owner = uncompiled(module) if datamodule is None else datamodule
        with kept_random_state(owner):
            asked = Owner(owner, trainer, [self.train_attribute, self.eval_attribute])
            train_feed, eval_feed = self.feeds(trainer, module, asked, training, validation)
        settled = json.loads(os.environ.get(SETTLED, "[]"))
        turn = vars(trainer).setdefault("_batchfit_searches", 0)
        if trainer.local_rank > 0 and turn < len(settled):
            report = TrainerReport._of(settled[turn])
        else:
            report = settle(
                trainer,
                module,
                None if datamodule is None else asked.ready,
                (train_feed, eval_feed),
                self.keep_effective_batch,
                self.progress,
                self.options,
            )
            if trainer.world_size > 1:
                os.environ[SETTLED] = json.dumps([*settled[:turn], without_trials(report.to_dict())])
        trainer._batchfit_searches += 1
        if eval_feed and report.evaluation:
            eval_feed.resize(owner, report.evaluation["recommended"])
            is_tied = eval_feed.follows(train_feed)
            size = report["recommended"] * eval_feed.times if is_tied else report.evaluation["recommended"]
            keep_examples(trainer, ["limit_val_batches"], eval_feed.size, size)
        if self.keep_effective_batch:
            keep_examples(
                trainer, ["limit_train_batches", "val_check_interval"], train_feed.size, report["recommended"]
            )
        train_feed.resize(owner, report["recommended"])
        trainer.accumulate_grad_batches = report["accumulation"]["steps"]
        return report

    def feeds(
        self, trainer: Any, module: Any, asked: Owner, training: Any, validation: Any
    ) -> tuple[Feed, Feed | None]:
        """Those of training and of validation."""
        name = type(asked.original).__name__
        train_feed = asked.feed("train_dataloader") if training is None else given(training, "train_dataloader")
        if train_feed is None:
            raise UsageError(
                f"{name} has no train_dataloader; give fit_lightning the loaders that you give trainer.fit"
            )
        if train_feed.is_fixed:
            raise UsageError(
                f"{name}.train_dataloader() does not take its batch size from `{self.train_attribute}`; make it do so, "
                "or name the attribute that it uses in train_attribute"
            )
        if module.validation_step.__qualname__ == "LightningModule.validation_step" or not trainer.limit_val_batches:
            return train_feed, None
        eval_feed = asked.feed("val_dataloader") if validation is None else given(validation, "val_dataloader")
        return train_feed, eval_feed


def keep_examples(trainer: Any, names: list[str], old_size: int, new_size: int) -> None:
    """Changes settings that count batches, so that they stand for as many examples as before."""
    for name in names:
        if type(batches := getattr(trainer, name)) is int and batches:
            setattr(trainer, name, max(batches * old_size // new_size, 1))


def without_trials(fields: dict[str, Any]) -> dict[str, Any]:
    """Short enough for an environment variable."""
    evaluation = fields.get("evaluation")
    return {**fields, "trials": [], "controls": [], "evaluation": evaluation and without_trials(evaluation)}


@dataclass(frozen=True)
class FitAgainIfFedOtherwise:
    """Stands in for the next `trainer.fit`. Data that only that call is given was not measured, so it is then."""

    trainer: Any
    request: Request
    own_counts: dict[str, Any]
    report: TrainerReport
    measured: list[Any]

    def __call__(
        self,
        model: Any,
        train_dataloaders: Any = None,
        val_dataloaders: Any = None,
        datamodule: Any = None,
        *rest: Any,
        **keywords: Any,
    ) -> Any:
        trainer, evaluation = self.trainer, self.report.evaluation
        vars(trainer).pop("fit", None)
        feeds = [(train_dataloaders, self.report), (datamodule, self.report), (val_dataloaders, evaluation)]
        if not all(self.has_its_size(data, report) for data, report in feeds):
            if self.has_its_size(train_dataloaders, self.report) and self.has_its_size(datamodule, self.report):
                request = replace(self.request, options={**self.request.options, **self.as_it_is_now()})
            else:
                request = self.request
                vars(trainer).update(self.own_counts)
            request.carry_out(trainer, model, *sorted_out(datamodule, train_dataloaders), val_dataloaders)
        return trainer.fit(model, train_dataloaders, val_dataloaders, datamodule, *rest, **keywords)

    def as_it_is_now(self) -> dict[str, Any]:
        return dict.fromkeys(("min", "max"), self.report.recommended)

    def has_its_size(self, data: Any, report: Any) -> bool:
        """A loader may also have been made afterwards, from the attribute that was set."""
        if data is None or any(data is each for each in self.measured):
            return True
        loaders = data if isinstance(data, (list, tuple)) else [data]
        return report is not None and all(batch_size_of(loader) == report.recommended for loader in loaders)
