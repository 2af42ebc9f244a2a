"""A temporary file for the caller's tensors.

The worker reads them from it. It also keeps those that leave a GPU while the worker's twin of them is there: the
real run holds the model once, so trials must not find it on the card a second time.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from .errors import UsageError

WINDOW_BYTES = 64 << 20
# A model below this share of what is free changes no answer, and is left alone.
NOTABLE_SHARE = 0.01
SECONDS_BETWEEN_TRIES = 5


@dataclass
class Entry:
    storage: Any
    size: int
    offset: int | None = None
    # How much of it the worker will hold again. A storage may be larger than the weights that were sent of it.
    twin_bytes: int = 0


class Shelf:
    def __init__(self, path: str) -> None:
        self.path = path
        self.entries: dict[tuple[str, int, int], Entry] = {}
        self.emptied: list[Entry] = []

    def __enter__(self) -> Shelf:
        self.file = open(self.path, "w+b")
        return self

    def __exit__(self, *exception: object) -> None:
        with self.file:
            self.put_back()

    def note_twin(self, storage: Any, size: int) -> None:
        self.entry_of(storage).twin_bytes += size

    def put(self, storage: Any) -> int:
        """Writes the storage, unless it is there already, and returns where it begins."""
        entry = self.entry_of(storage)
        if entry.offset is None:
            offset = self.file.seek(0, 2)
            try:
                for piece, window, memory in windows(storage):
                    window.copy_(piece)
                    self.file.write(memory)
                self.file.flush()
            except OSError as error:
                raise UsageError(
                    f"the model's tensors cannot be written to {self.path} ({error.strerror}); set TMPDIR to a folder "
                    "with room for them, or give a function that builds the model"
                ) from None
            entry.offset = offset
        return entry.offset

    def make_room(self, budget: int | None) -> None:
        """Frees what the worker will hold again on a GPU, unless the budget fits beside it.

        Only the storages are emptied. Tensors, their ties, optimizers and DDP's hooks know nothing of it.
        """
        by_device: dict[Any, list[Entry]] = {}
        for entry in self.entries.values():
            if entry.storage.device.type == "cuda" and entry.twin_bytes >= entry.size and entry.storage.resizable():
                by_device.setdefault(entry.storage.device, []).append(entry)
        for device, entries in by_device.items():
            cuda = sys.modules["torch"].cuda
            cuda.empty_cache()
            free = cuda.mem_get_info(device)[0]
            if (budget and budget <= free) or sum(entry.size for entry in entries) < free * NOTABLE_SHARE:
                continue
            cuda.synchronize(device)
            for entry in entries:
                self.put(entry.storage)
            for entry in entries:
                self.emptied.append(entry)
                entry.storage.resize_(0)
            cuda.empty_cache()

    def put_back(self) -> None:
        """Until this is done the caller has no model, so Ctrl-C is put off, and a full card is waited for."""
        interruption: BaseException | None = None
        while self.emptied:
            try:
                self.refill_when_there_is_room(self.emptied[-1])
                self.emptied.pop()
            except (KeyboardInterrupt, SystemExit) as error:
                interruption = error
        if interruption:
            raise interruption

    def refill_when_there_is_room(self, entry: Entry) -> None:
        while True:
            try:
                return self.refill(entry)
            except sys.modules["torch"].cuda.OutOfMemoryError:
                print(f"batchfit: your model needs room on {entry.storage.device}; end what took it", file=sys.stderr)
                time.sleep(SECONDS_BETWEEN_TRIES)

    def refill(self, entry: Entry) -> None:
        entry.storage.resize_(entry.size)
        self.file.seek(entry.offset or 0)
        for piece, window, memory in windows(entry.storage):
            self.file.readinto(memory)
            piece.copy_(window)

    def entry_of(self, storage: Any) -> Entry:
        return self.entries.setdefault(
            (str(storage.device), storage.data_ptr(), storage.nbytes()), Entry(storage, storage.nbytes())
        )


def windows(storage: Any) -> Iterator[tuple[Any, Any, memoryview]]:
    """Each piece of the storage, and a buffer of its size on the host: as a tensor, and as bytes."""
    import torch

    whole = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
    buffer = memoryview(bytearray(min(len(whole), WINDOW_BYTES)))
    for piece in whole.split(WINDOW_BYTES) if len(whole) else ():
        yield piece, torch.frombuffer(buffer[: len(piece)], dtype=torch.uint8), buffer[: len(piece)]
