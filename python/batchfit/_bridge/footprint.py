"""What the caller's process holds on the host: its libraries, its data and its model."""

import bisect
import sys
from collections.abc import Iterable
from typing import Any

# The figure is a part of what the cache knows a search by, so it should not change with every page.
GRAIN = 16 << 20


def held_bytes(storages: Iterable[Any]) -> int:
    """Only Linux tells. `storages` count also where they are mapped from a checkpoint, as training reads them all."""
    if sys.platform != "linux":
        return 0
    with open("/proc/self/status", "rb") as status:
        own = next(int(line.split()[1]) * 1024 for line in status if line.startswith(b"RssAnon:"))
    with open("/proc/self/maps", "rb") as maps:
        # Each line has a range of addresses, and in its fifth field the inode of a file, or 0.
        regions = [(int(line.partition(b"-")[0], 16), line.split()[4] != b"0") for line in maps]

    def is_mapped(storage: Any) -> bool:
        return storage.device.type == "cpu" and regions[bisect.bisect(regions, (storage.data_ptr(), True)) - 1][1]

    mapped = sum(storage.nbytes() for storage in storages if is_mapped(storage))
    return int(round((own + mapped) / GRAIN) * GRAIN)
