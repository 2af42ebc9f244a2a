"""Runs collated batches in parts, and again in smaller ones when memory runs out."""

import gc
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .. import _core
from .._bridge.errors import NothingFitsError
from .collate import IGNORED_LABEL


def run_in_parts(
    decisions: _core.Fallback,
    model: Any,
    batches: Sequence[Any],
    run: Callable[[int, Any], Any],
    done: int = 0,
    sequences: int = 1,
) -> list[Any]:
    """Calls `run(index, part)` on parts that cover each batch once, and returns each batch's sum of what it returned.

    The gradients of the first `done` batches are there already. A failure spoils those too, so all are run again.
    An example may be several `sequences`, as in preference data. A batch then has all first ones, and then all second.
    """
    while True:
        sums: list[Any] = [0.0] * len(batches)
        try:
            for index in range(done, len(batches)):
                batch = batches[index]
                size, *lengths = shape_of(batch, model, sequences)
                for start, end in decisions.split(size, *lengths) if can_be_split(batch, size) else [(0, size)]:
                    sums[index] += run(index, batch if end - start == size else part_of(batch, size, start, end))
            return sums
        except Exception as error:
            if not is_about_size(error):
                raise
            if not can_be_split(batch, size):
                message = "a batch ran out of memory, and its tensors share no rows to split; lower the limit"
                raise NothingFitsError(message) from error
            if not decisions.tighten(end - start, *lengths):
                raise NothingFitsError(too_long_alone(*lengths)) from error
        # Only now is the traceback gone, and with it the failed step's activations.
        model.zero_grad(set_to_none=True)
        release_memory()
        done = 0


def too_long_alone(seq_len: int, target_len: int) -> str:
    tokens = f"{seq_len} + {target_len}" if target_len else seq_len
    return f"one example, padded to {tokens} tokens, ran out of memory alone; shorten the examples, or profile again"


def is_about_size(error: Exception) -> bool:
    return isinstance(error, MemoryError) or _core.Fallback.is_about_size(f"{type(error).__name__}: {error}")


def release_memory() -> None:
    import torch

    gc.collect()
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()
    if torch.backends.mps.is_available():
        torch.mps.empty_cache()


def tensors_of(batch: Any) -> list[Any]:
    if isinstance(batch, (Mapping, tuple, list)):
        values = batch.values() if isinstance(batch, Mapping) else batch
        return [tensor for value in values for tensor in tensors_of(value)]
    return [batch] if getattr(batch, "ndim", 0) > 0 else []


def main_input(batch: Any) -> Any:
    return batch["input_ids"] if isinstance(batch, Mapping) and "input_ids" in batch else tensors_of(batch)[0]


def labels_of(batch: Any) -> Any:
    return batch.get("labels") if isinstance(batch, Mapping) else None


def is_encoder_decoder(model: Any) -> bool:
    return bool(getattr(getattr(model, "config", None), "is_encoder_decoder", False))


def shape_of(batch: Any, model: Any, sequences: int) -> tuple[int, int, int]:
    """The examples, and the source length and the target length of one, with all its `sequences`."""
    rows, seq_len = (*main_input(batch).shape, 1)[:2]
    labels = labels_of(batch)
    has_target = is_encoder_decoder(model) and labels is not None and labels.ndim > 1
    return rows // sequences, seq_len * sequences, labels.shape[1] if has_target else 0


def can_be_split(batch: Any, size: int) -> bool:
    return all(len(tensor) in (len(main_input(batch)), size, 1) for tensor in tensors_of(batch))


def part_of(batch: Any, size: int, start: int, end: int) -> Any:
    """Of the batch's `size` examples, those from `start` to `end`."""
    rows = len(main_input(batch))

    def cut(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {name: cut(item) for name, item in value.items()}
        if isinstance(value, (tuple, list)) and tensors_of(value):
            return getattr(value, "_make", type(value))(map(cut, value))
        has_rows = isinstance(value, (tuple, list)) or getattr(value, "ndim", 0) > 0
        if getattr(value, "ndim", 0) > 0 and len(value) == rows > size:
            return value[[first + row for first in range(0, rows, size) for row in range(start, end)]]
        return value[start:end] if has_rows and len(value) == size else value

    return cut(batch)


def loss_tokens(batch: Any, model: Any) -> int:
    """What a transformers model's loss is the mean over: the labels that are not ignored, or else the examples."""
    labels = labels_of(batch)
    if isinstance(batch, Mapping) and "shift_labels" in batch:
        return int(batch["shift_labels"].ne(IGNORED_LABEL).sum())
    if labels is None or labels.is_floating_point():
        return len(main_input(batch))
    is_causal = labels.ndim > 1 and not is_encoder_decoder(model) and getattr(model, "can_generate", bool)()
    return int((labels[:, 1:] if is_causal else labels).ne(IGNORED_LABEL).sum())
