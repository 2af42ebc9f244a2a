"""glibc's heap, where torch keeps its tensors on most Linux machines."""

from __future__ import annotations

import ctypes
import functools
import sys
from typing import Any

import torch

from .host import status_bytes

PROBE_BYTES = 1 << 16
# Just too small to be mapped by itself in a search trial.
FILLER_BYTES = 120 << 10


class Statistics(ctypes.Structure):
    """`struct mallinfo2`."""

    _fields_ = tuple(
        (name, ctypes.c_size_t)
        for name in "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost".split()
    )


@functools.cache
def glibc() -> Any:
    """None where it is older than 2.33, or is not the C library."""
    library = ctypes.CDLL(None) if sys.platform == "linux" else None
    if library is None or not hasattr(library, "mallinfo2"):
        return None
    library.mallinfo2.restype = Statistics
    return library


def bytes_in_use() -> int:
    """Unlike the resident size, this leaves out the gaps between blocks."""
    statistics = glibc().mallinfo2()
    return int(statistics.uordblks + statistics.hblkhd)


def bytes_beside() -> int:
    """What the process has mapped for itself without `malloc`, such as Python's small objects."""
    statistics = glibc().mallinfo2()
    return status_bytes(b"VmData:") - int(statistics.arena + statistics.hblkhd)


@functools.cache
def holds_tensors() -> bool:
    """Some builds of torch bring their own allocator, and some users preload one."""
    if glibc() is None:
        return False
    before = bytes_in_use()
    probe = torch.empty(PROBE_BYTES, dtype=torch.uint8, device="cpu")
    return bool(bytes_in_use() - before >= probe.nbytes // 2)


def close_gaps() -> None:
    """Returns the gaps between blocks to the system, and fills them with blocks that are never written.

    A tensor in a gap would take memory that the data limit does not see, and would keep it after it is freed.
    """
    if glibc() is None:
        return
    glibc().malloc_trim(0)
    for _ in range(glibc().mallinfo2().fordblks // FILLER_BYTES):
        glibc().malloc(FILLER_BYTES)
