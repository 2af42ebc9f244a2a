"""The worker's own resident memory on Linux, and the limit on it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

STATUS = "/proc/self/status"


def status_bytes(name: bytes) -> int:
    with open(STATUS, "rb") as status:
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith(name))


def untouched_bytes() -> int:
    """What the limit counts beyond the resident size: thread stacks and library data that were never used."""
    return status_bytes(b"VmData:") - status_bytes(b"VmRSS:")


def ballast_up_to(held: int) -> bytes:
    """Written bytes, with which this process holds as much as that."""
    return b"\1" * max(held - status_bytes(b"RssAnon:"), 0) if held else b""


def room_under_ulimit() -> int | None:
    if not os.path.exists(STATUS):
        return None
    import resource

    soft = resource.getrlimit(resource.RLIMIT_DATA)[0]
    return None if soft == resource.RLIM_INFINITY else max(soft - untouched_bytes(), 1)


@contextlib.contextmanager
def data_limit(room: int | None) -> Iterator[None]:
    """Refuses what would take more than `room` beyond what is held now. A refused allocation is an exception, and so
    the worker stays warm where the watchdog would have to kill it."""
    if room is None or not os.path.exists(STATUS):
        yield
        return
    import resource

    # Zero would mean no limit.
    wanted = max(status_bytes(b"VmData:") + room, 1)
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (wanted if soft == resource.RLIM_INFINITY else min(wanted, soft), hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))
