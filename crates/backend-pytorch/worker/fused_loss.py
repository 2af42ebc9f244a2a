"""A language model's loss without its full logits, a few positions at a time, as Liger makes it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from .job import UsageError


@contextlib.contextmanager
def loss_for_logits(model: Any) -> Iterator[None]:
    """Meanwhile, the model's logits are one number: the loss."""
    head = getattr(model, "get_output_embeddings", lambda: None)()
    if head is None:
        raise UsageError(f"fused losses are for models that generate text, which {type(model).__name__} does not")
    head.forward = lambda hidden: FusedLoss.apply(hidden, head.weight).reshape(1, 1, 1)
    try:
        yield
    finally:
        del head.forward


class FusedLoss(torch.autograd.Function):  # type: ignore[misc]
    """Cross entropy with the first token as every label, since memory does not depend on the labels."""

    @staticmethod
    def forward(ctx: Any, hidden: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        (vocabulary, width), length = weight.shape, hidden.shape[1]
        needs_hidden, needs_weight = ctx.needs_input_grad
        of_hidden = torch.zeros_like(hidden, dtype=torch.float32) if needs_hidden else None
        of_weight = torch.zeros_like(weight, dtype=torch.float32) if needs_weight else None
        loss = hidden.new_zeros((), dtype=torch.float32)
        # A chunk has twice as many logits as all the hidden states have values.
        positions = max(2 * length * width // vocabulary, 1)
        for start in range(0, length, positions):
            states = hidden[:, start : start + positions]
            chances = (states @ weight.T).softmax(-1, dtype=torch.float32)
            loss -= chances[..., 0].log().sum()
            chances[..., 0] -= 1
            if of_hidden is not None:
                of_hidden[:, start : start + positions] = chances.to(weight.dtype) @ weight
            if of_weight is not None:
                of_weight.addmm_(chances.flatten(0, 1).T, states.flatten(0, 1).float())
            # Or it would stay while the next chunk is made.
            del chances
        ctx.save_for_backward(of_hidden, of_weight)
        ctx.dtypes, ctx.tokens = (hidden.dtype, weight.dtype), hidden.shape[0] * length
        return loss / ctx.tokens

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        pairs = zip(ctx.saved_tensors, ctx.dtypes, strict=True)
        return tuple(None if each is None else each.mul_(gradient / ctx.tokens).to(dtype) for each, dtype in pairs)
