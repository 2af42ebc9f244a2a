"""What stands in for a Trainer's `training_step`, once it has a plan."""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from ... import _core
from ..._batching.parts import is_about_size, loss_tokens, run_in_parts
from ..._batching.steps import loss_weights
from ..._bridge.errors import WorkloadError


class Steps:
    """Calls the trainer's own `training_step`, on parts of a batch if the whole runs out of memory."""

    def __init__(self, trainer: Any, decisions: _core.Fallback, has_pairs: bool) -> None:
        self.trainer, self.step, self.decisions, self.has_pairs = trainer, trainer.training_step, decisions, has_pairs
        # The batches since the optimizer's last step. To run them again takes less memory than to keep gradients.
        self.window: list[Any] = []
        self.window_of: tuple[Any, int] = (None, 0)
        self.weight = 1.0
        compute_loss = trainer.compute_loss

        @functools.wraps(compute_loss)
        def weighted_loss(*args: Any, **kwargs: Any) -> Any:
            loss = compute_loss(*args, **kwargs)
            if self.weight == 0.0:
                # The mean over no tokens is not a number.
                return loss.nan_to_num() * 0.0
            return loss if self.weight == 1.0 else loss * self.weight

        trainer.compute_loss = weighted_loss

    def __call__(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
        if self.is_distributed():
            with self.without_retry():
                return self.step(model, inputs, num_items_in_batch)
        state = self.trainer.state
        if self.window_of[0] is not state or self.window_of[1] != state.global_step:
            self.window, self.window_of = [], (state, state.global_step)
        self.window.append(inputs)

        def run(index: int, part: Any) -> Any:
            whole = self.window[index]
            if part is whole:
                return self.step(model, part, num_items_in_batch)
            share = self.tokens(part) / max(self.tokens(whole), 1)
            # Some models divide their loss by this count, and others take the part's mean. Scaling the count by the
            # share as well as the loss comes out right for both.
            count = None if num_items_in_batch is None else num_items_in_batch * share
            return self.weighted(share, model, part, count) if share else 0.0

        return self.with_retry(self.window, run, done=len(self.window) - 1)

    def is_distributed(self) -> bool:
        return bool(self.trainer.accelerator.distributed_type != "NO")

    def tokens(self, batch: Any) -> int:
        return loss_tokens(batch, self.trainer.model)

    def weighted(self, weight: float, *arguments: Any) -> Any:
        self.weight = weight
        try:
            return self.step(*arguments)
        finally:
            self.weight = 1.0

    def with_retry(self, batches: list[Any], run: Callable[[int, Any], Any], done: int) -> Any:
        """The loss of the batches that are not `done` yet."""
        import torch

        failures = self.decisions.failures()
        sequences = 2 if self.has_pairs and "input_ids" in batches[0] else 1
        losses = run_in_parts(self.decisions, self.trainer.model, batches, run, done, sequences)
        if self.decisions.failures() > failures:
            warnings.warn("a batch ran out of memory; it and those like it are now run in parts", stacklevel=3)
        return torch.as_tensor(sum(losses[done:]), device=self.trainer.args.device)

    @contextlib.contextmanager
    def without_retry(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not is_about_size(error):
                raise
            raise WorkloadError(
                f"a batch ran out of memory on rank {self.trainer.args.process_index}, and the others wait for its "
                "gradients, so it cannot retry; lower the threshold or the limit, and start again"
            ) from error


class WholeSteps(Steps):
    """For an effective batch. A Trainer accumulates over a fixed number of batches, so it is given each optimizer step
    as one, and the accumulation is done here. Its schedules, logs and checkpoints then count as they did."""

    def __init__(self, trainer: Any, decisions: _core.Fallback, has_pairs: bool) -> None:
        super().__init__(trainer, decisions, has_pairs)
        trainer.args.gradient_accumulation_steps = trainer.accelerator.gradient_accumulation_steps = 1
        operations = trainer.floating_point_ops
        trainer.floating_point_ops = lambda step: sum(map(operations, step))
        if count_tokens := getattr(trainer, "_track_num_input_tokens", None):
            trainer._track_num_input_tokens = lambda step: [count_tokens(batch) for batch in step]

    def __call__(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
        if not self.is_distributed():
            total = max(sum(map(self.tokens, inputs)), 1)
            return self.with_retry(inputs, lambda _, part: self.mean_of(model, part, self.tokens(part) / total), done=0)
        accelerator, loss = self.trainer.accelerator, 0.0
        syncs_each = accelerator.gradient_state.plugin_kwargs.get("sync_each_batch", False)
        for number, weight in enumerate(loss_weights(inputs, self.trainer.model), 1):
            syncs = syncs_each or number == len(inputs)
            with self.without_retry(), contextlib.nullcontext() if syncs else accelerator.no_sync(model):
                loss = loss + self.mean_of(model, inputs[number - 1], weight)
        return loss

    def mean_of(self, model: Any, batch: Any, weight: float) -> Any:
        """A pass on the batch's mean loss, times `weight`. Given no count, every model takes that mean."""
        import torch

        args, count = self.trainer.args, None
        if callable(self.trainer.compute_loss_func):
            # The caller's own loss divides by the count, and the Trainer may then multiply it by the ranks.
            ranks = args.world_size if args.average_tokens_across_devices else 1
            count = torch.tensor(max(self.tokens(batch), 1) * ranks, device=args.device)
        return self.weighted(weight, model, batch, count)
