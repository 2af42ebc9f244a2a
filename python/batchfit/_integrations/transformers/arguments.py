"""`fit_training_arguments`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from ..._bridge.command import Progress
from ..._bridge.errors import UsageError
from ..._bridge.options import ArgumentsOptions, check_keywords
from ..._bridge.ranks import Ranks
from ..._bridge.results import TrainerReport
from ..copies import StandIns
from ..loaders import Source
from ..settling import Searches
from .data import Data
from .making import FromArguments, travelling_arguments
from .settle import data_parallel_gpus, recipe_of, refuse_what_trials_lack, settings_of, settle
from .sizes import write_arguments
from .trials import Setup

if TYPE_CHECKING:
    from typing_extensions import Unpack

# Only the arguments of TRL's preference, reward, online and distillation trainers have one of these.
OTHER_METHODS = ("beta", "num_generations", "center_rewards_coefficient", "kl_coef", "teacher_model_name_or_path")


def fit_training_arguments(
    args: Any,
    model: Any,
    *,
    train_dataset: Any = None,
    eval_dataset: Any = None,
    data_collator: Callable[[list[Any]], Any] | None = None,
    keep_effective_batch: bool = True,
    progress: Progress = True,
    **options: Unpack[ArgumentsOptions],
) -> TrainerReport:
    """Sets the training batch, the evaluation batch and the accumulation of `args`.

    It is `fit_trainer` for a plain `Trainer` that does not exist yet, and so knows no subclass, callback or metric.

    Args:
        args: `TrainingArguments`, or a subclass such as TRL's.
        model: As for `find`.
        train_dataset: Trials run on its longest examples. Without it, give `seq_len`.
        eval_dataset: The same for evaluation; by default `train_dataset`.
        data_collator: The one that the `Trainer` will get.
        keep_effective_batch: Whether batch × accumulation × devices stays as in `args`. If not, the batch is the
            largest that fits.
        progress: As for `find`.
        options: As for `find`, without `mode`, `axis` and `require`. They override what is read from `args`.
            `report` is the training search's.

    Returns:
        As `fit_trainer` does.

    Raises:
        NothingFitsError: If no size passes. `args` is then unchanged.
        UsageError: If a setting is wrong, or a model of text has neither `train_dataset` nor `seq_len`.
        WorkloadError: If the model fails for a reason other than its size.
    """
    check_keywords(options, ArgumentsOptions)
    if any(hasattr(args, name) for name in OTHER_METHODS):
        raise UsageError(
            f"a {type(args).__name__} alone does not say what its pairs, generation or second model take; "
            "make the trainer, and give it to fit_trainer"
        )
    refuse_what_trials_lack(args, model)
    settings = {**settings_of(args), **options}
    data = read_data(args, train_dataset, eval_dataset, data_collator)
    maker = FromArguments(overridden(travelling_arguments(args), options), "optimizer" in options)
    recipe = recipe_of(args, settings, keep_effective_batch)
    setup = Setup(maker, data, recipe, data_parallel_gpus(args, model), bool(settings["keep_outputs"]))
    has_length = "seq_len" in options or "seq_len" in options.get("set", {})
    job = {"has_own_data": data.training is not None, "needs_length": not has_length}
    sizes, report = settle(Searches(model, settings, job, StandIns(), progress, Ranks.current()), setup, args)
    write_arguments(args, sizes)
    return report


def overridden(args: Any, options: Mapping[str, Any]) -> Any:
    """The arguments, with the keywords that the trainer acts on. The worker applies the rest to the model."""
    if precision := str(options.get("precision") or "").lower():
        args.bf16, args.fp16 = precision == "amp-bf16", precision == "amp-fp16"
        args.mixed_precision = precision.removeprefix("amp-") if args.bf16 or args.fp16 else "no"
    if "checkpointing" in options or "checkpoint_every" in options:
        args.gradient_checkpointing = args.activation_checkpointing = False
    if "new_tokens" in options:
        args.generation_max_length = options["new_tokens"] + 1
    return args


def read_data(args: Any, training: Any, evaluation: Any, collator: Callable[[list[Any]], Any] | None) -> Data:
    from torch.utils.data import DataLoader

    def source(dataset: Any) -> Source:
        loader = DataLoader(
            dataset,
            collate_fn=collator_for(args, collator),
            num_workers=args.dataloader_num_workers,
            prefetch_factor=args.dataloader_prefetch_factor,
            persistent_workers=args.dataloader_persistent_workers,
            pin_memory=args.dataloader_pin_memory,
        )
        return Source.of(loader, lambda _: False, "leave the dataset out, and give the longest length as seq_len")

    trained = None if training is None else source(training)
    evaluated = trained if evaluation is None else source(evaluation)
    return Data(trained, {None: evaluated})


def collator_for(args: Any, collator: Callable[[list[Any]], Any] | None) -> Callable[[list[Any]], Any]:
    from transformers import default_data_collator

    collate, drops_text = collator or default_data_collator, args.remove_unused_columns

    def without_text(example: Any) -> Any:
        if drops_text and isinstance(example, Mapping):
            return {name: value for name, value in example.items() if not isinstance(value, str)}
        return example

    return lambda examples: collate([without_text(example) for example in examples])
