"""Finds out, in the worker, whether a loss couples the examples of a batch, as in-batch negatives do.

Accumulating several small batches is then not the same training as one large batch. Both checks run the trainer's own
step, so they need to know nothing of the loss.
"""

import math
import random
from collections.abc import Callable
from typing import Any

from .._batching.parts import is_about_size
from .._bridge.errors import UsageError
from .copies import is_tokenizer, private_copy
from .examples import Collate, Examples, own_copy
from .loaders import Source

COUPLED = "the loss couples the examples of a batch"
# What rounding may leave of a relation that holds exactly: in fp32, and in 16 bits.
ROUNDING, HALF_ROUNDING = 2e-3, 2e-2
# Four gradients of fewer values than this may depend on each other by chance.
FEWEST_VALUES = 32
MOST_VALUES = 1 << 18
WIDEST_HALF = 3
REPEATS = 8

# Runs forward and backward on a collated batch of so many examples, and returns the loss.
Step = Callable[[Any, int], Any]


def refuse_coupling(model: Any, step: Step, source: Source, size_that_fits: int, is_autocast: bool) -> None:
    """Raises a `UsageError` that says `COUPLED` if it does. The model is of no use afterwards."""
    is_half = is_autocast or any(weight.element_size() < 4 for weight in model.parameters())
    give_lively_weights(model)
    # Dropout hides what copies of an example do, but some models have a loss only in training mode.
    for is_training in (False, True):
        hold_mode(model, is_training)
        probe = Probe(model, step, source, HALF_ROUNDING if is_half else ROUNDING)
        try:
            is_coupled = any(
                probe.copies_change_the_loss(part) or probe.halves_interact(part, size_that_fits)
                for part in source.parts
            )
            break
        except Exception as error:
            if is_training or is_about_size(error):
                raise
        finally:
            probe.train_only(probe.weights)
    if is_coupled:
        raise UsageError(COUPLED)


def give_lively_weights(model: Any) -> None:
    """A twin's weights are all small and positive, so that it makes nearly the same of every example."""
    for name, weight in model.named_parameters():
        if type(weight).__name__ != "Parameter" or not weight.is_floating_point() or not weight.numel():
            continue
        if weight.dim() > 1:
            weight.data.normal_(0, (weight.numel() / len(weight)) ** -0.5)
        else:
            weight.data.normal_(1 if name.endswith("weight") else 0, 0.02)


def hold_mode(model: Any, is_training: bool) -> None:
    """Batch norm stays in evaluation mode. Nearly every run that accumulates has it, so it only gets a warning."""
    from torch.nn.modules.batchnorm import _BatchNorm

    for layer in model.modules():
        layer.training = is_training and not isinstance(layer, _BatchNorm)
    model.train = lambda mode=True: model


class Probe:
    def __init__(self, model: Any, step: Step, source: Source, rounding: float) -> None:
        self.step, self.collate, self.rounding = step, source.collate, rounding
        self.weights = [weight for weight in model.parameters() if weight.requires_grad]
        # Only the last weights get a gradient, so that backward holds next to nothing of the layers before them.
        self.watched = 4

    def copies_change_the_loss(self, examples: Examples) -> bool:
        """A mean over examples is the same for two copies of one as for three, and a sum is half as large again."""
        one = examples.ordinary[:1]
        two, three = self.run(one * 2, self.collate)[0], self.run(one * 3, self.collate)[0]
        is_as_expected = (math.isclose(three, two * ratio, rel_tol=self.rounding, abs_tol=1e-3) for ratio in (1, 1.5))
        if not math.isfinite(two + three) or any(is_as_expected):
            return False
        # The difference says nothing if the loss is a matter of chance, as with random masks.
        return all(
            math.isclose(self.run(one * copies, self.collate, seed)[0], loss, rel_tol=self.rounding / 10)
            for seed in range(1, REPEATS)
            for copies, loss in [(2, two), (3, three)]
        )

    def halves_interact(self, examples: Examples, size_that_fits: int) -> bool:
        """Runs the four batches that two left halves make with two right halves.

        If each example adds its own term to the loss, ac - ad - bc + bd is zero once each is scaled by its count of
        tokens. So the four gradients span only three dimensions. The hardest examples are in every batch, which keeps
        the padding and the random numbers of each place the same.
        """
        import torch

        width, rows = min(max(size_that_fits // 2, 1), WIDEST_HALF), examples.ordinary
        # From a width of three, a half repeats an example, for losses that need two of one class.
        a, b, c, d = ([rows[(first + 4 * (place % 2)) % len(rows)] for place in range(width)] for first in range(4))
        batches = [[*left, *right, *examples.hardest] for left in (a, b) for right in (c, d)]

        def gradient(rows: list[Any]) -> Any:
            # A collator may have a random generator of its own.
            values = self.run(rows, private_copy(self.collate, is_tokenizer))[1]
            return torch.nn.functional.normalize(values, dim=0)

        gradients = list(map(gradient, batches))
        if len(set(map(len, gradients))) > 1 or not all(each.isfinite().all() for each in gradients):
            return False
        if len(gradients[0]) < FEWEST_VALUES or torch.linalg.svdvals(torch.stack(gradients))[-1] < self.rounding:
            return False
        if any((gradient(rows) - first).norm() > self.rounding for rows, first in zip(batches, gradients, strict=True)):
            raise RuntimeError("the gradient of one batch differs from run to run, whatever the seed")
        return True

    def run(self, rows: list[Any], collate: Collate, seed: int = 0) -> tuple[float, Any]:
        """The loss, and values from all over its gradient."""
        import numpy
        import torch

        while True:
            watches_all = self.watched >= len(self.weights)
            self.train_only(self.weights[-self.watched :])
            for set_seed in (random.seed, numpy.random.seed, torch.manual_seed):
                set_seed(seed)
            try:
                loss = float(self.step(collate([own_copy(row) for row in rows]), len(rows)))
            except RuntimeError as error:
                # The last weights may be a head that the loss does not use.
                if watches_all or "require grad" not in str(error):
                    raise
            else:
                gradients = [weight.grad.to_dense().flatten() for weight in self.weights if weight.grad is not None]
                values = [each[:: len(each) // MOST_VALUES + 1].cpu().double() for each in gradients]
                if watches_all or sum(map(len, values)) >= FEWEST_VALUES:
                    return loss, torch.cat([torch.zeros(0), *values])
            self.watched *= 2

    def train_only(self, chosen: list[Any]) -> None:
        for weight in self.weights:
            weight.requires_grad_(False).grad = None
        for weight in chosen:
            weight.requires_grad_(True)
