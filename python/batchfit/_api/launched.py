"""The training script's side of a search over a launcher, such as `batchfit find -- torchrun …`."""

import itertools
import json
import os
import sys
from typing import Any

from .._bridge.command import bytes_in

STEPS_TAKEN = itertools.count(1)


def trial_step(*, memory: int | str | None = None) -> None:
    """Call it on every rank after each optimizer step. Outside a search it does nothing.

    Once a trial has had its steps, this tells batchfit the rank's peak and exits. So the tightest rank guides the
    search, on whichever node it runs.

    Args:
        memory: A budget for this rank alone, such as "20GiB".

    Raises:
        SystemExit: With the code 0, at the end of a trial.
    """
    steps = os.environ.get("BATCHFIT_STEPS")
    if steps is None or next(STEPS_TAKEN) < int(steps):
        return
    from torch import distributed

    is_joined = distributed.is_available() and distributed.is_initialized()
    rank = distributed.get_rank() if is_joined else int(os.environ.get("RANK", os.environ.get("SLURM_PROCID", 0)))
    budget = bytes_in(memory)
    peaks = [{**peak, "pool": f"rank {rank} {peak['pool']}"} for peak in gpu_peaks(budget) or host_peaks(budget)]
    sys.stdout.flush()
    # One write, so that the lines of several ranks do not mix.
    os.write(1, f"\n@batchfit {json.dumps({'type': 'memory', 'memory': peaks})}\n".encode())
    if is_joined:
        distributed.barrier()
        distributed.destroy_process_group()
    sys.exit(0)


def gpu_peaks(budget: int | None) -> list[dict[str, Any]]:
    from torch import cuda

    peaks = []
    for index in range(cuda.device_count()) if cuda.is_initialized() else ():
        if reserved := cuda.max_memory_reserved(index):
            cuda.synchronize(index)
            free, total = cuda.mem_get_info(index)
            # The context, NCCL's buffers and other processes. Where a driver spills, more is reserved than used.
            outside = max(total - free - cuda.memory_reserved(index), 0)
            capacity = min(total, budget or total)
            peaks.append({"pool": f"cuda:{index}", "peak_bytes": reserved + outside, "capacity_bytes": capacity})
    return peaks


def host_peaks(budget: int | None) -> list[dict[str, Any]]:
    peak = resident_peak()
    return [] if budget is None or peak is None else [{"pool": "host", "peak_bytes": peak, "capacity_bytes": budget}]


def resident_peak() -> int | None:
    """Only Linux tells."""
    try:
        with open("/proc/self/status", "rb") as status:
            return next(int(line.split()[1]) * 1024 for line in status if line.startswith(b"VmHWM:"))
    except OSError:
        return None
