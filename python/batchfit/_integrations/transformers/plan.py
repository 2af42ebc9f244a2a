"""Dynamic batches for transformers' Trainer and its subclasses."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sized
from typing import TYPE_CHECKING, Any

from ... import _core
from ..._batching.lengths import is_preference, preference_length, rows_of
from ..._batching.parts import is_encoder_decoder
from ..._batching.plan import Plan, make_plan
from ..._batching.stream import DEFAULT_BUFFER, Stream, make_stream
from ..._bridge.errors import UsageError
from ..._bridge.options import PlanOptions, check_keywords
from .planned_steps import Steps, WholeSteps

if TYPE_CHECKING:
    from typing_extensions import Unpack


def plan_trainer(
    trainer: Any, lengths: Any = None, *, buffer: int = DEFAULT_BUFFER, **options: Unpack[PlanOptions]
) -> Any:
    """Makes a `Trainer`, or one of TRL's, train on planned batches, and split those that run out of memory.

    Evaluation keeps its fixed batch. With several processes, a batch that runs out of memory is an error: the Trainer
    exchanges gradients during backward, so no rank can retry.

    Args:
        trainer: It is changed in place, before `trainer.train()`.
        lengths: As for `plan`; by default those of the training set.
        buffer: As for `plan_stream`, if the training set is iterable.
        options: As for `plan`. By default the seed, the ranks, the accumulation and `pad_to_multiple_of` are
            the trainer's own, and with `effective_batch=True` so is that. `random_groups` follow its own sampler.

    Returns:
        The `Plan`, or for an iterable training set the `Stream`.

    Raises:
        UsageError: As `plan` does, or if the trainer has no training set, or has a plan already.

    Example:
        >>> import batchfit, transformers
        >>> model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_embd=8, n_layer=1, n_head=1))
        >>> data = [{"input_ids": [1] * length, "labels": [1] * length} for length in (8, 4, 4)]
        >>> trainer = transformers.Trainer(model, transformers.TrainingArguments("out"), train_dataset=data)
        >>> len(batchfit.plan_trainer(trainer, max_tokens=8))
        2
    """
    from transformers import TrainerCallback

    check_keywords(options, PlanOptions)
    if trainer.train_dataset is None:
        raise UsageError("the trainer has no train_dataset to plan; give it one")
    if isinstance(trainer.training_step, Steps):
        raise UsageError("this trainer has a plan already; make a new trainer for another")
    settings = settings_of(trainer, dict(options))
    has_pairs = holds_pairs(trainer)
    length = pair_length(trainer, settings) if has_pairs else None
    plan = planned(trainer, lengths, length, buffer, settings)

    class FollowEpoch(TrainerCallback):  # type: ignore[misc]
        """The loader that resumes an epoch is a copy, which some versions do not tell of the epoch."""

        def on_epoch_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
            plan.set_epoch(int(state.epoch or 0))

    trainer.add_callback(FollowEpoch)
    trainer.get_train_dataloader = functools.partial(planned_loader, trainer, trainer.get_train_dataloader, plan)
    decisions = plan._core.fallback() if isinstance(plan, Plan) else _core.Fallback()
    trainer.training_step = (WholeSteps if "effective_batch" in settings else Steps)(trainer, decisions, has_pairs)
    return plan


def settings_of(trainer: Any, options: dict[str, Any]) -> dict[str, Any]:
    """The `options`, and the trainer's own for what they leave open."""
    args = trainer.args
    if getattr(trainer.accelerator, "parallelism_config", None) is not None and args.world_size > 1:
        options.setdefault("world_size", trainer.accelerator.parallelism_config.data_parallel_size)
        if options["world_size"] != args.world_size and "rank" not in options:
            raise UsageError("some processes share their batches; give the data-parallel rank and world_size")
    defaults: dict[str, Any] = {"rank": args.process_index, "world_size": args.world_size}
    defaults["pad_to_multiple_of"] = getattr(trainer.data_collator, "pad_to_multiple_of", None)
    if options.get("profile") or options.get("model"):
        defaults["accumulation"] = args.gradient_accumulation_steps
    if options.get("shuffle", True):
        defaults["seed"] = args.seed if args.data_seed is None else args.data_seed
    settings = {name: value for name, value in {**defaults, **options}.items() if value is not None}
    if settings.get("effective_batch") is False:
        del settings["effective_batch"]
    if settings.get("effective_batch") is True:
        ranks = int(settings.get("world_size", 1))
        settings["effective_batch"] = args.train_batch_size * args.gradient_accumulation_steps * ranks
    if "effective_batch" in settings and (trainer.is_deepspeed_enabled or "lomo" in args.optim):
        raise UsageError(
            "DeepSpeed and LOMO decide by themselves when to update the weights, so the batches of a step cannot vary "
            "in number; leave out effective_batch"
        )
    return settings


