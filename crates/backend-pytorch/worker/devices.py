"""Chooses the device, reads its peaks, and makes allocations beyond the budget fail."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from . import heap
from .host import data_limit, room_under_ulimit
from .job import Job, UsageError, too_old

Pool = dict[str, Any]
DEFAULT_METAL_SHARE = 1.7
OTHER_ACCELERATORS = ("xpu", "hpu", "npu", "mtia", "musa", "mlu")


def choose(job: Job) -> torch.device:
    """ROCm's cards are `cuda` to torch, and so they are here."""
    has_cuda, has_metal, name = torch.cuda.is_available(), torch.backends.mps.is_available(), job.device
    if name == "auto":
        name = "cuda:0" if has_cuda else "metal" if has_metal else "cpu"
        if name == "cpu" and (why := why_not_the_cpu(job)):
            raise UsageError(f"{why}, so trials would measure the CPU; give --device cpu if that is where you will run")
    if name == "cpu":
        return torch.device("cpu")
    if name == "metal" and has_metal:
        if not hasattr(torch.mps, "recommended_max_memory"):
            raise too_old("torch", "a way to read the memory of Apple's GPU")
        return torch.device("mps")
    if name.startswith("cuda") and has_cuda and int(name[5:]) < torch.cuda.device_count():
        open_gpu(name)
        return torch.device(name)
    reached = [f"cuda:{index}" for index in range(torch.cuda.device_count())] + ["metal"] * has_metal + ["cpu"]
    raise UsageError(f"torch {torch.__version__} does not reach `{name}` here; use one of {', '.join(reached)}")


def why_not_the_cpu(job: Job) -> str | None:
    """A sign that an accelerator was meant, which trials cannot use."""
    if job.nvidia_gpu:
        return f"torch {torch.__version__} does not reach this machine's {job.nvidia_gpu} (install a build for CUDA)"
    if torch.version.hip:
        return f"torch {torch.__version__} is built for ROCm, but reaches no AMD GPU (check `rocm-smi`)"
    for kind in OTHER_ACCELERATORS:
        if hasattr(torch, kind) and getattr(torch, kind).is_available():
            return f"batchfit cannot run this machine's {kind} device itself (search your script as a command)"
    return None


def open_gpu(name: str) -> None:
    try:
        torch.cuda.set_device(name)
        torch.cuda.mem_get_info(name)
    except RuntimeError as error:
        if "busy or unavailable" not in str(error):
            raise
        raise UsageError(
            f"{name} is busy, as a GPU in exclusive-process mode is once any process has used it, and trials need a "
            "process of their own; search before your program first uses the GPU, or with `batchfit find` beforehand"
        ) from None


