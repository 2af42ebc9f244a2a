"""Sizes for transformers' `TrainingArguments`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from .._api.find import search
from .._bridge.command import Progress
from .._bridge.errors import UsageError
from .._bridge.options import TrainerOptions, check_keywords
from .._bridge.ranks import Ranks
from .examples import hardest_batches, length_of
from .settling import for_evaluation, for_training, size_from

if TYPE_CHECKING:
    from typing_extensions import Unpack

DEFAULT_GENERATION_LENGTH = 20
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
    **options: Unpack[TrainerOptions],
) -> None:
    """Sets the training batch, the evaluation batch and the accumulation of `args`.

    Call it before making the `Trainer`, which builds its schedule from them. Precision, optimizer, checkpointing,
    device and sharding are read from `args`.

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

    Raises:
        NothingFitsError: If no size passes. `args` is then unchanged.
        UsageError: If a setting is wrong, or a model of text has neither `train_dataset` nor `seq_len`.
        WorkloadError: If the model fails for a reason other than its size.
    """
    check_keywords(options, TrainerOptions)
    refuse_what_trials_lack(args, model, options)
    settings = {**settings_of(args), **options}
    effective = args.per_device_train_batch_size * args.gradient_accumulation_steps * settings["gpus"]

    def parts_for(dataset: Any) -> dict[str, Any]:
        if dataset is None:
            return {}
        remedy = "leave the dataset out, and give the longest length as seq_len"
        return {"make_batch": hardest_batches(dataset, collator_for(args, data_collator), remedy)}

    def run(options: dict[str, Any], parts: dict[str, Any], job: dict[str, Any]) -> Any:
        job = {**job, "needs_length": "seq_len" not in options and "seq_len" not in options.get("set", {})}
        job["gathers"] = data_parallel_gpus(args, model)
        return search(model, options, parts, job=job, progress=progress, ranks=Ranks.current())

    training = for_training(settings, effective if keep_effective_batch else None, length_of(train_dataset))
    train_parts = parts_for(train_dataset)
    accumulation = None if training["effective_batch"] else args.gradient_accumulation_steps
    trained = run({**training, "accumulation": accumulation}, {**train_parts, **smoothed_loss(args)}, {})
    train_size = size_from(trained, "training")

    eval_parts = train_parts if eval_dataset is None else parts_for(eval_dataset)
    eval_dataset = train_dataset if eval_dataset is None else eval_dataset
    evaluation = {**for_evaluation(settings, length_of(eval_dataset)), "mode": "infer"}
    job: dict[str, Any] = {"validates": True}
    if getattr(args, "predict_with_generate", False):
        evaluation = {
            "new_tokens": args.generation_max_length or DEFAULT_GENERATION_LENGTH,
            **evaluation,
            "mode": "generate",
        }
        job = {**job, "beams": args.generation_num_beams or 1}
    args.per_device_eval_batch_size = size_from(run(evaluation, eval_parts, job), "evaluation")
    args.per_device_train_batch_size = train_size
    if trained.accumulation:
        args.gradient_accumulation_steps = trained.accumulation["steps"]


def settings_of(args: Any) -> dict[str, Any]:
    return {
        "device": args.device,
        "precision": "amp-bf16" if args.bf16 else "amp-fp16" if args.fp16 else None,
        "optimizer": str(getattr(args.optim, "value", args.optim)),
        "checkpointing": bool(args.gradient_checkpointing),
        "gpus": args.world_size * max(args.n_gpu, 1),
        "sharding": sharding_of(args),
    }


def data_parallel_gpus(args: Any, model: Any) -> int:
    """On several GPUs without a launcher the Trainer uses DataParallel, unless the model is spread over them."""
    return 1 if len(set((getattr(model, "hf_device_map", None) or {}).values())) > 1 else max(int(args.n_gpu), 1)


def refuse_what_trials_lack(args: Any, model: Any, options: Mapping[str, Any]) -> None:
    weights = model.parameters() if hasattr(model, "parameters") and getattr(args, "deepspeed", None) else []
    if any(weight.requires_grad and weight.element_size() < 4 for weight in weights):
        lacking = "DeepSpeed's fp32 copies of 16-bit weights and their moments"
    elif any(hasattr(args, name) for name in OTHER_METHODS):
        lacking = f"the pairs, generation or second model of a {type(args).__name__}"
    elif args.optim_args and "optimizer" not in options:
        raise UsageError("optim_args may add to the optimizer's state; give optimizer, with one that holds as much")
    else:
        return
    raise UsageError(f"these trials lack {lacking}; search your script with find_command instead")


def smoothed_loss(args: Any) -> dict[str, Any]:
    """The Trainer's smoothed loss keeps further copies of the logits."""
    if not args.label_smoothing_factor:
        return {}
    from transformers.trainer_pt_utils import LabelSmoother

    smoother = LabelSmoother(epsilon=args.label_smoothing_factor)
    return {"loss": lambda output, batch: smoother(output, batch["labels"])}


def sharding_of(args: Any) -> str:
    if deepspeed := getattr(args, "hf_deepspeed_config", None):
        return f"zero{deepspeed.get_value('zero_optimization.stage', 0)}"
    fsdp = str(args.fsdp or "").lower()
    return "ddp" if not fsdp or "no_shard" in fsdp else "zero2" if "shard_grad_op" in fsdp else "zero3"


def collator_for(args: Any, collator: Callable[[list[Any]], Any] | None) -> Callable[[list[Any]], Any]:
    from transformers import default_data_collator

    collate, drops_text = collator or default_data_collator, args.remove_unused_columns

    def without_text(example: Any) -> Any:
        if drops_text and isinstance(example, Mapping):
            return {name: value for name, value in example.items() if not isinstance(value, str)}
        return example

    return lambda examples: collate([without_text(example) for example in examples])
