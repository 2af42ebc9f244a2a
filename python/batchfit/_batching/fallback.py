"""The out-of-memory fallback for a training loop of your own."""

from collections.abc import Callable, Mapping
from typing import Any

from .. import _core
from .._bridge.errors import UsageError, WorkloadError
from .parts import loss_tokens, run_in_parts

# These exchange data in the middle of a step, which a rank that starts again would leave the others waiting for.
COLLECTIVE_MODULES = ("FullyShardedDataParallel", "FSDPModule", "DeepSpeedEngine", "SyncBatchNorm")


class Fallback:
    """Runs forward and backward. A batch that runs out of memory is accumulated in parts, as are later ones like it.

    Under `DistributedDataParallel`, the attempts exchange nothing. All ranks then meet once: they fail together, or
    average their gradients by tokens.

    Args:
        model: The module to train, with its `DistributedDataParallel` wrapper if it has one.

    Raises:
        UsageError: If the model exchanges data within a step, as FSDP, DeepSpeed and SyncBatchNorm do.

    Example:
        >>> import batchfit, torch
        >>> model = torch.nn.Linear(4, 1)
        >>> fallback = batchfit.Fallback(model)
        >>> loss = fallback.backward(torch.ones(8, 4), compute_loss=lambda model, part: model(part).mean())
        >>> model.bias.grad, fallback.failures
        (tensor([1.]), 0)
    """

    def __init__(self, model: Any) -> None:
        from torch.nn.parallel import DistributedDataParallel

        for module in model.modules():
            for kind in type(module).__mro__:
                if kind.__name__ in COLLECTIVE_MODULES:
                    raise UsageError(
                        f"{kind.__name__} makes ranks wait for each other within a step, so none can safely retry; "
                        "train without the fallback, at a lower threshold"
                    )
        self._parallel = next((each for each in model.modules() if isinstance(each, DistributedDataParallel)), None)
        self._model = self._parallel.module if self._parallel else model
        self._decisions = _core.Fallback()

    @property
    def failures(self) -> int:
        """How often memory ran out, and the limit was tightened."""
        return self._decisions.failures()

    def backward(
        self,
        *batches: Any,
        compute_loss: Callable[[Any, Any], Any] | None = None,
        tokens: Callable[[Any], int] | None = None,
        scaler: Any = None,
    ) -> Any:
        """Replaces the model's gradients with those of the mean loss over the tokens of `batches`, and returns it.

        Args:
            batches: What the collator made, on the model's device. Several are accumulated into one step.
            compute_loss: A function of the model and a part of a batch that returns the part's mean loss. By default
                the `loss` of `model(**part)`.
            tokens: A function of a part that counts what its loss is the mean over. By default the `labels` other than
                -100, or without labels the examples.
            scaler: The `GradScaler`, if there is one.

        Raises:
            NothingFitsError: If one example alone runs out of memory.
            WorkloadError: If another rank failed.
        """
        import torch

        count = tokens or (lambda part: loss_tokens(part, self._model))
        total, mean, failure = 0, 0.0, None

        def run(_: int, part: Any) -> Any:
            # The mean over no tokens is not a number.
            if (counted := count(part)) == 0:
                return 0.0
            weighted = (compute_loss or own_loss)(self._model, part) * (counted / total)
            (scaler.scale(weighted) if scaler else weighted).backward()
            return weighted.detach()

        self._model.zero_grad(set_to_none=True)
        try:
            total = sum(map(count, batches))
            mean = sum(run_in_parts(self._decisions, self._model, batches, run))
        except Exception as error:
            if self._parallel is None:
                raise
            failure = error
        return torch.as_tensor(average(self._parallel, total, float(mean), failure) if self._parallel else mean)


def own_loss(model: Any, part: Any) -> Any:
    if not isinstance(part, Mapping):
        raise UsageError("the batch is no mapping of the model's keywords; give compute_loss")
    output = model(**part)
    return output["loss"] if isinstance(output, Mapping) else output


def average(parallel: Any, tokens: int, loss: float, failure: Exception | None) -> float:
    """Gives every rank the gradient over all ranks' tokens, and returns their loss. Or raises on every rank."""
    import torch
    from torch import distributed

    group, weights = parallel.process_group, [weight for weight in parallel.parameters() if weight.requires_grad]
    own = [failure is not None, tokens, loss * tokens, *(weight.grad is not None for weight in weights)]
    sums = torch.tensor(own, dtype=torch.float64, device=weights[0].device)
    distributed.all_reduce(sums, group=group)
    failures, all_tokens, all_loss, *used = sums.tolist()
    if failures:
        raise failure or WorkloadError("another rank failed in this step, so none can take it; see that rank's error")
    exchanges = []
    for weight, is_used in zip(weights, used, strict=True):
        if is_used:
            weight.grad = torch.zeros_like(weight) if weight.grad is None else weight.grad.mul_(tokens / all_tokens)
            exchanges.append(distributed.all_reduce(weight.grad, group=group, async_op=True))
    for exchange in exchanges:
        exchange.wait()
    return float(all_loss / max(all_tokens, 1))