def holds_pairs(trainer: Any) -> bool:
    """Whether each example is a chosen and a rejected answer. A stream is not read to find that out."""
    if isinstance(trainer.train_dataset, Sized):
        return any(map(is_preference, itertools.islice(rows_of(trainer.train_dataset), 1)))
    return any(kind.__name__ == "DataCollatorForPreference" for kind in type(trainer.data_collator).__mro__)


def pair_length(trainer: Any, settings: dict[str, Any]) -> Callable[[Any], int]:
    """What measures an example of preference data. It adapts the `settings` to lengths that count two sequences."""
    if "profile" in settings or "model" in settings:
        raise UsageError(
            "a profile or an estimate of the model counts neither a reference model nor a preference loss; "
            "give base_batch, which fit_trainer measures, or max_tokens"
        )
    if settings.get("pack") or "seq_len" in settings or settings.get("too_long") == "truncate":
        raise UsageError("an example is two sequences, which a plan can neither pack nor cut; set max_length instead")
    if "pad_to_multiple_of" in settings:
        settings["pad_to_multiple_of"] *= 2
    return functools.partial(preference_length, longest=getattr(trainer.args, "max_length", None))


def planned(
    trainer: Any, lengths: Any, length: Callable[[Any], int] | None, buffer: int, settings: dict[str, Any]
) -> Plan | Stream:
    data = trainer.train_dataset
    has_target = is_encoder_decoder(trainer.model) if lengths is None else None
    if not isinstance(data, Sized):
        if lengths is not None:
            raise UsageError("an iterable training set has no rows to give lengths for; leave them out")
        return make_stream(data, settings, buffer, length, has_target)
    if lengths is None:
        lengths = list(map(length, rows_of(data))) if length else data
    plan = make_plan(lengths, settings, has_target)
    summary = plan.summary()
    count = summary.examples + sum(long["seq_len"] is None for long in summary.too_long)
    if count != len(data):
        raise UsageError(f"there are {count} lengths for {len(data)} examples; give one for each")
    return plan


def planned_loader(trainer: Any, fixed_loader: Any, plan: Plan | Stream) -> Any:
    """Not prepared by accelerate, which would share out again what is one rank's already."""
    # It has the dataset and the collator without the columns that the model does not take.
    fixed = fixed_loader()
    fixed = getattr(fixed, "base_dataloader", fixed)
    kept = ("num_workers", "pin_memory", "persistent_workers", "prefetch_factor", "worker_init_fn")
    settings = {name: getattr(fixed, name) for name in (*kept, "multiprocessing_context")}
    if isinstance(plan, Stream):
        loader = plan.loader(fixed.collate_fn, **settings)
    else:
        if plan._settings.get("random_groups") and plan._settings.get("shuffle", True):
            plan._draw_from(own_sampler(trainer, fixed))
        loader = plan.loader(fixed.dataset, fixed.collate_fn, **settings)
    loader.set_epoch = plan.set_epoch
    return loader


def own_sampler(trainer: Any, fixed: Any) -> Any:
    """What would have drawn the rows of the fixed batches, if it draws the same on every rank."""
    from torch.utils.data import RandomSampler

    batches = fixed.batch_sampler
    # accelerate wraps it, to give each rank its share.
    sampler = getattr(getattr(batches, "batch_sampler", batches), "sampler", None)
    return None if type(sampler) is RandomSampler and trainer.args.world_size > 1 else sampler
