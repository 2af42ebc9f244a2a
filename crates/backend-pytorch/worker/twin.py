"""Rebuilds what the caller sent. Weights come as shapes, and take memory only once they are on their device."""

from __future__ import annotations

import base64
import contextlib
import io
import os
import pickle
import sys
from collections.abc import Iterator
from typing import Any

import torch

from .job import Job

WEIGHT_RANGE = 0.02
# Random numbers are slow to make, so one block of them is repeated. A prime length keeps rows from being alike.
BLOCK_LENGTH = 65537
WINDOW_BYTES = 64 << 20


def unpickle(job: Job, device: torch.device) -> dict[str, Any]:
    """The caller's own parts of the step: `model`, `optimizer`, `loss`, `autocast`, `make_batch` and `loop`."""
    sys.path[:0] = [folder for folder in job.path if folder not in sys.path]
    if not job.pickled:
        return {}
    unpickler = Unpickler(job, device)
    parts: dict[str, Any] = unpickler.load()
    for model in unpickler.load():
        let_record_outputs(model)
    return parts


def let_record_outputs(model: Any) -> None:
    """What the constructor of a transformers model does. Without it there are no hidden states or router logits."""
    table = sys.modules["transformers.modeling_utils"]._CAN_RECORD_REGISTRY
    table[str(type(model)) if type(table) is dict else model] = model._can_record_outputs


class Unpickler(pickle.Unpickler):
    """Its ids are those that the Python package's sending.py writes."""

    def __init__(self, job: Job, device: torch.device) -> None:
        super().__init__(io.BytesIO(base64.b64decode(job.pickled or "")))
        self.device, self.is_spread = device, job.is_spread
        self.made: dict[tuple[str, int], Any] = {}

    def persistent_load(self, described: Any) -> Any:
        if described[0] == "stand-in":
            return described[1]
        kind, key, origin, *details = described
        place = torch.device(origin) if self.is_spread or origin == "cpu" else self.device
        if kind == "weight":
            shape, requires_grad, is_the_models = details
            if (kind, key) not in self.made:
                waits = is_the_models and not self.is_spread
                self.made[kind, key] = torch.nn.Parameter(shape if waits else filled(shape, place), requires_grad)
            return self.made[kind, key]
        size, dtype = details
        if (kind, key) not in self.made:
            self.made[kind, key] = stored(key, size, place)
        storage = self.made[kind, key]
        return torch.storage.TypedStorage(wrap_storage=storage, dtype=dtype, _internal=True) if dtype else storage


def stored(offset: int, size: int, device: torch.device) -> Any:
    """Bytes from the caller's file, of which the host holds only a window at a time."""
    whole, window = torch.empty(size, dtype=torch.uint8, device=device), bytearray(min(size, WINDOW_BYTES))
    with open(os.environ["BATCHFIT_STORED"], "rb") as file:
        file.seek(offset)
        for piece in whole.split(WINDOW_BYTES):
            file.readinto(memoryview(window)[: len(piece)])
            piece.copy_(torch.frombuffer(window, dtype=torch.uint8, count=len(piece)))
    return whole.untyped_storage()


@contextlib.contextmanager
def weights_on_meta() -> Iterator[None]:
    """Modules that are made meanwhile have weights that take no memory, and real buffers."""

    def on_meta(module: Any, name: str, weight: Any) -> Any:
        # One that is on meta already may be tied to another.
        return weight if weight.is_meta else torch.nn.Parameter(weight.to("meta"), weight.requires_grad)

    with torch.nn.modules.module.register_module_parameter_registration_hook(on_meta):
        yield


def materialise(model: torch.nn.Module, device: torch.device) -> None:
    """Moves the model to the device, and fills what was on meta. Weights that were tied stay so."""
    for weight in model.parameters():
        if weight.is_meta:
            # In place, because the caller's loss or optimizer may hold the weight too. torch.utils.swap_tensors would
            # refuse the weights of an RNN, which keeps weak references to them.
            torch._C._swap_tensor_impl(weight, torch.nn.Parameter(filled(weight, device), weight.requires_grad))
    model._apply(lambda tensor: torch.zeros_like(tensor, device=device) if tensor.is_meta else tensor)
    # transformers may refuse to move a quantised model, even to where it is.
    if {tensor.device for tensor in (*model.parameters(), *model.buffers())} - {device}:
        model.to(device)


def materialise_shards(model: torch.nn.Module, device: torch.device) -> None:
    """The same under FSDP, which looks after its own ties."""
    waiting = [name for name, weight in model.named_parameters() if weight.is_meta]
    model._apply(lambda tensor: torch.zeros_like(tensor, device=device) if tensor.is_meta else tensor)
    for name in waiting:
        shard = model.get_parameter(name).detach().to_local()
        shard.copy_(filled(shard, device))


def filled(like: torch.Tensor, device: torch.device) -> torch.Tensor:
    tensor = torch.empty_like(like, device=device, requires_grad=False)
    flat = tensor.as_strided((tensor.numel(),), (1,))
    block = torch.empty(min(len(flat), BLOCK_LENGTH), device=device).uniform_(0, WEIGHT_RANGE).to(tensor.dtype)
    repeats, rest = divmod(len(flat), max(len(block), 1))
    flat[rest:].view(repeats, len(block)).copy_(block)
    flat[:rest].copy_(block[:rest])
    return tensor