class Devices:
    """The device that takes the inputs, and every other that holds a part of the model."""

    def __init__(self, job: Job, main: torch.device, model: torch.nn.Module) -> None:
        self.main = main
        holding = {main, *(weight.device for weight in model.parameters())}
        asked = job.cuda_devices if main.type == "cuda" else []
        if unseen := [index for index in asked if not 0 <= index < torch.cuda.device_count()]:
            raise UsageError(f"there is no GPU {unseen[0]}; torch sees {torch.cuda.device_count()}")
        self.gpus = sorted({device.index for device in holding if device.type == "cuda"}.union(asked))
        self.host_room: int | None = None
        self.metal_peak = 0
        self.is_metered = job.nvidia_gpu is not None
        # What the allocator held of each pool once the model was loaded.
        self.loaded: dict[str, int] = {}

    @property
    def name(self) -> str:
        return "metal" if self.main.type == "mps" else str(self.main)

    def pools(self) -> list[Pool]:
        self.release()
        pools = []
        for index in self.gpus:
            (free, total), name = torch.cuda.mem_get_info(index), f"cuda:{index}"
            self.loaded[name] = torch.cuda.memory_reserved(index)
            held, is_unified = self.loaded[name] + self.unmetered_context(index), is_integrated(index)
            # What is free of the host's memory leaves out caches that the system would drop.
            capacity = total if is_unified else free + held
            pools.append({"pool": name, "capacity_bytes": capacity, "loaded_bytes": held, "unified": is_unified})
        if self.main.type == "mps":
            capacity, held = torch.mps.recommended_max_memory(), torch.mps.driver_allocated_memory()
            self.loaded["metal"] = held
            pools.append({"pool": "metal", "capacity_bytes": capacity, "loaded_bytes": held, "unified": True})
        if self.main.type == "cpu" and (room := room_under_ulimit()):
            pools.append({"pool": "host", "capacity_bytes": room})
        return pools

    def unmetered_context(self, index: int) -> int:
        """Without NVML to ask, as on ROCm, all that is used beside the allocator counts as this process's."""
        if self.is_metered or is_integrated(index):
            return 0
        free, total = torch.cuda.mem_get_info(index)
        return max(int(total - free - torch.cuda.memory_reserved(index)), 0)

    def keep_within(self, pools: list[Pool]) -> None:
        """A capped allocator frees its cache before it gives up, as it would on a smaller card."""
        by_name = {pool["pool"]: pool for pool in pools}

        def room(name: str, context: int = 0) -> int:
            """A unified device has no pool of its own, and shares the host's with the process itself."""
            pool = by_name.get(name, by_name["host"])
            reserved = torch.cuda.memory_reserved(name) if name in by_name and name != "metal" else self.loaded[name]
            return max(int(pool["capacity_bytes"] - max((pool.get("loaded_bytes") or 0) - reserved, context)), 0)

        for index in self.gpus:
            share = room(f"cuda:{index}", self.unmetered_context(index)) / torch.cuda.mem_get_info(index)[1]
            torch.cuda.set_per_process_memory_fraction(min(share, 1.0), index)
        if self.main.type == "mps":
            # Zero would mean no limit.
            torch.mps.set_per_process_memory_fraction(
                min(max(room("metal"), 1) / torch.mps.recommended_max_memory(), 1.0)
            )
        if self.main.type == "cpu":
            self.host_room = by_name["host"]["capacity_bytes"] - by_name["host"]["loaded_bytes"]

    def lift_limits(self) -> None:
        self.release()
        for index in self.gpus:
            torch.cuda.set_per_process_memory_fraction(1.0, index)
        if self.main.type == "mps":
            torch.mps.set_per_process_memory_fraction(DEFAULT_METAL_SHARE)

    @contextlib.contextmanager
    def measuring(self) -> Iterator[None]:
        self.reset_peaks()
        with data_limit(self.host_room):
            yield

    def reset_peaks(self) -> None:
        self.metal_peak = 0
        for index in self.gpus:
            torch.cuda.reset_peak_memory_stats(index)

    def sample(self) -> None:
        """Metal has no peak counter, but its cache holds on to what a step has freed."""
        if self.main.type == "mps":
            self.metal_peak = max(self.metal_peak, torch.mps.driver_allocated_memory())

    def finish(self) -> None:
        for index in self.gpus:
            torch.cuda.synchronize(index)
        if self.main.type == "mps":
            torch.mps.synchronize()
        self.sample()

    def peaks(self) -> list[Pool]:
        on_gpus = {index: torch.cuda.max_memory_reserved(index) + self.unmetered_context(index) for index in self.gpus}
        peaks = [{"pool": f"cuda:{index}", "peak_bytes": peak} for index, peak in on_gpus.items()]
        return peaks + ([{"pool": "metal", "peak_bytes": self.metal_peak}] if self.metal_peak else [])

    def bytes_in_use(self) -> int:
        """On the host and the GPUs together, without what their allocators only cache."""
        return heap.bytes_in_use() + sum(int(torch.cuda.memory_allocated(index)) for index in self.gpus)

    def release(self) -> None:
        if self.gpus:
            torch.cuda.empty_cache()
        if self.main.type == "mps":
            torch.mps.empty_cache()


def is_integrated(index: int) -> bool:
    return bool(torch.cuda.get_device_properties(index).is_integrated)
