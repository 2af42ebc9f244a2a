"""What stands in for values that a trace does not have: a bound that is stated, or a value on which no size depends."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from .hollow import CannotTraceError, Hollow, is_known

aten = torch.ops.aten
# The largest below 1 that bf16 has.
HIGHEST_CHANCE = 1 - 2**-8


class Guesses:
    def __init__(self, is_in_model: Callable[[], bool], may_generate: bool) -> None:
        self.is_in_model, self.may_generate = is_in_model, may_generate
        # What a single random number comes out as, since a step may branch on it.
        self.chance, self.has_drawn = HIGHEST_CHANCE, False
        # While a model is built, values only decide its first weights.
        self.is_building = True
        self.bounds: list[str] = []
        self.rules: dict[Any, Callable[..., Any]] = {
            aten._local_scalar_dense: self.number,
            aten.nonzero: self.every_element,
            aten.masked_select: self.selected,
            aten.index: self.indexed,
            aten._unique2: self.all_distinct,
            aten._ctc_loss: self.alignments,
            aten._ctc_loss_backward: lambda gradient, scores, *_: torch.empty_like(scores),
            aten.isnan: self.healthy,
            aten.isinf: self.healthy,
            aten.argmax: self.chosen_token,
            aten.multinomial: self.sampled_tokens,
            aten.rand: self.drawn,
        }

    def __call__(self, mode: Hollow, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        rule = self.rules.get(operator.overloadpacket)
        if rule is None or "out" in kwargs:
            return NotImplemented
        with mode:
            return rule(*args, **kwargs)

    def state(self, bound: str) -> None:
        if bound not in self.bounds and not self.is_building:
            self.bounds.append(bound)

    def number(self, tensor: torch.Tensor, how: str = "item()") -> Any:
        """A float that is read outside the model is a loss or a metric, on its way to a log."""
        if self.is_building:
            return 1.0 if tensor.is_floating_point() else tensor.dtype != torch.bool and 0
        if self.is_in_model() or not tensor.is_floating_point():
            raise CannotTraceError(how if tensor.dtype != torch.bool else f"{how}` or `if tensor:", True)
        return 1.0

    def every_element(self, tensor: torch.Tensor) -> torch.Tensor:
        self.state("`nonzero` and masks that depend on data are counted as if they selected every element")
        every = torch.ones(tensor.shape, dtype=torch.bool)
        return every.nonzero() if is_known(every) else tensor.new_empty(tensor.numel(), tensor.dim(), dtype=torch.long)

    def selected(self, tensor: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        tensor, mask = torch.broadcast_tensors(tensor, mask)
        return tensor.new_empty(len(mask.nonzero()))

    def indexed(self, tensor: torch.Tensor, indices: list[Any]) -> Any:
        def is_mask(index: Any) -> bool:
            return index is not None and index.dtype in (torch.bool, torch.uint8)

        if not any(map(is_mask, indices)):
            return NotImplemented
        return aten.index(
            tensor, [it for index in indices for it in (index.nonzero().T if is_mask(index) else [index])]
        )

    def all_distinct(
        self, tensor: torch.Tensor, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False
    ) -> tuple[torch.Tensor, ...]:
        self.state("`unique` is counted as if no value were repeated")
        inverse = tensor.new_empty(tensor.shape if return_inverse else 0, dtype=torch.long)
        return (
            tensor.new_empty(tensor.numel()),
            inverse,
            tensor.new_empty(tensor.numel() * return_counts, dtype=torch.long),
        )

    def alignments(self, scores: torch.Tensor, targets: Any, frames: Any, lengths: Any, *_: Any) -> Any:
        """CTC keeps a score for each frame, and each label or gap between labels."""
        return scores.new_empty(scores.shape[1]), scores.new_empty(
            scores.shape[1], len(scores), 2 * int(max(lengths)) + 1
        )

    def healthy(self, tensor: torch.Tensor) -> torch.Tensor:
        return torch.zeros(tensor.shape, dtype=torch.bool)

    def chosen_token(self, scores: torch.Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
        """Generation goes on until it meets a special token, and those lie at the ends of a vocabulary."""
        if self.is_in_model() or dim is None or not self.may_generate:
            return NotImplemented
        return torch.full(scores.sum(dim, keepdim).shape, scores.shape[dim] // 2)

    def sampled_tokens(self, shares: torch.Tensor, count: int, *_: Any, **__: Any) -> Any:
        if self.is_in_model() or not self.may_generate:
            return NotImplemented
        return torch.full((*shares.shape[:-1], count), shares.shape[-1] // 2)

    def drawn(self, shape: list[int], **options: Any) -> Any:
        if list(shape) not in ([], [1]):
            return NotImplemented
        self.has_drawn = True
        return torch.full(shape, self.chance, dtype=options.get("dtype"))
