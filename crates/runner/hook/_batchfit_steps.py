"""Reports an unedited PyTorch script's progress, as JSON lines in the file that BATCHFIT_PROGRESS names.

Each rank writes `"steps": 0` as its first training pass begins, and then a line whenever its count of steps rises.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import json
import os
import sys
import threading
import time
import weakref
from collections.abc import Mapping
from typing import Any

# Where a call has several tensors, these have one row for each sample. Text comes first, because some
# vision-language models have one row of pixel_values for each patch.
MAIN_INPUTS = ("input_ids", "inputs_embeds", "input_values", "input_features", "pixel_values")
# Limits on the search for a tensor, so that a long list of plain values does not slow every call.
MOST_DEPTH = 4
MOST_ITEMS = 32

# The script's own import, once watch() has been given it.
torch: Any = None


class Progress:
    """What one process has done so far."""

    def __init__(self) -> None:
        self.has_begun = False
        self.steps = 0
        self.last_step_at: float | None = None
        # Weak, because an optimizer holds its parameters and its state.
        self.counts: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self.stepping: weakref.WeakSet[Any] = weakref.WeakSet()
        self.held_gradients: weakref.WeakKeyDictionary[Any, list[Any]] = weakref.WeakKeyDictionary()
        self.most_rows: int | None = None
        self.longest_vector: int | None = None

    def see_call(self, module: Any, inputs: Any) -> None:
        if not is_training_pass(module):
            return
        tensor = main_tensor(inputs)
        # A tensor with a history is an activation, which may have been flattened for a head or a loss.
        if tensor is not None and tensor.grad_fn is None:
            rows = int(tensor.size(0))
            if tensor.dim() > 1:
                self.most_rows = max(rows, self.most_rows or 0)
            else:
                self.longest_vector = max(rows, self.longest_vector or 0)
        self.begin()

    def begin(self) -> None:
        if not self.has_begun:
            self.has_begun = True
            self.report(seconds=None)

    def see_step_start(self, optimizer: Any) -> None:
        self.stepping.add(optimizer)
        if os.environ.get("BATCHFIT_ACCUMULATES") == "1":
            # The size is for a run that accumulates, and so holds gradients through its next forward pass.
            self.held_gradients[optimizer] = [each.grad for group in optimizer.param_groups for each in group["params"]]

    def see_step_end(self, optimizer: Any) -> None:
        # A subclass that calls super().step() runs the hooks twice: start, start, end, end.
        if optimizer not in self.stepping:
            return
        self.stepping.discard(optimizer)
        count = self.counts[optimizer] = self.counts.get(optimizer, 0) + 1
        if count <= self.steps:
            return
        # No call is seen if the model runs inside a compiled function, or is not a module.
        self.begin()
        self.steps = count
        with contextlib.suppress(Exception):
            synchronize(optimizer)
        previous, self.last_step_at = self.last_step_at, time.perf_counter()
        self.report(seconds=None if previous is None else self.last_step_at - previous)

    def report(self, seconds: float | None) -> None:
        rank, ranks = rank_and_ranks()
        # A vector may be the positions in a sequence, so it is believed only once a whole step has had nothing else.
        batch = self.most_rows or (self.longest_vector if self.steps else None)
        memory = []
        with contextlib.suppress(Exception):
            memory = gpu_peaks(rank)
        line = {"rank": rank, "ranks": ranks, "steps": self.steps, "seconds": seconds, "batch": batch, "memory": memory}
        # Opened for each line, because a script may close descriptors that it does not know.
        file = os.open(os.environ["BATCHFIT_PROGRESS"], os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            # One write, so that the lines of several ranks do not mix.
            os.write(file, f"{json.dumps(line)}\n".encode())
        finally:
            os.close(file)


class Thread(threading.local):
    is_in_module = False


PROGRESS = Progress()
THREAD = Thread()


def watch(imported: Any) -> None:
    global torch
    if torch is not None:
        return
    torch = imported
    # torch.optim deletes its attribute for this module.
    optimizers = sys.modules["torch.optim.optimizer"]
    optimizers.register_optimizer_step_pre_hook(before_step)
    optimizers.register_optimizer_step_post_hook(after_step)
    watch_calls(torch.nn.Module)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=start_again)
    # A device's plugin may have imported the compiler from inside `import torch`, before there was a wrapper to hide.
    if "torch._dynamo" in sys.modules:
        hide_from_compiler(sys.modules["torch._dynamo"])


def start_again() -> None:
    """A forked rank reports its own progress, not its parent's."""
    global PROGRESS
    PROGRESS = Progress()


