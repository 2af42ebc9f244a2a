"""The worker's lines to and from batchfit."""

from __future__ import annotations

import json
import os
from typing import Any

Message = dict[str, Any]


class Channel:
    """It leads nowhere until it is opened, as in a worker inside the caller's process."""

    def __init__(self) -> None:
        self.requests: Any = None
        self.replies: Any = None

    def open(self) -> None:
        # A model may close or replace the standard streams.
        self.requests, self.replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def send(self, reply: Message) -> None:
        if self.replies:
            self.replies.write(f"\n@batchfit {json.dumps(reply)}\n".encode())
            self.replies.flush()

    def receive(self) -> Message | None:
        """None once batchfit has no more to ask."""
        line = self.requests.readline()
        return json.loads(line) if line else None

    def end_phase(self, name: str) -> None:
        self.send({"type": "phase", "name": name})
