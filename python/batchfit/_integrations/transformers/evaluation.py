"""Makes a few batches of evaluation, in the worker, hold what the last batches of a real one do."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any
from unittest import mock


@contextlib.contextmanager
def longest_generations() -> Iterator[None]:
    """Every sequence ends at the last step that it may, where random weights would end it anywhere."""
    from transformers import GenerationMixin

    usual = GenerationMixin._get_logits_processor

    def with_late_end(model: Any, generation_config: Any, *args: Any, **kwargs: Any) -> Any:
        if generation_config.eos_token_id is not None:
            generation_config.min_length = generation_config.max_length - 1
            # GRPO may leave out completions that were cut off, and would then have nothing to train on.
            generation_config.forced_eos_token_id = generation_config.eos_token_id
        return usual(model, generation_config, *args, **kwargs)

    with mock.patch.object(GenerationMixin, "_get_logits_processor", with_late_end):
        yield


class Pile:
    """Puts copies of the first batch's predictions, labels and inputs in place of the batches that a trial skips."""

    def __init__(self, moves_every: int | None) -> None:
        # `eval_accumulation_steps`: after so many batches, the pile is moved from the device to the host.
        self.moves_every = moves_every
        self.on_device = self.on_host = 0
        self.batch_size = 1

    def expect(self, examples: int, batch_size: int, batches_run: int) -> None:
        skipped = max(examples - batch_size * batches_run, 0)
        waiting = max(self.moves_every - batches_run, 0) * batch_size if self.moves_every else skipped
        self.on_device = min(skipped, waiting)
        self.on_host, self.batch_size = skipped - self.on_device, batch_size

    @contextlib.contextmanager
    def growing(self) -> Iterator[None]:
        from transformers.trainer_pt_utils import EvalLoopContainer, nested_numpify

        usual = EvalLoopContainer.add

        def add(container: Any, tensors: Any) -> None:
            if container.tensors is None and container.arrays is None:
                if self.on_host:
                    container.arrays = nested_numpify(self.copies(container, tensors, self.on_host, "cpu"))
                if self.on_device:
                    container.tensors = self.copies(container, tensors, self.on_device, None)
            usual(container, tensors)

        with mock.patch.object(EvalLoopContainer, "add", add):
            yield

    def copies(self, container: Any, batch: Any, examples: int, device: str | None) -> Any:
        if container.do_nested_concat:
            return stretched(batch, examples / self.batch_size, device)
        return [stretched(batch, 1, device) for _ in range(-(-examples // self.batch_size))]


def stretched(value: Any, factor: float, device: str | None) -> Any:
    """New tensors with that many times the rows."""
    import torch

    if isinstance(value, Mapping):
        return type(value)({name: stretched(item, factor, device) for name, item in value.items()})  # type: ignore[call-arg]
    if isinstance(value, (list, tuple)):
        return type(value)(stretched(item, factor, device) for item in value)
    if not isinstance(value, torch.Tensor):
        return value
    rows = torch.atleast_1d(value).to(device or value.device)
    return rows[torch.arange(round(len(rows) * factor), device=rows.device) % max(len(rows), 1)]
