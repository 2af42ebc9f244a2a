"""Asks batchfit after each step whether the trial has run long enough."""

from __future__ import annotations

from .channel import Channel
from .devices import Devices

# Forward passes are alike if what they hold differs by less than this share, or than Python's own objects do.
ALIKE_SHARE, NOISE_BYTES = 0.02, 1 << 20


class StepWatch:
    """batchfit judges, because it meters the whole process tree."""

    def __init__(self, devices: Devices, channel: Channel) -> None:
        self.devices, self.channel = devices, channel
        self.held = devices.bytes_in_use()
        # What each step's forward pass has added to what the step began with.
        self.activations: list[int] = []

    def note_forward(self) -> None:
        self.activations.append(self.devices.bytes_in_use() - self.held)

    def is_enough(self) -> bool:
        before, self.held = self.held, self.devices.bytes_in_use()
        # The first step also fills the libraries' caches.
        least, most = min(self.activations[1:], default=0), max(self.activations[1:], default=0)
        if most - least > max(most * ALIKE_SHARE, NOISE_BYTES):
            # That stays so for the rest of the trial, which runs in full.
            return False
        self.channel.send({"type": "stepped", "kept_bytes": self.held - before, "memory": self.devices.peaks()})
        answer = self.channel.receive()
        return answer is None or bool(answer["is_enough"])
