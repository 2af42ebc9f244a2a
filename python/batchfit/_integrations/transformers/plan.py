"""Dynamic batches for transformers' Trainer and its subclasses."""

from __future__ import annotations

import functools
import warnings
from typing import TYPE_CHECKING, Any

from ..._batching.parts import is_about_size, is_encoder_decoder, loss_tokens, run_in_parts
from ..._batching.plan import Plan, make_plan
from ..._bridge.errors import UsageError, WorkloadError
from ..._bridge.options import PlanOptions, check_keywords

if TYPE_CHECKING:
    from typing_extensions import Unpack


def plan_trainer(trainer: Any, lengths: Any = None, **options: Unpack[PlanOptions]) -> Plan:
    """Makes a `Trainer` or a `Seq2SeqTrainer` train on planned batches, and split those that run out of memory.

    Evaluation keeps its fixed batch. With several processes, a batch that runs out of memory is an error: the Trainer
    exchanges gradients during backward, so no rank can retry.

    Args:
        trainer: It is changed in place, before `trainer.train()`.
        lengths: As for `plan`; by default those of the training set.
        options: As for `plan`. By default the seed, the ranks, the accumulation and `pad_to_multiple_of` are
            the trainer's own.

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
    args = trainer.args
    if trainer.train_dataset is None:
        raise UsageError("the trainer has no train_dataset to plan; give it one")
    if isinstance(trainer.training_step, Steps):
        raise UsageError("this trainer has a plan already; make a new trainer for another")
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
    has_target = is_encoder_decoder(trainer.model) if lengths is None else None
    plan = make_plan(trainer.train_dataset if lengths is None else lengths, {**defaults, **options}, has_target)
    summary = plan.summary()
    planned = summary.examples + sum(long["seq_len"] is None for long in summary.too_long)
    if planned != len(trainer.train_dataset):
        raise UsageError(f"there are {planned} lengths for {len(trainer.train_dataset)} examples; give one for each")

    class FollowEpoch(TrainerCallback):  # type: ignore[misc]
        """The loader that resumes an epoch is a copy, which some versions do not tell of the epoch."""

        def on_epoch_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
            plan.set_epoch(int(state.epoch or 0))

    trainer.add_callback(FollowEpoch)
    trainer.get_train_dataloader = functools.partial(planned_loader, trainer, trainer.get_train_dataloader, plan)
    trainer.training_step = Steps(trainer, plan)
    return plan


def planned_loader(trainer: Any, fixed_loader: Any, plan: Plan) -> Any:
    """Not prepared by accelerate, which would share out again what is one rank's already."""
    from torch.utils.data import DataLoader

    # It has the dataset and the collator without the columns that the model does not take.
    fixed = fixed_loader()
    fixed = getattr(fixed, "base_dataloader", fixed)
    kept = ("num_workers", "pin_memory", "persistent_workers", "prefetch_factor", "worker_init_fn")
    settings = {name: getattr(fixed, name) for name in (*kept, "multiprocessing_context")}
    loader = DataLoader(fixed.dataset, batch_sampler=plan, collate_fn=plan.collator(fixed.collate_fn), **settings)
    loader.set_epoch = plan.set_epoch
    return loader


class Steps:
    """Stands in for `training_step`, and calls it on parts of the batch."""

    def __init__(self, trainer: Any, plan: Plan) -> None:
        self.trainer, self.step, self.decisions = trainer, trainer.training_step, plan._core.fallback()
        # The batches since the optimizer's last step. To run them again takes less memory than to keep gradients.
        self.window: list[Any] = []
        self.window_of: tuple[Any, int] = (None, 0)
        self.weight = 1.0
        compute_loss = trainer.compute_loss

        @functools.wraps(compute_loss)
        def weighted_loss(*args: Any, **kwargs: Any) -> Any:
            loss = compute_loss(*args, **kwargs)
            return loss if self.weight == 1.0 else loss * self.weight

        trainer.compute_loss = weighted_loss

    def __call__(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
        import torch

        if self.trainer.accelerator.distributed_type != "NO":
            return self.without_retry(model, inputs, num_items_in_batch)
        state = self.trainer.state
        if self.window_of[0] is not state or self.window_of[1] != state.global_step:
            self.window, self.window_of = [], (state, state.global_step)
        self.window.append(inputs)

        def run(index: int, part: Any) -> Any:
            whole = self.window[index]
            if part is whole:
                return self.step(model, part, num_items_in_batch)
            share = loss_tokens(part, self.trainer.model) / max(loss_tokens(whole, self.trainer.model), 1)
            if share == 0:
                return 0.0
            # Some models divide their loss by this count, and others take the part's mean. Scaling the count by the
            # share as well as the loss comes out right for both.
            self.weight = share
            try:
                return self.step(model, part, None if num_items_in_batch is None else num_items_in_batch * share)
            finally:
                self.weight = 1.0

        failures = self.decisions.failures()
        loss = run_in_parts(self.decisions, self.trainer.model, self.window, run, done=len(self.window) - 1)[-1]
        if self.decisions.failures() > failures:
            warnings.warn("a batch ran out of memory; it and those like it are now run in parts", stacklevel=2)
        return torch.as_tensor(loss, device=self.trainer.args.device)

    def without_retry(self, *arguments: Any) -> Any:
        try:
            return self.step(*arguments)
        except Exception as error:
            if not is_about_size(error):
                raise
            raise WorkloadError(
                f"a batch ran out of memory on rank {self.trainer.args.process_index}, and the others wait for its "
                "gradients, so it cannot retry; lower the threshold or the limit, and start again"
            ) from error
