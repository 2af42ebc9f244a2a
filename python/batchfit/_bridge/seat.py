"""This process's place among those that a launcher started on one machine, and its share of that machine."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from .machine import Machine

# The variables for the rank, the count, the rank on this machine and the count there. A launcher may be started by one
# further down, as torchrun is by srun, so the first that is set counts.
LAUNCHERS = (
    ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_SIZE"),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE"),
)


@dataclass(frozen=True)
class Seat:
    rank: int
    count: int
    local_rank: int | None
    local_count: int | None

    @staticmethod
    def from_launcher() -> Seat | None:
        seats = [Seat(*map(most_in, names)) for names in LAUNCHERS if None not in map(most_in, names[:2])]  # type: ignore[arg-type]
        # A script may copy its rank from the launcher's variables to torch's, and leave the rest.
        same = [seat for seat in seats if (seat.rank, seat.count) == (seats[0].rank, seats[0].count)]
        seat = next((seat for seat in same if seat.local_count is not None), seats[0] if seats else None)
        return seat if seat and seat.count > 1 else None


def most_in(variable: str) -> int | None:
    """Slurm writes four tasks on each of two nodes, and three on another, as `4(x2),3`."""
    counts = [part.partition("(")[0] for part in os.environ.get(variable, "").split(",")]
    return max(map(int, counts)) if all(map(str.isdecimal, counts)) else None


def on_own_share(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options of a search that a launcher's task makes by itself. What is settled already stays."""
    seat, distributed = Seat.from_launcher(), sys.modules.get("torch.distributed")
    if seat is None and distributed and distributed.is_available() and distributed.is_initialized():
        seat = Seat(distributed.get_rank(), distributed.get_world_size(), None, None)
    if seat is None or seat.count == 1:
        return dict(options)
    machine = Machine.read()
    settings = on_own_gpu(options, machine, seat.rank if seat.local_rank is None else seat.local_rank)
    return within_share(settings, machine, seat.local_count or seat.count, 1)


def on_chosen_gpu(options: Mapping[str, Any], model: Any) -> dict[str, Any]:
    """The options, with the GPU that the model is on or that the caller has made current, if they name none."""
    torch, settings = sys.modules.get("torch"), {name: value for name, value in options.items() if value is not None}
    if torch and torch.cuda.is_initialized() and leaves_gpu_open(settings):
        weights = model.parameters() if isinstance(model, torch.nn.Module) else ()
        # The current device is the first until one is chosen, so that says nothing.
        current = f"cuda:{torch.cuda.current_device()}" if torch.cuda.current_device() else None
        if chosen := next((str(weight.device) for weight in weights if weight.is_cuda), current):
            settings["device"] = chosen
    return {**options, **settings}


def on_own_gpu(options: Mapping[str, Any], machine: Machine, local_rank: int) -> dict[str, Any]:
    """torch counts the GPUs if it is there, since it knows ROCm's too, and does so without opening one."""
    count = importlib.import_module("torch").cuda.device_count() if find_spec("torch") else len(machine.gpus)
    settings = {name: value for name, value in options.items() if value is not None}
    if count and leaves_gpu_open(settings):
        settings["device"] = f"cuda:{local_rank % count}"
    return settings


def leaves_gpu_open(options: Mapping[str, Any]) -> bool:
    return str(options.get("device", "auto")) in ("auto", "cuda")


def within_share(options: Mapping[str, Any], machine: Machine, on_this_host: int, on_this_gpu: int) -> dict[str, Any]:
    """The options, with a part of the host's memory for one of so many processes, and a part of its GPU's."""
    settings, device = dict(options), str(options.get("device"))
    gpu = machine.gpus.get(device, {})
    is_on_host = not device.startswith("cuda") or gpu.get("unified")
    if not is_on_host or "memory" not in settings:
        settings.setdefault("host_memory", int(machine.host_budget / on_this_host))
    if not is_on_host and on_this_gpu > 1:
        settings.setdefault("memory", gpu["free_bytes"] // on_this_gpu)
    return settings
