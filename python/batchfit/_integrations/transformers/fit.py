"""`fit_trainer`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ..._bridge.command import Progress
from ..._bridge.errors import UsageError
from ..._bridge.options import TrainerOptions, check_keywords
from ..._bridge.ranks import Ranks
from ..._bridge.results import TrainerReport
from ..copies import Made, StandIns, blank
from ..settling import Searches
from .data import Data, read_data
from .making import Copied, is_only_for_reports, travelling_arguments
from .settle import data_parallel_gpus, recipe_of, refuse_what_trials_lack, settings_of, settle
from .sizes import Recipe, write_trainer
from .trials import Setup, Training

if TYPE_CHECKING:
    from typing_extensions import Unpack

JOB = {"has_own_data": True, "is_prepared": True}


def is_trainer(value: Any) -> bool:
    return hasattr(value, "create_accelerator_and_postprocess")


def fit_trainer(
    trainer: Any, *, keep_effective_batch: bool = True, progress: Progress = True, **options: Unpack[TrainerOptions]
) -> TrainerReport:
    """Sets the training batch, the evaluation batch and the accumulation of a trainer. Call it before `train()`.

    Trials run a copy of the trainer, with its own step, collator, loss, optimizer, reference model and callbacks, on
    the hardest examples of its data. Nothing else of the trainer changes.

    Args:
        trainer: A `Trainer` of transformers, or of any subclass: TRL's, sentence-transformers' or your own.
        keep_effective_batch: Whether batch × accumulation × devices stays as it is. If not, the batch is the largest
            that fits, and the accumulation stays.
        progress: As for `find`.
        options: Those of `find` that set the budget, the search and the answer, such as `memory="20GiB"`. `report`
            is the training search's.

    Returns:
        The report of the training search, whose `evaluation` is that of the other.

    Raises:
        NothingFitsError: If no size passes. After any error the trainer is unchanged.
        UsageError: If a setting is wrong, or the batch does not fit and its loss cannot be accumulated.
        WorkloadError: If the trainer fails for a reason other than its size.
    """
    check_keywords(options, TrainerOptions)
    if not is_trainer(trainer):
        raise UsageError(f"a {type(trainer).__name__} is no Trainer of transformers; for Lightning, use fit_lightning")
    args, model = trainer.args, trainer.model
    refuse_what_trials_lack(args, model)
    settings = {**settings_of(args), **options}
    recipe, data = recipe_of(args, settings, keep_effective_batch), read_data(trainer)
    searches = Searches(model, settings, JOB, stand_ins(trainer, data), progress, Ranks.current())
    sizes, report = settle(searches, Setup(Copied(trainer), data, recipe, data_parallel_gpus(args, model)), args)
    write_trainer(trainer, sizes)
    return report


def traced_step(
    trainer: Any, options: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any], StandIns]:
    """For `estimate`: the settings, the parts to pickle, the job's fields, and what stays in this process."""
    args, model = trainer.args, trainer.model
    refuse_what_trials_lack(args, model)
    # Its device is this machine's, and an estimate is for any.
    settings = {**settings_of(args), "device": None, **options}
    if not options.get("effective_batch"):
        own = {"accumulation": args.gradient_accumulation_steps}
        settings = {
            **own,
            **({} if options.get("require") else {"batch": args.per_device_train_batch_size}),
            **settings,
        }
    recipe, data = replace(Recipe.of(args, None), accumulation=settings.get("accumulation", 2)), read_data(trainer)
    loop = Training(Setup(Copied(trainer), data, recipe, data_parallel_gpus(args, model)))
    return settings, {"model": model, "loop": loop}, JOB, stand_ins(trainer, data)


def stand_ins(trainer: Any, data: Data) -> StandIns:
    """What ties the trainer to this process, and the datasets, stay here."""
    handler, accelerator = trainer.callback_handler, trainer.accelerator
    datasets = trainer.eval_dataset if isinstance(trainer.eval_dataset, dict) else {None: trainer.eval_dataset}
    evaluation = {name: source and source.in_place_of(datasets[name]) for name, source in data.evaluation.items()}
    loaders = [handler.train_dataloader, handler.eval_dataloader, *accelerator._dataloaders]
    told = [
        *((each, None) for each in [*loaders, trainer.lr_scheduler, handler.lr_scheduler]),
        *((callback, None) for callback in handler.callbacks if is_only_for_reports(callback)),
        (None if trainer.model_wrapped is trainer.model else trainer.model_wrapped, None),
        (trainer.args, travelling_arguments(trainer.args)),
        (accelerator, Made(blank, type(accelerator))),
        (trainer.eval_dataset, evaluation.get(None, evaluation)),
        (trainer.train_dataset, data.training and data.training.in_place_of(trainer.train_dataset)),
    ]
    return StandIns(told)
