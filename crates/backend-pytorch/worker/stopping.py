"""Asks batchfit after each step whether the trial has run long enough."""

from __future__ import annotations

import torch

from . import heap
from .channel import Channel
from .counters import counts
from .devices import Devices

# Forward passes are alike if what they hold differs by less than this share, or than Python's own objects do.
ALIKE_SHARE, NOISE_BYTES = 0.02, 1 << 20


class StepWatch:
    """batchfit judges, because it meters the whole process tree."""

    def __init__(self, model: torch.nn.Module, devices: Devices, channel: Channel, confirms: bool) -> None:
        self.model, self.devices, self.channel, self.confirms = model, devices, channel, confirms
        # The model's counts after the last step. The first step may set them up, so there are none before it.
        self.counts: int | None = None
        self.has_counted = False
        self.held = self.bytes_held()
        # What each step's forward pass has added to what the step began with.
        self.activations: list[int] = []

    def bytes_held(self) -> int:
        """A confirmation looks for any leak. A search trial's first step maps far more for the code of its size's
        kernels than it ever uses, so there only the allocators count."""
        return self.devices.bytes_in_use() + (heap.bytes_beside() if self.confirms else 0)

    def note_forward(self) -> None:
        self.activations.append(self.bytes_held() - self.held)

    def note_counts(self) -> None:
        # A digest, because the lists themselves would look like a leak.
        earlier, self.counts = self.counts, hash(repr(counts(self.model)))
        self.has_counted |= earlier not in (None, self.counts)

    def is_enough(self) -> bool:
        if self.confirms:
            self.note_counts()
        before, self.held = self.held, self.bytes_held()
        # The first step also fills the libraries' caches.
        least, most = min(self.activations[1:], default=0), max(self.activations[1:], default=0)
        if self.has_counted or most - least > max(most * ALIKE_SHARE, NOISE_BYTES):
            # That stays so for the rest of the trial, which runs in full.
            return False
        self.channel.send({"type": "stepped", "kept_bytes": self.held - before, "memory": self.devices.peaks()})
        answer = self.channel.receive()
        return answer is None or bool(answer["is_enough"])
