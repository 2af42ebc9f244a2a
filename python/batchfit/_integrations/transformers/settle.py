"""The searches behind `fit_trainer` and `fit_training_arguments`."""

from collections.abc import Mapping
from typing import Any

from ..._bridge.errors import UsageError
from ..._bridge.results import TrainerReport
from ..settling import Searches, effective_share, size_of, trainer_report
from .sizes import Recipe, evaluation_multiple
from .trials import CouplingCheck, Evaluation, Setup, Training

PILE_ADVICE = (
    "; if it is the predictions for compute_metrics that do not fit, shrink them with preprocess_logits_for_metrics or "
    "batch_eval_metrics, or move them off the device with eval_accumulation_steps"
)


def settings_of(args: Any) -> dict[str, Any]:
    """The run, as far as `find` has keywords for it."""
    return {
        "device": args.device,
        "precision": "amp-bf16" if args.bf16 else "amp-fp16" if args.fp16 else None,
        "checkpointing": bool(getattr(args, "activation_checkpointing", None) or args.gradient_checkpointing),
        "keep_outputs": False,
        "gpus": args.world_size * max(args.n_gpu, 1),
        "sharding": sharding_of(args),
    }


def sharding_of(args: Any) -> str:
    if deepspeed := getattr(args, "hf_deepspeed_config", None):
        return f"zero{deepspeed.get_value('zero_optimization.stage', 0)}"
    fsdp = str(args.fsdp or "").lower()
    if not fsdp or "no_shard" in fsdp:
        return "ddp"
    reshards = str((args.fsdp_config or {}).get("reshard_after_forward", True)).lower()
    return "zero2" if "shard_grad_op" in fsdp or reshards in ("false", "shard_grad_op") else "zero3"


def data_parallel_gpus(args: Any, model: Any) -> int:
    """On several GPUs without a launcher the Trainer uses DataParallel, unless the model is spread over them."""
    return 1 if len(set((getattr(model, "hf_device_map", None) or {}).values())) > 1 else max(int(args.n_gpu), 1)


def refuse_what_trials_lack(args: Any, model: Any) -> None:
    weights = list(model.parameters()) if hasattr(model, "parameters") else []
    uses_deepspeed = getattr(args, "deepspeed_plugin", None) or args.deepspeed
    if uses_deepspeed and any(weight.requires_grad and weight.element_size() < 4 for weight in weights):
        lacking = "DeepSpeed's fp32 copies of 16-bit weights and their moments"
    elif any(hasattr(weight, "ds_id") or hasattr(weight, "device_mesh") for weight in weights):
        lacking = "the other ranks' shards of a model that was sharded as it loaded"
    elif getattr(args, "use_vllm", False):
        lacking = "vLLM"
    else:
        return
    raise UsageError(f"these trials lack {lacking}; search your script with find_command instead")


def recipe_of(args: Any, settings: Mapping[str, Any], keep_effective_batch: bool) -> Recipe:
    own = args.per_device_train_batch_size * args.gradient_accumulation_steps
    return Recipe.of(args, effective_share(settings, own if keep_effective_batch else None))


def settle(searches: Searches, setup: Setup, args: Any) -> tuple[dict[str, int], TrainerReport]:
    """The arguments to set, and the report."""
    recipe, data, gpus = setup.recipe, setup.data, searches.settings["gpus"]
    own_size = args.per_device_train_batch_size
    limits = recipe.limits(args, gpus, searches.settings.get("multiple_of") or 1)
    # GRPO's batches hold each prompt several times.
    repeats = getattr(args, "num_generations", None) or 1
    training = searches.training(
        Training(setup), own_size, data.training.count * repeats if data.training else None, **limits
    )
    # GRPO compares completions within the batch that it generates, and that stays as it is.
    if recipe.effective and data.training and not recipe.generated:
        check = CouplingCheck(setup, size_of(training))
        training = searches.trading(training, Training(setup), own_size, limits, check)
    size = size_of(training)
    sizes, evaluation = recipe.sizes(size, args.world_size), None

    if data.evaluation:
        loop = Evaluation(setup, size)
        examples = max(source.count * repeats if source else 0 for source in data.evaluation.values())
        multiple = evaluation_multiple(args, gpus)
        evaluation = searches.evaluation(loop, examples, size, PILE_ADVICE, multiple_of=multiple)
        sizes["per_device_eval_batch_size"] = size_of(evaluation)
    return sizes, trainer_report(training, evaluation, sizes, sizes["gradient_accumulation_steps"], gpus)
