"""Chooses the device, reads its peaks, and makes allocations beyond the budget fail."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from .host import data_limit, room_under_ulimit
from .job import Job, UsageError

Pool = dict[str, Any]
DEFAULT_METAL_SHARE = 1.7


def choose(name: str) -> torch.device:
    has_cuda, has_metal = torch.cuda.is_available(), torch.backends.mps.is_available()
    if name == "auto":
        name = "cuda:0" if has_cuda else "metal" if has_metal else "cpu"
    if name == "cpu" or (name == "metal" and has_metal):
        return torch.device("cpu" if name == "cpu" else "mps")
    if name.startswith("cuda") and has_cuda and int(name[5:]) < torch.cuda.device_count():
        torch.cuda.set_device(name)
        return torch.device(name)
    reached = [f"cuda:{index}" for index in range(torch.cuda.device_count())] + ["metal"] * has_metal + ["cpu"]
    raise UsageError(f"torch {torch.__version__} does not reach `{name}` here; use one of {', '.join(reached)}")


class Devices:
    """The device that takes the inputs, and every other that holds a part of the model."""

    def __init__(self, job: Job, main: torch.device, model: torch.nn.Module) -> None:
        self.main = main
        holding = {main, *(weight.device for weight in model.parameters())}
        asked = job.cuda_devices if main.type == "cuda" else []
        if unseen := [index for index in asked if not 0 <= index < torch.cuda.device_count()]:
            raise UsageError(f"there is no GPU {unseen[0]}; torch sees {torch.cuda.device_count()}")
        self.gpus = sorted({device.index for device in holding if device.type == "cuda"}.union(asked))
        self.host_budget: int | None = None
        self.metal_peak = 0

    @property
    def name(self) -> str:
        return "metal" if self.main.type == "mps" else str(self.main)

    def pools(self) -> list[Pool]:
        self.release()
        pools = []
        for index in self.gpus:
            free, held = torch.cuda.mem_get_info(index)[0], torch.cuda.memory_reserved(index)
            pools.append({"pool": f"cuda:{index}", "capacity_bytes": free + held, "loaded_bytes": held})
        if self.main.type == "mps":
            capacity, held = torch.mps.recommended_max_memory(), torch.mps.driver_allocated_memory()
            pools.append({"pool": "metal", "capacity_bytes": capacity, "loaded_bytes": held})
        if self.main.type == "cpu" and (room := room_under_ulimit()):
            pools.append({"pool": "host", "capacity_bytes": room})
        return pools

    def keep_within(self, pools: list[Pool]) -> None:
        """A capped allocator frees its cache before it gives up, as it would on a smaller card."""
        by_name = {pool["pool"]: pool for pool in pools}
        for index in self.gpus:
            pool, total = by_name[f"cuda:{index}"], torch.cuda.mem_get_info(index)[1]
            context = max((pool.get("loaded_bytes") or 0) - torch.cuda.memory_reserved(index), 0)
            share = max(pool["capacity_bytes"] - context, 0) / total
            torch.cuda.set_per_process_memory_fraction(min(share, 1.0), index)
        if self.main.type == "mps":
            share = by_name["metal"]["capacity_bytes"] / torch.mps.recommended_max_memory()
            torch.mps.set_per_process_memory_fraction(min(share, 1.0))
        if self.main.type == "cpu":
            self.host_budget = by_name["host"]["capacity_bytes"]

    def lift_limits(self) -> None:
        self.release()
        for index in self.gpus:
            torch.cuda.set_per_process_memory_fraction(1.0, index)
        if self.main.type == "mps":
            torch.mps.set_per_process_memory_fraction(DEFAULT_METAL_SHARE)

    @contextlib.contextmanager
    def measuring(self) -> Iterator[None]:
        self.metal_peak = 0
        for index in self.gpus:
            torch.cuda.reset_peak_memory_stats(index)
        with data_limit(self.host_budget):
            yield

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
        peaks = [{"pool": f"cuda:{index}", "peak_bytes": torch.cuda.max_memory_reserved(index)} for index in self.gpus]
        return peaks + ([{"pool": "metal", "peak_bytes": self.metal_peak}] if self.metal_peak else [])

    def release(self) -> None:
        if self.gpus:
            torch.cuda.empty_cache()
        if self.main.type == "mps":
            torch.mps.empty_cache()