def record(event: Any, *arguments: Any) -> None:
    with contextlib.suppress(Exception):
        event(PROGRESS, *arguments)


def before_step(optimizer: Any, *_: Any) -> None:
    record(Progress.see_step_start, optimizer)


def after_step(optimizer: Any, *_: Any) -> None:
    record(Progress.see_step_end, optimizer)


def watch_calls(module_class: Any) -> None:
    """Wraps `__call__`, and never unwraps it, since that could make compiled code compile again.

    A global forward pre-hook would not do: it is not given keywords, and makes torch.compile print a warning.
    """
    call = module_class.__call__
    is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", None) or is_compiling_before_2_3

    @functools.wraps(call)
    def watched_call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        # The compiler takes the first test as a constant, so it traces nothing else here.
        if is_compiling() or THREAD.is_in_module:
            return call(self, *args, **kwargs)
        THREAD.is_in_module = True
        try:
            record(Progress.see_call, self, (args, kwargs))
            return call(self, *args, **kwargs)
        finally:
            THREAD.is_in_module = False

    module_class.__call__ = watched_call
    UNCOMPILED.append(watched_call)


def is_compiling_before_2_3() -> bool:
    return hasattr(torch, "_dynamo") and bool(torch._dynamo.is_compiling())


UNCOMPILED: list[Any] = [before_step, after_step, is_compiling_before_2_3]


def hide_from_compiler(dynamo: Any) -> None:
    global record
    record = dynamo.disable(record)
    # Otherwise every compiled module would start at the wrapper's frame, and all would share one limit on recompiling.
    for function in UNCOMPILED:
        dynamo.eval_frame.skip_code(function.__code__)


def is_training_pass(module: Any) -> bool:
    if not torch.is_grad_enabled() or torch.jit.is_tracing() or torch.utils.data.get_worker_info() is not None:
        return False
    # Checkpointing calls inner modules again during the backward pass.
    if torch._C._current_graph_task_id() != -1:
        return False
    # Losses, metrics and image transforms are modules too, but have nothing to train.
    return any(parameter.requires_grad for parameter in module.parameters())


def main_tensor(inputs: Any) -> Any:
    """The input with a well-known name, or else the first. Later ones are often masks or positions, of other shapes."""
    tensors = list(named_tensors("", inputs, MOST_DEPTH))
    known = (tensor for wanted in MAIN_INPUTS for name, tensor in tensors if name == wanted)
    return next(known, tensors[0][1] if tensors else None)


def named_tensors(name: Any, value: Any, depth: int) -> Any:
    if isinstance(value, torch.Tensor):
        if value.dim() > 0:
            yield name, value
        return
    items: Any
    if isinstance(value, Mapping):
        items = value.items()
    elif isinstance(value, (list, tuple)):
        items = ((name, item) for item in value)
    elif hasattr(type(value), "__dataclass_fields__"):
        items = ((field, getattr(value, field, None)) for field in value.__dataclass_fields__)
    else:
        return
    for key, item in itertools.islice(items, MOST_ITEMS if depth > 0 else 0):
        yield from named_tensors(key, item, depth - 1)


def rank_and_ranks() -> tuple[int, int]:
    distributed = torch.distributed
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    try:
        return int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    except ValueError:
        return 0, 1


def gpus_in_use() -> list[int]:
    """Waiting for any other GPU, or asking for its free memory, would create a context on it."""
    cuda = torch.cuda
    # Waiting while a CUDA graph is being captured spoils the capture.
    if not cuda.is_initialized() or cuda.is_current_stream_capturing():
        return []
    return [index for index in range(cuda.device_count()) if cuda.max_memory_reserved(index)]


def synchronize(optimizer: Any) -> None:
    for index in gpus_in_use():
        torch.cuda.synchronize(index)
    # Not every other accelerator can say whether it is initialised, but one that holds a parameter is.
    kind = optimizer.param_groups[0]["params"][0].device.type
    if kind not in ("cpu", "cuda"):
        getattr(torch, kind).synchronize()


def gpu_peaks(rank: int) -> list[dict[str, Any]]:
    """Keep the names and the sum the same as in `batchfit.trial_step`, which a trial may not have installed."""
    cuda = torch.cuda
    peaks = []
    for index in gpus_in_use():
        free, total = cuda.mem_get_info(index)
        # The context, NCCL's buffers and other processes. Where a driver spills, more is reserved than used.
        outside = max(total - free - cuda.memory_reserved(index), 0)
        peak = cuda.max_memory_reserved(index) + outside
        peaks.append({"pool": f"rank {rank} cuda:{index}", "peak_bytes": peak, "capacity_bytes": total})
    return peaks
