"""Optimizer steps of several batches: how a DataLoader delivers them, and what each batch weighs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .collate import Collate
from .parts import loss_tokens

if TYPE_CHECKING:
    from .plan import Plan


@dataclass
class StepSampler:
    """To a DataLoader, a step is one batch, whose items are the plan's batches."""

    # Lightning tells what has this name of each new epoch.
    sampler: Plan

    def __len__(self) -> int:
        return self.sampler._core.optimizer_steps() - self.sampler._start_step

    def __iter__(self) -> Iterator[list[list[int]]]:
        return self.sampler._steps()


@dataclass
class BatchOfRows:
    """A data set whose keys are lists of rows, and whose items are collated batches."""

    dataset: Any
    collate: Collate

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, rows: list[int]) -> Any:
        fetch_all = getattr(self.dataset, "__getitems__", None)
        return self.collate(fetch_all(rows) if fetch_all else [self.dataset[row] for row in rows])


def loss_weights(step: Sequence[Any], model: Any, tokens: Callable[[Any], int] | None = None) -> list[float]:
    """What to multiply each batch's mean loss by, so that the step's gradient is that of one batch.

    Inside a distributed job every rank calls it, and the weights allow for gradients that are averaged over the ranks.

    Args:
        step: This rank's collated batches, as a plan's `loader` gives them.
        model: The module that they are for, without a wrapper.
        tokens: A function of a batch that counts what its loss is the mean over. By default the `labels` other than
            -100, or without labels the examples.

    Example:
        >>> import batchfit, torch
        >>> batchfit.loss_weights([torch.ones(6, 4), torch.ones(2, 4)], torch.nn.Linear(4, 1))
        [0.75, 0.25]
    """
    import torch
    from torch import distributed

    counts = [tokens(batch) if tokens else loss_tokens(batch, model) for batch in step]
    total, ranks = sum(counts), 1
    if distributed.is_available() and distributed.is_initialized():
        device = torch.device("cuda") if distributed.get_backend() == "nccl" else next(model.parameters()).device
        summed = torch.tensor(total, device=device)
        distributed.all_reduce(summed)
        total, ranks = int(summed), distributed.get_world_size()
    return [count * ranks / max(total, 1) for count in counts]
