"""Gives the real PyTorch the cards in $STAND_IN_GPUS. Put this folder on PYTHONPATH.

A tensor on a card lives on the CPU, and says that it is on `cuda`. Its storage takes a block of the card's
allocator for as long as it lives. So steps are real, and only memory is simulated.

nvml.c describes the folder. This also reads:

    exclusive    a card takes one process at a time
    rocm         torch says that it is built for ROCm
"""

import os
import types
import weakref
from pathlib import Path

import torch
from allocator import MIB, Allocator, Full
from torch.overrides import TorchFunctionMode
from torch.utils import _device
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

FOLDER = Path(os.environ["STAND_IN_GPUS"])
SIZES = [int(line.split()[1]) * MIB for line in (FOLDER / "cards").read_text().splitlines()]
LINES = [int(line) for line in os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(len(SIZES))))).split(",")]
CARDS = [Allocator(FOLDER, line, SIZES[line]) for line in LINES]
HOST = -1
real_storage = torch._C.TensorBase.untyped_storage
# The current device, and where the function that is running was told to put its result.
state = types.SimpleNamespace(current=0, target=None)
# By the address of each storage on a card: the card's index, and its block.
placed = {}


def index_of(device=None):
    index = device if isinstance(device, int) or device is None else torch.device(device).index
    return state.current if index is None else index


def card(device=None):
    return CARDS[index_of(device)]


def opened(device=None):
    card(device).open()
    return card(device)


def place_of(tensor):
    with torch._C.DisableTorchFunction():
        is_plain = torch._C._has_storage(tensor) and not tensor.is_meta
        return placed.get(real_storage(tensor)._cdata, [HOST])[0] if is_plain else HOST


def take(storage, index, size):
    """Gives the storage a block of this size, in place of any that it had."""
    try:
        block = opened(index).allocate(size) if size else None
    except Full as error:
        raise torch.OutOfMemoryError(str(error)) from None
    if storage._cdata in placed:
        give_back(storage._cdata)
    else:
        weakref.finalize(storage, give_back, storage._cdata).atexit = False
    placed[storage._cdata] = index, block


def give_back(address):
    index, block = placed.pop(address)
    if block:
        CARDS[index].release(block)


def tensors_in(value):
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


class Memory(TorchDispatchMode):
    """Puts each operator's new storages on the card of its inputs."""

    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def __torch_dispatch__(self, operator, kinds, args=(), kwargs=None):
        inputs = tensors_in((args, kwargs))
        index = max(map(place_of, inputs), default=HOST) if state.target is None else state.target
        result = operator(*args, **(kwargs or {}))
        if index != HOST:
            with torch._C.DisableTorchFunction():
                old = {real_storage(tensor)._cdata for tensor in inputs if torch._C._has_storage(tensor)}
                new = [real_storage(tensor) for tensor in tensors_in(result) if not tensor.is_meta]
            for storage in new:
                if storage._cdata not in old and storage._cdata not in placed:
                    CARDS[index].load_kernel(operator.overloadpacket.__name__)
                    take(storage, index, storage.nbytes())
        return result


def aiming_at(device, work):
    """Does `work` on the CPU, with its results counted as on `device`."""
    before, state.target = state.target, index_of(device) if torch.device(device).type == "cuda" else HOST
    try:
        result = work()
        # `torch.tensor` makes its storage without an operator.
        if isinstance(result, torch.Tensor) and state.target != HOST and place_of(result) == HOST:
            result = result.clone()
        return result
    finally:
        state.target = before


def moved(tensor, device, dtype):
    stays = place_of(tensor) == (index_of(device) if device.type == "cuda" else HOST)
    return aiming_at(device, lambda: tensor.to("cpu", dtype, copy=not stays))


class Devices(TorchFunctionMode):
    """Turns `cuda` into the CPU on the way in, and back on the way out."""

    def __torch_function__(self, function, kinds, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        read = function.__self__.__name__ if name == "__get__" else None
        if read in ("device", "is_cuda", "is_cpu") and (index := place_of(args[0])) != HOST:
            return {"device": torch.device("cuda", index), "is_cuda": True, "is_cpu": False}[read]
        if name in ("cuda", "cpu"):
            return moved(args[0], torch.device(name, *args[1:]), None)
        if name == "to":
            kwargs_without_copy = {key: value for key, value in kwargs.items() if key != "copy"}
            device, dtype, *_ = torch._C._nn._parse_to(*args[1:], **kwargs_without_copy)
            if len(args) > 1 and isinstance(args[1], torch.Tensor) and place_of(args[1]) != HOST:
                device = torch.device("cuda", place_of(args[1]))
            if device is not None and device.type != "meta":
                return moved(args[0], device, dtype)
        if kwargs.get("device") is None and function in _device._device_constructors():
            kwargs["device"] = _device.CURRENT_DEVICE
        if (device := kwargs.get("device")) is not None and name != "_parse_to":
            device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
            if device.type != "meta":
                return aiming_at(device, lambda: function(*args, **{**kwargs, "device": "cpu"}))
        return function(*args, **kwargs)


def storages_device(storage):
    is_placed = storage._cdata in placed
    return (
        torch.device("cuda", placed[storage._cdata][0]) if is_placed else torch._C.StorageBase.device.__get__(storage)
    )


def resize_storage(storage, size):
    if storage._cdata in placed:
        take(storage, placed[storage._cdata][0], size)
    return torch._C.StorageBase.resize_(storage, size)


def set_device(device):
    state.current = index_of(device)
    opened()


def properties(device=None):
    is_integrated = (FOLDER / "unified").exists()
    return types.SimpleNamespace(
        name="Stand-in", major=9, minor=0, total_memory=card(device).total, is_integrated=is_integrated
    )


def doing_nothing():
    """A new function each time, because torch's compiler tells them apart by identity."""
    return lambda *_, **__: None


torch.UntypedStorage.device, torch.UntypedStorage.resize_ = property(storages_device), resize_storage
torch.version.hip = "7.0" if (FOLDER / "rocm").exists() else None
vars(torch.cuda).update(
    is_available=lambda: True,
    device_count=lambda: len(CARDS),
    is_initialized=lambda: any(each.context for each in CARDS),
    current_device=lambda: state.current,
    set_device=set_device,
    get_device_properties=properties,
    get_device_capability=lambda device=None: (9, 0),
    is_bf16_supported=lambda *_, **__: True,
    is_current_stream_capturing=lambda: False,
    mem_get_info=lambda device=None: (opened(device).free(), card(device).total),
    memory_allocated=lambda device=None: card(device).allocated(),
    memory_reserved=lambda device=None: card(device).reserved,
    max_memory_reserved=lambda device=None: card(device).peak,
    reset_peak_memory_stats=lambda device=None: setattr(card(device), "peak", card(device).reserved),
    set_per_process_memory_fraction=lambda fraction, device=None: setattr(card(device), "fraction", fraction),
    empty_cache=lambda: [each.empty_cache() for each in CARDS],
    get_rng_state=lambda device=None: torch.zeros(16, dtype=torch.uint8),
    set_rng_state=doing_nothing(),
    synchronize=doing_nothing(),
    _lazy_init=doing_nothing(),
)
# The profiler sees the real storages, on the CPU, so whoever asks it for a card's allocations gets those.
real_kinds = torch.autograd.DeviceType.__members__
torch.autograd.DeviceType = types.SimpleNamespace(**{**real_kinds, "CUDA": real_kinds["CPU"]})
# It asks the driver whether a graph is being captured.
for check in ("_accelerator_graph_capture_health_check", "_cuda_graph_capture_health_check"):
    setattr(torch.optim.Optimizer, check, doing_nothing())
Devices().__enter__()
Memory().__enter__()
